/* If and Loop. The IR has no control flow, so a branch is chosen and a loop is unrolled. */
#include "formats/onnx/node.h"

/* The value of a bool that follows from constants and shapes; GIR_DIM_INVALID for any other. */
static gir_dim constant_condition(gir_onnx_node *n, gir_value condition) {
  if (condition >= GIR_ONNX_FIRST_SEQUENCE)
    return GIR_DIM_INVALID;
  gir_onnx_known known = gir_onnx_evaluate(&n->importer->evaluator, condition);
  if (known.count != 1 || gir_onnx_dtype_of(n, condition) != GIR_BOOL)
    return GIR_DIM_INVALID;
  return known.elements[0].dim;
}

static gir_values inline_subgraph(gir_onnx_node *n, const char *name, gir_values arguments,
                                  size_t results) {
  gir_text graph = gir_onnx_bytes(n, name, ONNX_KIND_GRAPH);
  if (!gir_onnx_require(n, name))
    return GIR_NO_VALUES;
  gir_values values = gir_onnx_inline_graph(n->importer, graph, arguments);
  if (values.count < results)
    gir_builder_fail(n->b, "its %s has %zu outputs, but needs %zu", name, values.count, results);
  return gir_onnx_proceeds(n) ? values : GIR_NO_VALUES;
}

static gir_value select_result(gir_onnx_node *n, gir_value condition, gir_value x, gir_value y) {
  if (x == GIR_ONNX_MISSING || y == GIR_ONNX_MISSING)
    return GIR_ONNX_MISSING;
  if (gir_onnx_is_sequence(x) || gir_onnx_is_sequence(y) ||
      gir_builder_type_of(n->b, x) != gir_builder_type_of(n->b, y))
    return gir_onnx_decline(n, "its condition depends on data, and its branches differ in type");
  return gir_where(n->b, gir_reshape(n->b, condition, (gir_dims){0}), x, y);
}

/* Under a condition that depends on data, both branches run and a where picks between them. */
static gir_value lower_if(gir_onnx_node *n) {
  size_t count = n->outputs.count;
  gir_dim condition = gir_onnx_settle(n, constant_condition(n, gir_onnx_in(n, 0)));
  gir_values first =
      inline_subgraph(n, condition == 0 ? "else_branch" : "then_branch", GIR_NO_VALUES, count);
  bool is_decided = gir_dim_is_static(condition);
  gir_values second = is_decided ? first : inline_subgraph(n, "else_branch", GIR_NO_VALUES, count);
  for (size_t i = 0; i < count && i < first.count && i < second.count; i++)
    gir_onnx_set(n, i,
                 is_decided ? first.items[i]
                            : select_result(n, gir_onnx_in(n, 0), first.items[i], second.items[i]));
  return count ? n->outputs.items[0].value : GIR_NO_VALUE;
}

enum { TRIP_COUNT, CONDITION, FIRST_CARRIED };

typedef struct loop {
  /* The body's inputs: the iteration, the condition and the carried values. */
  gir_value *arguments;
  size_t carried;
  GIR_VEC(gir_values) iterations; /* The body's outputs: the condition, carried, then scanned. */
} loop;

static void unroll(gir_onnx_node *n, loop *l, int64_t trips) {
  for (int64_t trip = 0; trip < trips && gir_onnx_proceeds(n); trip++) {
    gir_dim goes_on =
        gir_onnx_has(n, CONDITION) ? constant_condition(n, l->arguments[CONDITION]) : 1;
    if (!gir_dim_is_static(goes_on))
      gir_onnx_decline(n, "its condition is not known before the model runs");
    if (goes_on != 1)
      return;
    l->arguments[TRIP_COUNT] = gir_scalar_dim(n->b, GIR_I64, trip);
    gir_values results =
        inline_subgraph(n, "body", (gir_values){l->arguments, FIRST_CARRIED + l->carried},
                        1 + (l->carried > n->outputs.count ? l->carried : n->outputs.count));
    if (results.count && gir_builder_check_memory(n->b, GIR_VEC_PUSH(&l->iterations, results)))
      memcpy(l->arguments + CONDITION, results.items, (1 + l->carried) * sizeof(gir_value));
  }
}

static gir_value scanned_output(gir_onnx_node *n, const loop *l, size_t output) {
  gir_value *items = GIR_ONNX_NEW(n->importer, gir_value, l->iterations.count);
  if (!items || l->iterations.count == 0)
    return gir_onnx_decline(n, "it scans over no iterations");
  for (size_t i = 0; i < l->iterations.count; i++) {
    items[i] = l->iterations.items[i].items[1 + output];
    if (items[i] == GIR_ONNX_MISSING)
      return items[i];
    if (gir_onnx_is_sequence(items[i]))
      return gir_builder_fail(n->b, "it scans a sequence");
  }
  return gir_onnx_stack(n, (gir_values){items, l->iterations.count}, 0);
}

static gir_value lower_loop(gir_onnx_node *n) {
  loop l = {.carried = n->inputs.count > FIRST_CARRIED ? n->inputs.count - FIRST_CARRIED : 0};
  l.arguments = GIR_ONNX_NEW(n->importer, gir_value, FIRST_CARRIED + l.carried);
  if (!l.arguments || gir_onnx_is_sequence(gir_onnx_in(n, TRIP_COUNT)))
    return gir_builder_fail(n->b, "its trip count must be a tensor");
  for (size_t i = 0; i < FIRST_CARRIED + l.carried; i++)
    l.arguments[i] = gir_onnx_in(n, i);
  if (!gir_onnx_has(n, CONDITION))
    l.arguments[CONDITION] = gir_scalar(n->b, GIR_BOOL, 1);

  unroll(n, &l, gir_onnx_need_int(n, TRIP_COUNT, "M", INT64_MAX));
  for (size_t i = 0; i < n->outputs.count && gir_onnx_proceeds(n); i++)
    gir_onnx_set(n, i, i < l.carried ? l.arguments[FIRST_CARRIED + i] : scanned_output(n, &l, i));
  GIR_VEC_FREE(&l.iterations);
  return n->outputs.count ? n->outputs.items[0].value : GIR_NO_VALUE;
}

const gir_onnx_rule gir_onnx_control_rules[] = {
    {"If", 1, lower_if},
    {"Loop", 0, lower_loop, .takes_sequences = true},
    {0},
};
