#include "cost/model/arithmetic.h"

#include "ops/constant.h"

#include <math.h>

bool gir_is_easy_exponent(double exponent) {
  return fabs(exponent) == 0.5 || (exponent == trunc(exponent) && exponent >= -2 && exponent <= 3);
}

static bool has_easy_exponent(const gir_graph *graph, const gir_op *op) {
  double exponent;
  return gir_value_splat(&exponent, graph, op->operands[1]) && gir_is_easy_exponent(exponent);
}

static void add_op(gir_arithmetic *sum, const gir_graph *graph, const gir_op *op) {
  gir_kernel_kind kind = op->def->kernel;
  if (kind == GIR_KERNEL_SCALING || (kind == GIR_KERNEL_POWER && has_easy_exponent(graph, op)))
    kind = GIR_KERNEL_DIVISION;
  sum->instructions +=
      kind == GIR_KERNEL_DIVISION ? GIR_DIVISION_INSTRUCTIONS : kind == GIR_KERNEL_INSTRUCTION;
  sum->functions += kind == GIR_KERNEL_FUNCTION;
  sum->powers += kind == GIR_KERNEL_POWER;
}

gir_arithmetic gir_element_arithmetic(const gir_graph *graph, const gir_op *op) {
  gir_arithmetic sum = {0};
  const gir_graph *body = op->details->body;
  if (!body) {
    add_op(&sum, graph, op);
    return sum;
  }
  GIR_FOR_EACH_OP (step, body)
    add_op(&sum, body, step);
  return sum;
}
