#include "passes/recognize/match.h"

#include "ops/constant.h"

#include <math.h>

/* Bounds the work at each op, and so keeps the pass linear on a long chain of multiplications. */
enum { MAX_PRODUCT_DEPTH = 5 };

const gir_op *gir_match_op(const gir_matcher *m, gir_value value, const gir_op_def *def) {
  if (value == GIR_NO_VALUE || m->uses[value] != 1)
    return NULL;
  const gir_op *op = gir_value_producer(m->graph, value);
  return gir_op_is(op, def) && op->result_count == 1 ? op : NULL;
}

gir_value gir_match_unary(const gir_matcher *m, gir_value value, const gir_op_def *def) {
  const gir_op *op = gir_match_op(m, value, def);
  return op ? op->operands[0] : GIR_NO_VALUE;
}

bool gir_match_close(double actual, double expected, gir_dtype dtype) {
  double tolerance = dtype == GIR_BF16 ? 0x1p-7 : dtype == GIR_F16 ? 0x1p-10 : 1e-6;
  return actual == expected || fabs(actual / expected - 1) <= tolerance;
}

bool gir_match_constant(const gir_matcher *m, gir_value value, double expected) {
  double actual;
  return gir_value_splat(&actual, m->graph, value) && actual == expected;
}

gir_value gir_match_offset(double *offset, const gir_matcher *m, gir_value value) {
  const gir_op *add = gir_match_op(m, value, &gir_op_add);
  for (size_t side = 0; add && side < 2; side++)
    if (gir_value_splat(offset, m->graph, add->operands[1 - side]) &&
        gir_op_operand_type(m->graph, add, side) == gir_value_type(m->graph, value))
      return add->operands[side];
  return GIR_NO_VALUE;
}

gir_value gir_match_reciprocal_root(const gir_matcher *m, const gir_op *op) {
  gir_value x = GIR_NO_VALUE;
  if (gir_op_is(op, &gir_op_rsqrt) ||
      (gir_op_is(op, &gir_op_pow) && gir_match_constant(m, op->operands[1], -0.5)))
    x = op->operands[0];
  else if (gir_op_is(op, &gir_op_reciprocal))
    x = gir_match_unary(m, op->operands[0], &gir_op_sqrt);
  else if (gir_op_is(op, &gir_op_div) && gir_match_constant(m, op->operands[0], 1))
    x = gir_match_unary(m, op->operands[1], &gir_op_sqrt);
  bool keeps_type =
      x != GIR_NO_VALUE && gir_value_type(m->graph, x) == gir_op_result_type(m->graph, op, 0);
  return keeps_type ? x : GIR_NO_VALUE;
}

static bool add_factor(gir_factors *product, gir_value factor) {
  if (product->count == GIR_MAX_FACTORS)
    return false;
  product->factors[product->count++] = factor;
  return true;
}

static bool is_product_op(const gir_matcher *m, const gir_op *op) {
  double constant;
  if (gir_op_is(op, &gir_op_pow))
    return gir_match_constant(m, op->operands[1], 2) || gir_match_constant(m, op->operands[1], 3);
  return gir_op_is(op, &gir_op_mul) ||
         (gir_op_is(op, &gir_op_div) && gir_value_splat(&constant, m->graph, op->operands[1]));
}

/* These two are false if the factors are too many. */
static bool multiply_by_op(gir_factors *product, const gir_matcher *m, const gir_op *op, int depth);

static bool multiply_by(gir_factors *product, const gir_matcher *m, gir_value value, int depth) {
  double constant;
  if (gir_value_splat(&constant, m->graph, value)) {
    product->coefficient *= constant;
    return true;
  }
  const gir_op *op = gir_value_producer(m->graph, value);
  if (depth < MAX_PRODUCT_DEPTH && m->uses[value] == 1 && is_product_op(m, op))
    return multiply_by_op(product, m, op, depth + 1);
  return add_factor(product, value);
}

static bool multiply_by_op(gir_factors *product, const gir_matcher *m, const gir_op *op,
                           int depth) {
  gir_value left = op->operands[0], right = op->operands[1];
  if (op->def == &gir_op_mul)
    return multiply_by(product, m, left, depth) && multiply_by(product, m, right, depth);
  double constant = 0;
  gir_value_splat(&constant, m->graph, right);
  if (op->def == &gir_op_div) {
    product->coefficient /= constant;
    return multiply_by(product, m, left, depth);
  }
  product->has_power = true;
  for (int i = 0; i < constant; i++)
    if (!add_factor(product, left))
      return false;
  return true;
}

static gir_factors lone_factor(gir_value value) { return (gir_factors){1, 1, {value}}; }

gir_factors gir_match_product_at(const gir_matcher *m, const gir_op *op) {
  const gir_type *type = gir_op_result_type(m->graph, op, 0);
  gir_factors product = {1};
  bool matches = gir_dtype_is_float(type->dtype) && is_product_op(m, op) &&
                 multiply_by_op(&product, m, op, 0) && product.count > 0;
  for (size_t i = 0; matches && i < product.count; i++)
    matches = gir_value_type(m->graph, product.factors[i]) == type;
  return matches ? product : lone_factor(op->first_result);
}

gir_factors gir_match_product(const gir_matcher *m, gir_value value) {
  const gir_op *op = value == GIR_NO_VALUE ? NULL : gir_value_producer(m->graph, value);
  return is_product_op(m, op) && m->uses[value] == 1 ? gir_match_product_at(m, op)
                                                     : lone_factor(value);
}

bool gir_factors_are_power(const gir_matcher *m, const gir_factors *product, double coefficient,
                           gir_value x, size_t power) {
  for (size_t i = 0; i < product->count; i++)
    if (product->factors[i] != x)
      return false;
  return product->count == power &&
         gir_match_close(product->coefficient, coefficient, gir_value_type(m->graph, x)->dtype);
}
