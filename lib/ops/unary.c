/* Elementwise functions of one operand, activations aside. */
#include "ops/rules.h"

#define UNARY_OP(id, rule, text)                                                                   \
  const gir_op_def gir_op_##id = {.name = #id,                                                     \
                                  .summary = text,                                                 \
                                  .operands = {1, 1},                                              \
                                  .traits = GIR_PURE | GIR_ELEMENTWISE,                            \
                                  .infer = rule,                                                   \
                                  .count = gir_count_per_element}
#define FLOAT_OP(id, text) UNARY_OP(id, gir_infer_float_elementwise, text)

UNARY_OP(neg, gir_infer_numeric_elementwise, "-x.");
UNARY_OP(abs, gir_infer_numeric_elementwise, "The absolute value.");
UNARY_OP(sign, gir_infer_numeric_elementwise, "-1, 0 or 1.");
UNARY_OP(not, gir_infer_bitwise, "Logical not of bool, bitwise not of integers.");
FLOAT_OP(exp, "e to the power x.");
FLOAT_OP(log, "The natural logarithm.");
FLOAT_OP(sqrt, "The square root.");
FLOAT_OP(rsqrt, "1 / sqrt(x).");
FLOAT_OP(reciprocal, "1 / x.");
FLOAT_OP(erf, "The error function.");
FLOAT_OP(floor, "Rounds down.");
FLOAT_OP(ceil, "Rounds up.");
FLOAT_OP(round, "Rounds to the nearest integer, and halves to the even one.");
FLOAT_OP(sin, "The sine.");
FLOAT_OP(cos, "The cosine.");
FLOAT_OP(tan, "The tangent.");
FLOAT_OP(asin, "The inverse sine.");
FLOAT_OP(acos, "The inverse cosine.");
FLOAT_OP(atan, "The inverse tangent.");
FLOAT_OP(sinh, "The hyperbolic sine.");
FLOAT_OP(cosh, "The hyperbolic cosine.");
FLOAT_OP(asinh, "The inverse hyperbolic sine.");
FLOAT_OP(acosh, "The inverse hyperbolic cosine.");
FLOAT_OP(atanh, "The inverse hyperbolic tangent.");

static gir_status infer_float_test(gir_infer *in) {
  GIR_TRY(gir_check_dtype(in, 0, GIR_FLOATS));
  return gir_infer_broadcast_result(in, GIR_BOOL);
}

UNARY_OP(is_nan, infer_float_test, "Whether a float is a NaN.");
UNARY_OP(is_inf, infer_float_test, "Whether a float is infinite.");

static gir_status infer_cast(gir_infer *in) {
  const char *name = gir_op_word(in->op, "to");
  gir_dtype dtype;
  if (!gir_dtype_parse(&dtype, gir_text_of(name)))
    return gir_infer_error(in, "'%s' is not an element type", name);
  return gir_infer_broadcast_result(in, dtype);
}

const gir_op_def gir_op_cast = {
    .name = "cast",
    .summary = "Converts to the element type `to`. Floats become integers by truncation.",
    .operands = {1, 1},
    .traits = GIR_PURE | GIR_ELEMENTWISE,
    .attrs = GIR_SPECS({"to", GIR_ATTR_WORD, GIR_REQUIRED}),
    .infer = infer_cast,
};

const gir_op_def gir_op_copy = {
    .name = "copy",
    .summary = "The same elements, in contiguous storage of their own.",
    .operands = {1, 1},
    .traits = GIR_PURE | GIR_ELEMENTWISE,
    .infer = gir_infer_any_elementwise,
};
