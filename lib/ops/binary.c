/* Elementwise ops of two operands, and where. */
#include "ops/rules.h"

#define BINARY_OP(id, extra_traits, rule, text)                                                    \
  const gir_op_def gir_op_##id = {.name = #id,                                                     \
                                  .summary = text,                                                 \
                                  .operands = {2, 2},                                              \
                                  .traits = GIR_PURE | GIR_ELEMENTWISE | (extra_traits),           \
                                  .infer = rule,                                                   \
                                  .count = gir_count_per_element}
#define ARITHMETIC(id, extra_traits, text)                                                         \
  BINARY_OP(id, extra_traits, gir_infer_numeric_elementwise, text)

ARITHMETIC(add, GIR_COMMUTATIVE, "x + y.");
ARITHMETIC(sub, 0, "x - y.");
ARITHMETIC(mul, GIR_COMMUTATIVE, "x * y.");
ARITHMETIC(div, 0, "x / y. Integers truncate.");
ARITHMETIC(mod, 0, "The remainder of x / y, with the sign of y.");
ARITHMETIC(rem, 0, "The remainder of x / y, with the sign of x.");
/* Not commutative: which of 0.0 and -0.0 comes out depends on the order. */
ARITHMETIC(min, 0, "The smaller of x and y, or NaN if either is.");
ARITHMETIC(max, 0, "The larger of x and y, or NaN if either is.");

static gir_status infer_pow(gir_infer *in) {
  GIR_TRY(gir_check_dtype(in, 0, GIR_NUMBERS));
  GIR_TRY(gir_check_dtype(in, 1, GIR_NUMBERS));
  return gir_infer_broadcast_result(in, in->operands[0]->dtype);
}

BINARY_OP(pow, 0, infer_pow, "x to the power y, which may have another element type.");

static gir_status infer_shift(gir_infer *in) {
  GIR_TRY(gir_check_operands(in, GIR_INTEGERS));
  return gir_infer_broadcast_result(in, in->operands[0]->dtype);
}

BINARY_OP(and, GIR_COMMUTATIVE, gir_infer_bitwise, "Logical and of bool, bitwise and of integers.");
BINARY_OP(or, GIR_COMMUTATIVE, gir_infer_bitwise, "Logical or of bool, bitwise or of integers.");
BINARY_OP(xor, GIR_COMMUTATIVE, gir_infer_bitwise, "Exclusive or, of bool or of integers' bits.");
BINARY_OP(shift_left, 0, infer_shift, "The integer x shifted left by y bits.");
BINARY_OP(shift_right, 0, infer_shift, "The integer x shifted right by y bits.");

static gir_status infer_comparison(gir_infer *in) {
  GIR_TRY(gir_check_same_dtype(in, 0, 1));
  return gir_infer_broadcast_result(in, GIR_BOOL);
}

BINARY_OP(eq, GIR_COMMUTATIVE, infer_comparison, "x == y, as bool.");
BINARY_OP(ne, GIR_COMMUTATIVE, infer_comparison, "x != y, as bool.");
BINARY_OP(lt, 0, infer_comparison, "x < y, as bool.");
BINARY_OP(le, 0, infer_comparison, "x <= y, as bool.");
BINARY_OP(gt, 0, infer_comparison, "x > y, as bool.");
BINARY_OP(ge, 0, infer_comparison, "x >= y, as bool.");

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

const gir_op_def gir_op_where = {
    .name = "where",
    .summary = "`cond, x, y`: x where the bool condition holds, and else y.",
    .operands = {3, 3},
    .traits = GIR_PURE | GIR_ELEMENTWISE,
    .infer = infer_where,
    .record = where_record,
};
