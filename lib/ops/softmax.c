/* softmax and log_softmax. */
#include "ops/rules.h"

/* The maximum, a subtraction, the exponential, the sum and a division. */
enum { SOFTMAX_FLOPS = 5 };
/* The multiply-add of the sum, a subtraction and a product. */
enum { GRADIENT_FLOPS = 4 };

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

static void softmax_gradient(gir_backward *g) {
  g->dx[0] =
      gir_emit_like_forward(g, &gir_op_softmax_grad, GIR_VALUES(g->dy[0], g->op->first_result),
                            GIR_ATTRS(gir_attr_bool("log", g->op->def == &gir_op_log_softmax)));
}

const gir_op_def gir_op_softmax = {
    .name = "softmax",
    .summary = "exp(x), divided by its sum along `dim`.",
    .operands = {1, 1},
    .traits = GIR_PURE,
    .attrs = softmax_attrs,
    .infer = infer_softmax,
    .gradient = softmax_gradient,
    .count = count_softmax,
};

const gir_op_def gir_op_log_softmax = {
    .name = "log_softmax",
    .summary = "The logarithm of softmax.",
    .operands = {1, 1},
    .traits = GIR_PURE,
    .attrs = softmax_attrs,
    .infer = infer_softmax,
    .gradient = softmax_gradient,
    .count = count_softmax,
};

static gir_status infer_softmax_grad(gir_infer *in) {
  GIR_TRY(gir_check_shape(in, 1, "y", gir_type_dims(in->operands[0])));
  return infer_softmax(in);
}

static gir_counts count_softmax_grad(const gir_graph *graph, const gir_op *op) {
  return (gir_counts){.flops = GRADIENT_FLOPS * gir_result_elements(graph, op)};
}

const gir_op_def gir_op_softmax_grad = {
    .name = "softmax_grad",
    .summary = "`dy, y`: the gradient of the operand of the softmax or, under `log`, the "
               "log_softmax that gave y.",
    .operands = {2, 2},
    .traits = GIR_PURE,
    .attrs = GIR_SPECS({"dim", GIR_ATTR_INT, GIR_SHOWN, -1}, {"log", GIR_ATTR_BOOL}),
    .infer = infer_softmax_grad,
    .count = count_softmax_grad,
};
