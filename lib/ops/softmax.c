/* softmax and log_softmax. */
#include "ops/rules.h"

/* The maximum, a subtraction, the exponential, the sum and a division. */
enum { SOFTMAX_FLOPS = 5 };

static const gir_attr_spec softmax_attrs[] = {{"dim", GIR_ATTR_INT, GIR_SHOWN, -1}, {0}};

static gir_status infer_softmax(gir_infer *in) {
  size_t axis;
  GIR_TRY(gir_check_dim_attr(&axis, in));
  GIR_TRY(gir_check_operands(in, GIR_FLOATS));
  return gir_infer_result_like(in, in->operands[0]);
}

static gir_counts count_softmax(const gir_graph *graph, const gir_op *op) {
  return (gir_counts){.flops = SOFTMAX_FLOPS * gir_result_elements(graph, op)};
}

const gir_op_def gir_op_softmax = {
    .name = "softmax",
    .summary = "exp(x), divided by its sum along `dim`.",
    .operands = {1, 1},
    .traits = GIR_PURE,
    .attrs = softmax_attrs,
    .infer = infer_softmax,
    .count = count_softmax,
};

const gir_op_def gir_op_log_softmax = {
    .name = "log_softmax",
    .summary = "The logarithm of softmax.",
    .operands = {1, 1},
    .traits = GIR_PURE,
    .attrs = softmax_attrs,
    .infer = infer_softmax,
    .count = count_softmax,
};
