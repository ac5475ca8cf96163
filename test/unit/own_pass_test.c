/* Reading a graph's details, and rewriting it with a pass from outside the library. */
#include "support/unit.h"

static const char sample[] = "graph @g(%x: f32[batch,4], %w: param i4[3] {value = [1, -2, 7]}) {\n"
                             "  %unused = relu %x\n"
                             "  %c = const {value = [1.5, 2.0, -3.0, 0.25]} : f16[4]\n"
                             "  %n = const {value = 2*batch} : i64[]\n"
                             "  %part = slice %x[:, 1:4:2]\n"
                             "  %y = gelu %x {approximate = tanh, scope = \"mlp\"}\n"
                             "  %both = concat %y, %y {dim = 0}\n"
                             "  ret %both\n"
                             "}\n";

static gir_graph *read_sample(void) {
  gir_graph *graph;
  gir_diags *diags = gir_diags_new();
  gir_status status = gir_graph_parse(&graph, sample, strlen(sample), "g.gir", diags);
  ASSERT_TEXT(gir_diags_text(diags), "");
  gir_diags_free(diags);
  CU_ASSERT_EQUAL_FATAL(status, GIR_OK);
  return graph;
}

static void attributes_views_and_dims_can_be_read(void) {
  gir_graph *g = read_sample();
  gir_attribute a;
  CU_ASSERT_FATAL(gir_op_attribute(&a, g, gir_graph_op(g, 1), "value"));
  CU_ASSERT(a.type == GIR_ATTRIBUTE_REAL && a.is_list && a.count == 4 && a.reals[2] == -3);
  CU_ASSERT_FATAL(gir_op_attribute(&a, g, gir_graph_op(g, 2), "value"));
  CU_ASSERT(a.type == GIR_ATTRIBUTE_SYMBOLIC && !a.integers);
  ASSERT_TEXT(a.text, "2*batch");
  CU_ASSERT_FATAL(gir_op_attribute_at(&a, g, gir_graph_op(g, 4), 0));
  ASSERT_TEXT(a.name, "approximate");
  ASSERT_TEXT(a.text, "tanh");
  CU_ASSERT_FALSE(gir_op_attribute_at(&a, g, gir_graph_op(g, 4), 1));
  CU_ASSERT_FATAL(gir_op_attribute(&a, g, gir_graph_op(g, 5), "dim"));
  CU_ASSERT(a.type == GIR_ATTRIBUTE_INTEGER && !a.is_list && a.count == 1 && *a.integers == 0);
  CU_ASSERT_FALSE(gir_op_attribute(&a, g, gir_graph_op(g, 5), "axis"));
  CU_ASSERT_PTR_NULL(gir_op_body(gir_graph_op(g, 5)));

  gir_positions p;
  CU_ASSERT_FALSE(gir_op_operand_positions(&p, g, gir_graph_op(g, 3), 0, 0));
  CU_ASSERT_FATAL(gir_op_operand_positions(&p, g, gir_graph_op(g, 3), 0, 1));
  CU_ASSERT(p.first == 1 && p.count == 2 && p.step == 2);

  ASSERT_TEXT(gir_graph_symbol(g, 0), "batch");
  CU_ASSERT_PTR_NULL(gir_graph_symbol(g, 1));
  ASSERT_TEXT(gir_value_dim_text(g, gir_graph_output(g, 0), 0), "2*batch");
  ASSERT_TEXT(gir_value_type_text(g, gir_graph_output(g, 0)), "f32[2*batch,4]");
  gir_graph_free(g);
}

static void constants_and_weights_can_be_read(void) {
  gir_graph *g = read_sample();
  gir_value weight = gir_graph_input(g, 1), list = gir_op_result(gir_graph_op(g, 1), 0);
  double reals[2] = {0};
  int64_t integers[2] = {0};
  CU_ASSERT_EQUAL(gir_value_read_reals(reals, g, list, 2, 2, NULL), GIR_OK);
  CU_ASSERT(reals[0] == -3 && reals[1] == 0.25);
  CU_ASSERT_EQUAL(gir_value_read_integers(integers, g, weight, 1, 2, NULL), GIR_OK);
  CU_ASSERT(integers[0] == -2 && integers[1] == 7);

  CU_ASSERT_EQUAL(gir_value_read_reals(reals, g, list, 3, 2, NULL), GIR_ERROR_USAGE);
  CU_ASSERT_EQUAL(gir_value_read_reals(reals, g, list, SIZE_MAX, 2, NULL), GIR_ERROR_USAGE);
  CU_ASSERT_EQUAL(gir_value_read_integers(integers, g, list, 0, 1, NULL), GIR_ERROR_USAGE);
  CU_ASSERT_FALSE(gir_value_has_elements(g, gir_graph_input(g, 0)));
  CU_ASSERT_FALSE(gir_value_has_elements(g, gir_op_result(gir_graph_op(g, 2), 0)));
  gir_graph_free(g);
}

/* Runs one pass under the check. Its messages, and then the graph, must contain `expected`. */
static void check_pass(gir_pass pass, gir_status status, const char *expected) {
  gir_graph *graph = read_sample();
  gir_diags *diags = gir_diags_new();
  gir_pipeline *pipeline = gir_pipeline_new();
  pass.name = "mine";
  gir_pipeline_set_check(pipeline, true, 0);
  CU_ASSERT_EQUAL(gir_pipeline_add_pass(pipeline, &pass, diags), GIR_OK);
  CU_ASSERT_EQUAL(gir_pipeline_run(&graph, pipeline, diags), status);
  char *text;
  CU_ASSERT_EQUAL_FATAL(gir_graph_print(&text, graph, NULL), GIR_OK);
  ASSERT_CONTAINS(status == GIR_OK ? text : gir_diags_text(diags), expected);
  CU_ASSERT(status == GIR_OK || gir_graph_op_count(graph) == 6);
  gir_string_free(text);
  gir_pipeline_free(pipeline);
  gir_diags_free(diags);
  gir_graph_free(graph);
}

static bool is_gelu(const gir_op *op) { return strcmp(gir_op_name(op), "gelu") == 0; }

static void drop_unused(gir_rewrite *r, const gir_graph *graph, const gir_op *op, void *state) {
  (void)graph, (void)state;
  if (gir_rewrite_use_count(r, gir_op_result(op, 0)) == 0)
    gir_rewrite_drop(r);
}

/* The state is an op to put after gelu, and its details. */
static void follow_gelu(gir_rewrite *r, const gir_graph *graph, const gir_op *op, void *state) {
  (void)graph;
  const char **added = state;
  if (!is_gelu(op))
    return;
  gir_value kept = gir_rewrite_keep(r, NULL);
  gir_value next = gir_builder_add_op(gir_rewrite_builder(r), "next", added[0], &kept, 1, added[1]);
  gir_rewrite_replace(r, &next);
}

#define FOLLOW_GELU(op, details, ...)                                                              \
  ((gir_pass){.rewrite = follow_gelu, .state = (const char *[]){op, details}, __VA_ARGS__})

static void a_pass_keeps_replaces_and_drops(void) {
  check_pass((gir_pass){.rewrite = drop_unused}, GIR_OK, ") {\n  %y = gelu");
  check_pass(FOLLOW_GELU("softmax", "{dim = 0}", .changes_results = true), GIR_OK,
             "%next = softmax %y {dim = 0, scope = \"mlp\"} : f32[batch,4]\n"
             "  %both = concat %next, %next");
  check_pass(FOLLOW_GELU("cast", "{to = f16}", .changes_results = true), GIR_OK, "f16[2*batch,4]");
}

/* The state chooses the mistake. */
static void misuse(gir_rewrite *r, const gir_graph *graph, const gir_op *op, void *state) {
  if (!is_gelu(op))
    return;
  gir_builder *b = gir_rewrite_builder(r);
  /* This is value 0 of both graphs, so only the mark tells the two apart. */
  gir_value old = gir_op_operand(op, 0), x = gir_rewrite_value(r, old);
  if (strcmp(state, "drop") == 0)
    gir_rewrite_drop(r);
  else if (strcmp(state, "old operand") == 0)
    gir_builder_add_op(b, NULL, "relu", &old, 1, NULL);
  else if (strcmp(state, "old kept") == 0)
    gir_rewrite_keep(r, &old);
  else if (strcmp(state, "new as old") == 0)
    gir_rewrite_value(r, x);
  else if (strcmp(state, "no results") == 0)
    gir_rewrite_replace(r, NULL);
  else if (strcmp(state, "no op") == 0)
    gir_builder_add_op(b, NULL, NULL, &x, 1, NULL);
  else if (strcmp(state, "no type") == 0)
    gir_builder_add_input(b, "w", NULL);
  else if (strcmp(state, "output") == 0)
    gir_builder_add_output(b, "tap", x);
  else if (strcmp(state, "finish") == 0)
    (void)gir_builder_finish(&(gir_graph *){NULL}, b);
  else if (strcmp(state, "free") == 0)
    gir_builder_free(b);
  else if (strcmp(state, "keep and drop") == 0)
    gir_rewrite_keep(r, NULL), gir_rewrite_drop(r);
  else if (strcmp(state, "stray") == 0)
    gir_rewrite_replace(r, &(gir_value){1000});
  else if (strcmp(state, "early") == 0)
    gir_rewrite_value(r, gir_graph_output(graph, 0));
  else
    gir_rewrite_report(r, GIR_SEVERITY_ERROR, "no %s here", gir_op_name(op));
}

static gir_status refuse(const gir_graph *graph, void *state, gir_diags *diags) {
  (void)graph, (void)state, (void)diags;
  return GIR_ERROR_USAGE;
}

static void a_mistake_fails_the_run_and_leaves_the_graph(void) {
  check_pass(FOLLOW_GELU("neg", NULL, .begin = NULL), GIR_ERROR, "mine");
  check_pass(FOLLOW_GELU("cast", "{to = f16}", .begin = NULL), GIR_ERROR,
             "g.gir:6:8: error: %y is f32[batch,4], and what replaces it is f16[batch,4]");
  check_pass(FOLLOW_GELU("softmax", "{dim = }", .begin = NULL), GIR_ERROR,
             "{dim = }\n       ^\ng.gir:6:8: remark: the pass 'mine' was at this gelu");
  check_pass(FOLLOW_GELU("neg", NULL, .begin = refuse), GIR_ERROR_USAGE, "could not begin");
  check_pass((gir_pass){NULL, misuse, "drop"}, GIR_ERROR, "g.gir:7:11: error: %y has been dropped");
  check_pass((gir_pass){NULL, misuse, "stray"}, GIR_ERROR, "not a value of the new graph");
  check_pass((gir_pass){NULL, misuse, "early"}, GIR_ERROR, "%both has been dropped, or has not");
  check_pass((gir_pass){NULL, misuse, "report"}, GIR_ERROR, "g.gir:6:8: error: no gelu here");
  check_pass((gir_pass){NULL, misuse, "old operand"}, GIR_ERROR, "6:8: error: value 0 is not a");
  check_pass((gir_pass){NULL, misuse, "old kept"}, GIR_ERROR, "gir_rewrite_value gives the new");
  check_pass((gir_pass){NULL, misuse, "new as old"}, GIR_ERROR, "in place of an old one");
  check_pass((gir_pass){NULL, misuse, "no results"}, GIR_ERROR, "a list of values is NULL");
  check_pass((gir_pass){NULL, misuse, "no op"}, GIR_ERROR, "the kind of an op is NULL");
  check_pass((gir_pass){NULL, misuse, "no type"}, GIR_ERROR, "an input's type is NULL");
  check_pass((gir_pass){NULL, misuse, "output"}, GIR_ERROR, "must set changes_results");
  check_pass((gir_pass){NULL, misuse, "finish"}, GIR_ERROR, "must not finish its builder");
  check_pass((gir_pass){NULL, misuse, "free"}, GIR_ERROR, "must not free its builder");
  check_pass((gir_pass){NULL, misuse, "keep and drop"}, GIR_ERROR, "once it is kept");
}

CU_TestInfo unit_tests[] = {
    UNIT_TEST(attributes_views_and_dims_can_be_read), UNIT_TEST(constants_and_weights_can_be_read),
    UNIT_TEST(a_pass_keeps_replaces_and_drops),
    UNIT_TEST(a_mistake_fails_the_run_and_leaves_the_graph), CU_TEST_INFO_NULL};
