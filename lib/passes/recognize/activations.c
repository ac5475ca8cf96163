/* Activations of the form c * x * gate(x), and the reciprocal square root. */
#include "passes/recognize/match.h"

#include <math.h>

#define GELU_CUBIC 0.044715
#define SQRT_2_OVER_PI (M_2_SQRTPI * M_SQRT1_2)

static bool is_power(const gir_matcher *m, gir_value value, double coefficient, gir_value x,
                     size_t power) {
  gir_factors product = gir_match_product(m, value);
  return gir_factors_are_power(m, &product, coefficient, x, power);
}

/* The y in offset + y, or GIR_NO_VALUE. */
static gir_value without_offset(const gir_matcher *m, gir_value value, double expected) {
  double offset = 0;
  gir_value rest = gir_match_offset(&offset, m, value);
  return offset == expected ? rest : GIR_NO_VALUE;
}

/* erf(x / sqrt(2)) */
static bool is_gelu_erf(const gir_matcher *m, gir_value value, gir_value x) {
  return is_power(m, gir_match_unary(m, value, &gir_op_erf), M_SQRT1_2, x, 1);
}

/* x + 0.044715 * x^3. Exporters multiply the cube out; a power is the model's own code. */
static bool is_gelu_cubic(const gir_matcher *m, gir_value value, gir_value x) {
  const gir_op *add = gir_match_op(m, value, &gir_op_add);
  for (size_t side = 0; add && side < 2; side++) {
    gir_factors cube = gir_match_product(m, add->operands[1 - side]);
    if (add->operands[side] == x && gir_factors_are_power(m, &cube, GELU_CUBIC, x, 3))
      return !(m->exported_only && cube.has_power);
  }
  return false;
}

/* tanh(sqrt(2/pi) * (x + 0.044715 * x^3)), or the same with x factored out. */
static bool is_gelu_tanh(const gir_matcher *m, gir_value value, gir_value x) {
  gir_factors inner = gir_match_product(m, gir_match_unary(m, value, &gir_op_tanh));
  if (!gir_match_close(inner.coefficient, SQRT_2_OVER_PI, gir_value_type(m->graph, x)->dtype))
    return false;
  if (inner.count == 1)
    return is_gelu_cubic(m, inner.factors[0], x);
  for (size_t side = 0; inner.count == 2 && !m->exported_only && side < 2; side++)
    if (inner.factors[side] == x &&
        is_power(m, without_offset(m, inner.factors[1 - side], 1), GELU_CUBIC, x, 2))
      return true;
  return false;
}

/* hard_sigmoid(x) with a slope of 1/6, or clamp(x + 3, 0, 6) / 6. */
static bool is_hard_swish_gate(const gir_matcher *m, double coefficient, gir_value gate,
                               gir_value x) {
  const gir_op *op = gir_match_op(m, gate, &gir_op_hard_sigmoid);
  if (op)
    return coefficient == 1 && op->operands[0] == x && gir_op_float(op, "beta") == 0.5 &&
           gir_match_close(gir_op_float(op, "alpha"), 1.0 / 6, GIR_F32);
  op = gir_match_op(m, gate, &gir_op_clamp);
  return op && !m->exported_only && gir_op_float(op, "min") == 0 && gir_op_float(op, "max") == 6 &&
         without_offset(m, op->operands[0], 3) == x &&
         gir_match_close(coefficient, 1.0 / 6, gir_value_type(m->graph, x)->dtype);
}

static gir_value recognize_gated(const gir_matcher *m, double coefficient, gir_value x,
                                 gir_value gate) {
  gir_builder *b = m->rw->builder;
  gir_value input = gir_rewriter_value(m->rw, x);
  if (coefficient == 1 && gir_match_unary(m, gate, &gir_op_sigmoid) == x)
    return gir_unary(b, &gir_op_silu, input);
  if (is_hard_swish_gate(m, coefficient, gate, x))
    return gir_unary(b, &gir_op_hard_swish, input);
  gir_value curve = coefficient == 0.5 ? without_offset(m, gate, 1) : GIR_NO_VALUE;
  if (is_gelu_erf(m, curve, x))
    return gir_unary(b, &gir_op_gelu, input);
  if (is_gelu_tanh(m, curve, x))
    return gir_emit(b, &gir_op_gelu, GIR_VALUES(input),
                    GIR_ATTRS(gir_attr_word("approximate", "tanh")));
  return GIR_NO_VALUE;
}

gir_value gir_recognize_activation(const gir_matcher *m, const gir_op *op) {
  gir_value radicand = gir_match_reciprocal_root(m, op);
  if (radicand != GIR_NO_VALUE && op->def != &gir_op_rsqrt && op->def != &gir_op_pow)
    return gir_unary(m->rw->builder, &gir_op_rsqrt, gir_rewriter_value(m->rw, radicand));

  gir_factors product = gir_match_product_at(m, op);
  gir_value found = GIR_NO_VALUE;
  for (size_t side = 0; product.count == 2 && found == GIR_NO_VALUE && side < 2; side++)
    found =
        recognize_gated(m, product.coefficient, product.factors[side], product.factors[1 - side]);
  return found;
}
