/* dropout. */
#include "ops/rules.h"

static gir_status infer_dropout(gir_infer *in) {
  double p = gir_op_float(in->op, "p");
  if (!(p >= 0 && p <= 1))
    return gir_infer_error(in, "p must lie between 0 and 1, not %g", p);
  GIR_TRY(gir_infer_float_elementwise(in));
  return gir_op_bool(in->op, "mask") ? gir_infer_broadcast_result(in, GIR_BOOL) : GIR_OK;
}

static gir_counts count_dropout(const gir_graph *graph, const gir_op *op) {
  return gir_op_bool(op, "training") ? gir_count_per_element(graph, op) : (gir_counts){0};
}

static bool alias_dropout(gir_strides *out, const gir_graph *graph, const gir_op *op,
                          const gir_strides *in) {
  (void)graph;
  *out = *in;
  return !gir_op_bool(op, "training") && !gir_op_bool(op, "mask");
}

const gir_op_def gir_op_dropout = {
    .name = "dropout",
    .summary =
        "Under `training`, zeroes each element with probability `p` and scales the rest by "
        "1 / (1 - p); otherwise it is its operand. `mask` adds a bool result: what was kept.",
    .operands = {1, 1},
    .attrs = GIR_SPECS({"p", GIR_ATTR_FLOAT, GIR_SHOWN, 0.5}, {"seed", GIR_ATTR_INT},
                       {"training", GIR_ATTR_BOOL}, {"mask", GIR_ATTR_BOOL}),
    .infer = infer_dropout,
    .count = count_dropout,
    .alias = alias_dropout,
};
