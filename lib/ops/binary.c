/* Elementwise ops of two operands, and where. */
#include "ops/constant.h"
#include "ops/rules.h"

#define BINARY_OP(id, kind, extra_traits, rule, gradient_rule, text)                               \
  const gir_op_def gir_op_##id = {.name = #id,                                                     \
                                  .summary = text,                                                 \
                                  .operands = {2, 2},                                              \
                                  .traits = GIR_PURE | GIR_ELEMENTWISE | (extra_traits),           \
                                  .kernel = GIR_KERNEL_##kind,                                     \
                                  .infer = rule,                                                   \
                                  .gradient = gradient_rule,                                       \
                                  .count = gir_count_per_element}
#define ARITHMETIC(id, kind, extra_traits, gradient_rule, text)                                    \
  BINARY_OP(id, kind, extra_traits, gir_infer_numeric_elementwise, gradient_rule, text)
#define DISCRETE(id, extra_traits, rule, text)                                                     \
  BINARY_OP(id, INSTRUCTION, extra_traits, rule, NULL, text)

/* The inputs of the formulas below. */
enum { DY, X, Y, RESULT };

static gir_value from_operands(gir_backward *g, gir_formula *formula, const void *state) {
  return gir_emit_formula(g->builder, formula, state,
                          GIR_VALUES(g->dy[0], g->op->operands[0], g->op->operands[1]));
}

/* PyTorch has no kernel for such a formula, and launches one for each of its steps. */
static gir_value step_by_step(gir_backward *g, gir_formula *formula, const void *state) {
  return formula(g->builder, (gir_value[]){g->dy[0], g->op->operands[0], g->op->operands[1]},
                 state);
}

ARITHMETIC(add, INSTRUCTION, GIR_COMMUTATIVE | GIR_LINEAR, gir_identity_gradient, "x + y.");

static void sub_gradient(gir_backward *g) {
  g->dx[0] = g->dy[0];
  if (g->wanted[1])
    g->dx[1] = gir_unary(g->builder, &gir_op_neg, g->dy[0]);
}

ARITHMETIC(sub, INSTRUCTION, GIR_LINEAR, sub_gradient, "x - y.");

static void mul_gradient(gir_backward *g) {
  for (size_t i = 2; i-- > 0;) /* In autograd's order. */
    if (g->wanted[i])
      g->dx[i] = gir_mul(g->builder, g->dy[0], g->op->operands[1 - i]);
}

ARITHMETIC(mul, INSTRUCTION, GIR_COMMUTATIVE | GIR_SCALES, mul_gradient, "x * y.");

static gir_value divisor_formula(gir_builder *b, const gir_value *in, const void *state) {
  (void)state;
  gir_value slope = gir_div(b, gir_div(b, in[X], in[Y]), in[Y]);
  return gir_unary(b, &gir_op_neg, gir_mul(b, in[DY], slope));
}

static void div_gradient(gir_backward *g) {
  if (g->wanted[0])
    g->dx[0] = gir_div(g->builder, g->dy[0], g->op->operands[1]);
  if (g->wanted[1])
    g->dx[1] = from_operands(g, divisor_formula, NULL);
}

ARITHMETIC(div, DIVISION, GIR_SCALES, div_gradient, "x / y. Integers truncate.");

/* Minus the whole quotient, however the op in `state` rounds it. */
static gir_value modulus_formula(gir_builder *b, const gir_value *in, const void *state) {
  gir_value remainder = gir_binary(b, state, in[X], in[Y]);
  gir_value slope = gir_div(b, gir_sub(b, remainder, in[X]), in[Y]);
  return gir_mul(b, in[DY], gir_unary(b, &gir_op_round, slope));
}

static void remainder_gradient(gir_backward *g) {
  g->dx[0] = g->dy[0];
  if (g->wanted[1])
    g->dx[1] = from_operands(g, modulus_formula, g->op->def);
}

ARITHMETIC(mod, DIVISION, 0, remainder_gradient, "The remainder of x / y, with the sign of y.");
ARITHMETIC(rem, DIVISION, 0, remainder_gradient, "The remainder of x / y, with the sign of x.");

/* `state` is the comparison under which this operand loses. A tie is shared equally. */
static gir_value extremum_formula(gir_builder *b, const gir_value *in, const void *state) {
  gir_value tied = gir_binary(b, &gir_op_eq, in[X], in[Y]);
  gir_value share = gir_where(b, tied, gir_times(b, in[DY], 0.5), in[DY]);
  gir_value loses = gir_binary(b, state, in[X], in[Y]);
  return gir_where(b, loses, gir_scalar_like(b, share, 0), share);
}

static void extremum_gradient(gir_backward *g) {
  size_t loses_if_less = g->op->def == &gir_op_max ? 0 : 1;
  for (size_t i = 0; i < 2; i++)
    if (g->wanted[i])
      g->dx[i] = step_by_step(g, extremum_formula, i == loses_if_less ? &gir_op_lt : &gir_op_gt);
}

/* Not commutative: which of 0.0 and -0.0 comes out depends on the order. */
ARITHMETIC(min, INSTRUCTION, 0, extremum_gradient, "The smaller of x and y, or NaN if either is.");
ARITHMETIC(max, INSTRUCTION, 0, extremum_gradient, "The larger of x and y, or NaN if either is.");

static gir_status infer_pow(gir_infer *in) {
  GIR_TRY(gir_check_dtype(in, 0, GIR_NUMBERS));
  GIR_TRY(gir_check_dtype(in, 1, GIR_NUMBERS));
  return gir_infer_broadcast_result(in, in->operands[0]->dtype);
}

/* The masks give the limits where the formulas would give 0 * inf. */
static gir_value base_formula(gir_builder *b, const gir_value *in, const void *state) {
  (void)state;
  gir_value exponent = gir_cast(b, in[Y], gir_builder_type_of(b, in[X])->dtype);
  gir_value lower = gir_binary(b, &gir_op_pow, in[X], gir_plus(b, exponent, -1));
  gir_value gradient = gir_mul(b, in[DY], gir_mul(b, exponent, lower));
  return gir_masked(b, gir_with_number(b, &gir_op_ne, exponent, 0), gradient);
}

static gir_value monomial_formula(gir_builder *b, const gir_value *in, const void *state) {
  const double *exponent = state;
  gir_value lower = gir_with_number(b, &gir_op_pow, in[X], *exponent - 1);
  return gir_mul(b, in[DY], gir_times(b, lower, *exponent));
}

static gir_value exponent_formula(gir_builder *b, const gir_value *in, const void *state) {
  (void)state;
  gir_value slope = gir_mul(b, in[RESULT], gir_unary(b, &gir_op_log, in[X]));
  return gir_mul(b, in[DY], gir_masked(b, gir_with_number(b, &gir_op_ne, in[X], 0), slope));
}

static void pow_gradient(gir_backward *g) {
  const gir_op *op = g->op;
  double exponent;
  bool is_monomial =
      gir_value_splat(&exponent, g->builder->graph, op->operands[1]) && exponent != 0;
  if (g->wanted[0])
    g->dx[0] = is_monomial ? step_by_step(g, monomial_formula, &exponent)
                           : from_operands(g, base_formula, NULL);
  if (g->wanted[1])
    g->dx[1] =
        gir_emit_formula(g->builder, exponent_formula, NULL,
                         GIR_VALUES(g->dy[0], op->operands[0], op->operands[1], op->first_result));
}

BINARY_OP(pow, POWER, 0, infer_pow, pow_gradient,
          "x to the power y, which may have another element type.");

static gir_status infer_shift(gir_infer *in) {
  GIR_TRY(gir_check_operands(in, GIR_INTEGERS));
  return gir_infer_broadcast_result(in, in->operands[0]->dtype);
}

DISCRETE(and, GIR_COMMUTATIVE, gir_infer_bitwise, "Logical and of bool, bitwise and of integers.");
DISCRETE(or, GIR_COMMUTATIVE, gir_infer_bitwise, "Logical or of bool, bitwise or of integers.");
DISCRETE(xor, GIR_COMMUTATIVE, gir_infer_bitwise, "Exclusive or, of bool or of integers' bits.");
DISCRETE(shift_left, 0, infer_shift, "The integer x shifted left by y bits.");
DISCRETE(shift_right, 0, infer_shift, "The integer x shifted right by y bits.");

static gir_status infer_comparison(gir_infer *in) {
  GIR_TRY(gir_check_same_dtype(in, 0, 1));
  return gir_infer_broadcast_result(in, GIR_BOOL);
}

DISCRETE(eq, GIR_COMMUTATIVE, infer_comparison, "x == y, as bool.");
DISCRETE(ne, GIR_COMMUTATIVE, infer_comparison, "x != y, as bool.");
DISCRETE(lt, 0, infer_comparison, "x < y, as bool.");
DISCRETE(le, 0, infer_comparison, "x <= y, as bool.");
DISCRETE(gt, 0, infer_comparison, "x > y, as bool.");
DISCRETE(ge, 0, infer_comparison, "x >= y, as bool.");

static gir_status infer_where(gir_infer *in) {
  GIR_TRY(gir_check_dtype(in, 0, GIR_BOOLS));
  GIR_TRY(gir_check_same_dtype(in, 1, 2));
  return gir_infer_broadcast_result(in, in->operands[1]->dtype);
}

/* ColossalAI's record, which takes both branches to need gradients. */
static gir_stated_record where_record(const gir_graph *graph, const gir_op *op) {
  const gir_type *result = gir_op_result_type(graph, op, 0);
  int64_t condition = gir_type_bytes(gir_op_operand_type(graph, op, 0));
  int64_t output = gir_type_bytes(result), branches = 0, summed = 0;
  for (size_t i = 1; i < op->operand_count; i++) {
    const gir_type *branch = gir_op_operand_type(graph, op, i);
    branches += gir_type_bytes(branch);
    summed += gir_type_same_shape(branch, result) ? 0 : gir_type_elements(result);
  }
  return (gir_stated_record){
      .forward = {.activation = condition + branches + output},
      .backward = {.flops = summed,
                   .activation = branches - condition,
                   .temp = 3 * output + condition - branches},
      .kept_operands = 1,
      .kept_results = 1,
  };
}

static void where_gradient(gir_backward *g) {
  gir_builder *b = g->builder;
  gir_value condition = g->op->operands[0], dy = g->dy[0];
  if (g->wanted[1])
    g->dx[1] = gir_masked(b, condition, dy);
  if (g->wanted[2])
    g->dx[2] = gir_where(b, condition, gir_scalar_like(b, dy, 0), dy);
}

const gir_op_def gir_op_where = {
    .name = "where",
    .summary = "`cond, x, y`: x where the bool condition holds, and else y.",
    .operands = {3, 3},
    .traits = GIR_PURE | GIR_ELEMENTWISE,
    .kernel = GIR_KERNEL_INSTRUCTION,
    .infer = infer_where,
    .gradient = where_gradient,
    .record = where_record,
};
