/* Building, walking, binding and rewriting through the public API alone. */
#include "support/unit.h"

static gir_graph *build_layer(void) {
  gir_builder *builder = gir_builder_new("layer", NULL);
  gir_value inputs[] = {gir_builder_add_input(builder, "x", "f32[batch,784]"),
                        gir_builder_add_input(builder, "w", "param f32[784,128]")};
  gir_value twins[] = {gir_builder_add_op(builder, "h", "matmul", inputs, 2, "{scope = \"fc\"}"),
                       gir_builder_add_op(builder, "h", "matmul", inputs, 2, NULL)};
  gir_value both = gir_builder_add_op(builder, NULL, "concat", twins, 2, "{dim = 0}");
  gir_builder_add_output(builder, "y", both);
  gir_graph *graph;
  CU_ASSERT_EQUAL_FATAL(gir_builder_finish(&graph, builder), GIR_OK);
  gir_builder_free(builder);
  return graph;
}

static void a_built_graph_prints(void) {
  gir_graph *graph = build_layer();
  char *text;
  CU_ASSERT_EQUAL(gir_graph_print(&text, graph, NULL), GIR_OK);
  ASSERT_TEXT(text, "gir 1\n"
                    "graph @layer(%x: f32[batch,784], %w: param f32[784,128]) {\n"
                    "  %h = matmul %x, %w {scope = \"fc\"} : f32[batch,128]\n"
                    "  %h_1 = matmul %x, %w : f32[batch,128]\n"
                    "  %y = concat %h, %h_1 {dim = 0} : f32[2*batch,128]\n"
                    "  ret %y\n"
                    "}\n");
  gir_string_free(text);
  gir_graph_free(graph);
}

static void a_graph_can_be_walked(void) {
  gir_graph *graph = build_layer();
  CU_ASSERT(gir_graph_input_count(graph) == 2 && gir_graph_output_count(graph) == 1);
  ASSERT_TEXT(gir_graph_output_name(graph, 0), "y");
  const gir_op *concat = gir_value_producer(graph, gir_graph_output(graph, 0));
  CU_ASSERT_PTR_EQUAL(concat, gir_graph_op(graph, 2));
  const gir_op *matmul = gir_value_producer(graph, gir_op_operand(concat, 0));
  ASSERT_TEXT(gir_op_name(matmul), "matmul");
  ASSERT_TEXT(gir_op_scope(matmul), "fc");
  CU_ASSERT(gir_op_operand_count(matmul) == 2 && gir_op_result_count(matmul) == 1);
  CU_ASSERT(gir_value_is_param(graph, gir_op_operand(matmul, 1)));
  CU_ASSERT_PTR_NULL(gir_value_producer(graph, gir_graph_input(graph, 0)));
  gir_value h = gir_op_result(matmul, 0);
  ASSERT_TEXT(gir_value_dtype_name(graph, h), "f32");
  CU_ASSERT_EQUAL(gir_value_rank(graph, h), 2);
  CU_ASSERT(gir_value_extent(graph, h, 0) == -1 && gir_value_extent(graph, h, 1) == 128);
  gir_graph_free(graph);
}

static void a_bound_graph_outlives_its_source_and_takes_passes(void) {
  gir_graph *symbolic = build_layer(), *graph;
  gir_bindings *bindings = gir_bindings_new();
  CU_ASSERT_EQUAL(gir_bindings_set(bindings, "batch", 3, NULL), GIR_OK);
  CU_ASSERT_EQUAL_FATAL(gir_graph_bind(&graph, symbolic, bindings, NULL), GIR_OK);
  gir_bindings_free(bindings);
  gir_graph_free(symbolic);

  gir_pipeline *pipeline = gir_pipeline_new();
  CU_ASSERT_EQUAL(gir_pipeline_add(pipeline, "no-such-pass", NULL), GIR_ERROR_USAGE);
  CU_ASSERT_EQUAL(gir_pipeline_add(pipeline, "cse", NULL), GIR_OK);
  CU_ASSERT_EQUAL(gir_pipeline_run(&graph, pipeline, NULL), GIR_OK);
  CU_ASSERT_EQUAL(gir_graph_op_count(graph), 2);
  CU_ASSERT_EQUAL(gir_value_extent(graph, gir_graph_output(graph, 0), 0), 6);
  gir_pipeline_free(pipeline);
  gir_graph_free(graph);
}

static void check_refused(const char *op, gir_value operand, const char *details,
                          const char *message) {
  gir_diags *diags = gir_diags_new();
  gir_builder *builder = gir_builder_new("g", diags);
  gir_builder_add_input(builder, "x", "f32[4]");
  gir_value failed = gir_builder_add_op(builder, "y", op, &operand, 1, details);
  CU_ASSERT_EQUAL(failed, GIR_NO_VALUE);
  gir_builder_add_output(builder, "z", gir_builder_add_op(builder, "z", "neg", &failed, 1, NULL));
  gir_graph *graph;
  CU_ASSERT_EQUAL(gir_builder_finish(&graph, builder), GIR_ERROR);
  CU_ASSERT_PTR_NULL(graph);
  ASSERT_CONTAINS(gir_diags_text(diags), message);
  gir_builder_free(builder);
  gir_diags_free(diags);
}

static void a_builder_keeps_its_first_error(void) {
  check_refused("nope", 0, NULL, "g: error: unknown op 'nope'");
  check_refused("neg", 7, NULL, "operand 0 is not a value of this graph");
  check_refused("softmax", 0, "{dim = }", "g:1:8: error: unexpected '}'");
  check_refused("fused_elementwise", 0, "(%p) { %q = neg", "unexpected end of file");
}

static void diagnostics_can_be_iterated(void) {
  static const char text[] = "graph @g(%x: f32[4]) {\n  %y = nope %x\n  ret %y\n}\n";
  gir_diags *diags = gir_diags_new();
  gir_graph *graph;
  gir_diags_add(diags, GIR_SEVERITY_WARNING, "%d\033", 7);
  CU_ASSERT_EQUAL(gir_graph_parse(&graph, text, strlen(text), "g.gir", diags), GIR_ERROR);
  CU_ASSERT_EQUAL(gir_diags_count(diags), 2);

  gir_diagnostic d;
  CU_ASSERT_FATAL(gir_diags_at(&d, diags, 0));
  CU_ASSERT(d.severity == GIR_SEVERITY_WARNING && d.line == 0 && !*d.file && !*d.detail);
  ASSERT_TEXT(d.message, "7\\x1b");
  CU_ASSERT_FATAL(gir_diags_at(&d, diags, 1));
  CU_ASSERT(d.severity == GIR_SEVERITY_ERROR && d.line == 2 && d.column == 8);
  ASSERT_TEXT(d.file, "g.gir");
  ASSERT_TEXT(d.message, "unknown op 'nope'; put the name in quotes to keep it as an opaque op");
  ASSERT_TEXT(d.detail, "  %y = nope %x\n       ^\n");
  CU_ASSERT_FALSE(gir_diags_at(&d, diags, 2));
  CU_ASSERT_FALSE(gir_diags_at(&d, NULL, 0));
  gir_diags_free(diags);
}

CU_TestInfo unit_tests[] = {UNIT_TEST(diagnostics_can_be_iterated),
                            UNIT_TEST(a_built_graph_prints),
                            UNIT_TEST(a_graph_can_be_walked),
                            UNIT_TEST(a_bound_graph_outlives_its_source_and_takes_passes),
                            UNIT_TEST(a_builder_keeps_its_first_error),
                            CU_TEST_INFO_NULL};
