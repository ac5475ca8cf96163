/* Measuring one op, and what makes two ops the same measurement. */
#include "support/unit.h"

#include "measure/specimen.h"

static void one_call_measures_an_op(void) {
  gir_graph *graph = unit_parse("graph @g(%a: f32[64,64]) {\n"
                                "  %b = exp %a\n"
                                "  %c = transpose %b {perm = [1, 0]}\n"
                                "  %d = \"unknown\" %c : f32[]\n"
                                "  ret %d\n}");
  double median = -1, spread = -1;
  CU_ASSERT_EQUAL(gir_measure_op(&median, &spread, graph, gir_graph_op(graph, 0), "cpu", NULL),
                  GIR_OK);
  CU_ASSERT(median > 0 && spread >= 0);
  CU_ASSERT_EQUAL(gir_measure_op(&median, NULL, graph, gir_graph_op(graph, 1), "cpu", NULL),
                  GIR_OK);
  CU_ASSERT(median == 0);
  CU_ASSERT_EQUAL(gir_measure_op(&median, NULL, graph, gir_graph_op(graph, 2), "cpu", NULL),
                  GIR_ERROR);
  CU_ASSERT_EQUAL(gir_measure_op(&median, NULL, graph, gir_graph_op(graph, 0), "cuda:99", NULL),
                  GIR_ERROR_DEVICE);
  gir_graph_free(graph);

  graph = unit_parse("graph @g(%a: f32[n]) {\n %b = exp %a\n ret %b\n}");
  CU_ASSERT_EQUAL(gir_measure_op(&median, NULL, graph, gir_graph_op(graph, 0), "cpu", NULL),
                  GIR_ERROR_USAGE);
  gir_graph_free(graph);
}

/* Whether the last two ops of a graph over %a and %b have one key. */
static bool last_two_are_equal(const char *ops) {
  gir_buffer text = {0};
  gir_buffer_format(&text, "graph @g(%%a: f32[8,8], %%b: f32[8,8]) {\n%s\nret %%x, %%y\n}", ops);
  gir_graph *graph = unit_parse(gir_buffer_c_string(&text));
  gir_layout layout;
  CU_ASSERT_EQUAL_FATAL(gir_layout_compute(&layout, graph, (gir_layout_options){0}, NULL), GIR_OK);
  gir_specimen taken[2];
  for (size_t i = 0; i < 2; i++)
    CU_ASSERT_EQUAL_FATAL(
        gir_specimen_take(&taken[i], &layout, gir_graph_op(graph, graph->ops.count - 1 - i), NULL),
        GIR_OK);
  bool equal = strcmp(taken[0].key, taken[1].key) == 0;
  gir_specimen_free(&taken[0]);
  gir_specimen_free(&taken[1]);
  gir_layout_free(&layout);
  gir_graph_free(graph);
  gir_buffer_free(&text);
  return equal;
}

static void names_scopes_and_seeds_do_not_matter(void) {
  CU_ASSERT(last_two_are_equal("%x = exp %a {scope = \"one\"}\n%y = exp %b {phase = recompute}"));
  CU_ASSERT(last_two_are_equal("%x = dropout %a {training = true, seed = 1}\n"
                               "%y = dropout %b {training = true, seed = 2}"));
  CU_ASSERT(last_two_are_equal("%x = fused_elementwise %a (%p) {\n%q = exp %p\nyield %q\n}\n"
                               "%y = fused_elementwise %b (%r) {\n%s = exp %r\nyield %s\n}"));
}

static void attributes_bodies_strides_and_sharing_do(void) {
  CU_ASSERT(!last_two_are_equal("%x = softmax %a {dim = 0}\n%y = softmax %a {dim = 1}"));
  CU_ASSERT(!last_two_are_equal("%x = fused_elementwise %a (%p) {\n%q = exp %p\nyield %q\n}\n"
                                "%y = fused_elementwise %a (%p) {\n%q = neg %p\nyield %q\n}"));
  CU_ASSERT(!last_two_are_equal(
      "%t = transpose %b {perm = [1, 0]}\n%x = matmul %a, %b\n%y = matmul %a, %t"));
  CU_ASSERT(!last_two_are_equal("%x = mul %a, %a\n%y = mul %a, %b"));
}

CU_TestInfo unit_tests[] = {UNIT_TEST(one_call_measures_an_op),
                            UNIT_TEST(names_scopes_and_seeds_do_not_matter),
                            UNIT_TEST(attributes_bodies_strides_and_sharing_do), CU_TEST_INFO_NULL};
