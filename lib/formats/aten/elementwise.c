/* Arithmetic, logic and comparisons. */
#include "formats/aten/rules.h"
#include "ops/constant.h"

#include <float.h>
#include <math.h>

/* Absent, or known as the graph is built. */
static bool is_plain_number(gir_aten_argument argument) {
  return argument.kind != GIR_ATEN_TENSOR && argument.kind != GIR_ATEN_DIM;
}

static gir_value unary(gir_aten *a) {
  return gir_unary(a->b, a->rule->def, gir_aten_operand(a, 0));
}

static gir_value test(gir_aten *a) {
  return gir_unary(a->b, a->rule->def, gir_aten_tensor(a, gir_aten_at(a, 0)));
}

static gir_value rounded(gir_aten *a) {
  return gir_aten_integer(a, "decimals", 0) ? gir_aten_refuse(a) : unary(a);
}

/* On bool, a sum is an "or" and a product an "and". */
static gir_value combine(gir_aten *a, gir_value x, gir_value y) {
  const gir_op_def *def = a->rule->def;
  if (a->type->dtype == GIR_BOOL && (def == &gir_op_add || def == &gir_op_max))
    def = &gir_op_or;
  else if (a->type->dtype == GIR_BOOL && (def == &gir_op_mul || def == &gir_op_min))
    def = &gir_op_and;
  return gir_binary(a->b, def, x, y);
}

static gir_value binary(gir_aten *a) {
  gir_value x = gir_aten_operand(a, 0);
  return combine(a, x, gir_aten_operand(a, 1));
}

static gir_value scaled(gir_aten *a, gir_value x, const char *factor) {
  gir_aten_argument argument = gir_aten_named(a, factor);
  if (is_plain_number(argument) && gir_aten_real(a, factor, 1) == 1)
    return x;
  return gir_mul(a->b, x, gir_aten_cast(a, argument, a->type->dtype));
}

static gir_value add(gir_aten *a) {
  gir_value x = gir_aten_operand(a, 0);
  return combine(a, x, scaled(a, gir_aten_operand(a, 1), "alpha"));
}

static gir_value subtract_from(gir_aten *a) {
  gir_value x = scaled(a, gir_aten_operand(a, 0), "alpha");
  return gir_sub(a->b, gir_aten_operand(a, 1), x);
}

static gir_value truncated(gir_builder *b, gir_value x) {
  gir_value whole = gir_unary(b, &gir_op_floor, gir_unary(b, &gir_op_abs, x));
  return gir_mul(b, whole, gir_unary(b, &gir_op_sign, x));
}

static gir_value floor_divide(gir_aten *a) {
  gir_builder *b = a->b;
  gir_value x = gir_aten_operand(a, 0), y = gir_aten_operand(a, 1);
  if (gir_dtype_is_float(a->type->dtype))
    return gir_unary(b, &gir_op_floor, gir_div(b, x, y));
  /* A sort's indices are never negative. */
  double divisor;
  if (b->status == GIR_OK && gir_shape_of(b, x).rank == 1 &&
      gir_aten_is_permutation(b, x, gir_shape_of(b, x).dims[0]) &&
      gir_value_splat(&divisor, b->graph, y) && divisor > 0)
    return gir_div(b, x, y);
  return gir_div(b, gir_sub(b, x, gir_binary(b, &gir_op_mod, x, y)), y);
}

static gir_value divide(gir_aten *a) {
  if (gir_aten_string_is(a, "rounding_mode", "floor"))
    return floor_divide(a);
  bool truncates = gir_aten_string_is(a, "rounding_mode", "trunc");
  return truncates && gir_dtype_is_float(a->type->dtype) ? truncated(a->b, binary(a)) : binary(a);
}

/* addcmul and addcdiv. */
static gir_value add_combined(gir_aten *a) {
  gir_value x = gir_aten_operand(a, 0), y = gir_aten_operand(a, 1), z = gir_aten_operand(a, 2);
  return gir_add(a->b, x, scaled(a, gir_binary(a->b, a->rule->def, y, z), "value scalars"));
}

static gir_value interpolate(gir_aten *a) {
  gir_value start = gir_aten_operand(a, 0), way = gir_sub(a->b, gir_aten_operand(a, 1), start);
  return gir_add(a->b, start, gir_mul(a->b, way, gir_aten_operand(a, 2)));
}

static gir_value compare(gir_aten *a) {
  gir_aten_argument other = gir_aten_at(a, 1);
  gir_dtype own = gir_builder_type_of(a->b, gir_aten_tensor(a, gir_aten_at(a, 0)))->dtype,
            dtype = own;
  if (other.kind == GIR_ATEN_REAL && !gir_dtype_is_float(own))
    dtype = GIR_F32;
  if (other.kind == GIR_ATEN_DIM && !gir_dtype_is_float(own))
    dtype = GIR_I64;
  if (other.kind == GIR_ATEN_INTEGER && !gir_dtype_is_float(own) &&
      (own == GIR_BOOL || !gir_dtype_holds(own, other.integer)))
    dtype = GIR_I64;
  if (other.kind == GIR_ATEN_TENSOR) {
    const gir_type *type = gir_builder_type_of(a->b, other.value);
    if (gir_dtype_is_float(type->dtype) != gir_dtype_is_float(own))
      dtype = gir_dtype_is_float(own) ? own : type->dtype;
    else if (type->rank > 0 && gir_dtype_size(type->dtype) > gir_dtype_size(own))
      dtype = type->dtype;
  }
  gir_value x = gir_aten_cast(a, gir_aten_at(a, 0), dtype);
  return gir_binary(a->b, a->rule->def, x, gir_aten_cast(a, other, dtype));
}

static gir_value choose(gir_aten *a) {
  gir_value condition = gir_aten_cast(a, gir_aten_at(a, 0), GIR_BOOL), x = gir_aten_operand(a, 1);
  return gir_where(a->b, condition, x, gir_aten_operand(a, 2));
}

static gir_value masked_fill(gir_aten *a) {
  gir_value mask = gir_aten_cast(a, gir_aten_at(a, 1), GIR_BOOL), x = gir_aten_operand(a, 0);
  return gir_where(a->b, mask, gir_aten_operand(a, 2), x);
}

static gir_value clamp(gir_aten *a) {
  gir_aten_argument low = gir_aten_named(a, "min"), high = gir_aten_named(a, "max");
  gir_value x = gir_aten_operand(a, 0);
  if (is_plain_number(low) && is_plain_number(high))
    return gir_emit(a->b, &gir_op_clamp, GIR_VALUES(x),
                    GIR_ATTRS(gir_attr_float("min", gir_aten_real(a, "min", -INFINITY)),
                              gir_attr_float("max", gir_aten_real(a, "max", INFINITY))));
  if (low.kind != GIR_ATEN_NONE)
    x = gir_binary(a->b, &gir_op_max, x, gir_aten_named_operand(a, "min"));
  return high.kind == GIR_ATEN_NONE
             ? x
             : gir_binary(a->b, &gir_op_min, x, gir_aten_named_operand(a, "max"));
}

static gir_value square(gir_aten *a) { return gir_square(a->b, gir_aten_operand(a, 0)); }

static gir_value log_of_one_plus(gir_aten *a) {
  return gir_unary(a->b, &gir_op_log, gir_plus(a->b, gir_aten_operand(a, 0), 1));
}

static gir_value less_one(gir_aten *a) { return gir_plus(a->b, unary(a), -1); }
static gir_value complement(gir_aten *a) { return gir_one_minus(a->b, unary(a)); }
static gir_value binary_log(gir_aten *a) { return gir_times(a->b, unary(a), M_LOG2E); }
static gir_value decimal_log(gir_aten *a) { return gir_times(a->b, unary(a), M_LOG10E); }

static gir_value power_of_two(gir_aten *a) {
  gir_value x = gir_aten_operand(a, 0);
  return gir_binary(a->b, &gir_op_pow, gir_scalar_like(a->b, x, 2), x);
}

static gir_value whole_part(gir_aten *a) { return truncated(a->b, gir_aten_operand(a, 0)); }

static gir_value fraction(gir_aten *a) {
  gir_value x = gir_aten_operand(a, 0);
  return gir_sub(a->b, x, truncated(a->b, x));
}

/* Left of the vertical axis, the angle is half a turn from that of the slope. */
static gir_value angle(gir_aten *a) {
  gir_builder *b = a->b;
  gir_value y = gir_aten_operand(a, 0), x = gir_aten_operand(a, 1);
  gir_value is_below = gir_with_number(b, &gir_op_lt, y, 0), half = gir_scalar_like(b, x, M_PI);
  half = gir_where(b, is_below, gir_scalar_like(b, x, -M_PI), half);
  gir_value slope = gir_div(b, y, x);
  slope = gir_masked(b, gir_with_number(b, &gir_op_ne, y, 0), slope);
  half = gir_masked(b, gir_with_number(b, &gir_op_lt, x, 0), half);
  return gir_add(b, gir_unary(b, &gir_op_atan, slope), half);
}

static gir_value logit(gir_aten *a) {
  gir_value x = gir_aten_operand(a, 0);
  double eps = gir_aten_real(a, "eps", -INFINITY);
  if (gir_aten_has(a, "eps"))
    x = gir_emit(a->b, &gir_op_clamp, GIR_VALUES(x),
                 GIR_ATTRS(gir_attr_float("min", eps), gir_attr_float("max", 1 - eps)));
  return gir_unary(a->b, &gir_op_log, gir_div(a->b, x, gir_one_minus(a->b, x)));
}

static gir_value is_finite(gir_aten *a) {
  gir_value x = gir_cast(a->b, gir_aten_self(a), GIR_F64);
  return gir_with_number(a->b, &gir_op_lt, gir_unary(a->b, &gir_op_abs, x), INFINITY);
}

static gir_value replace_non_finite(gir_aten *a) {
  static const double largest[GIR_DTYPE_COUNT] = {
      [GIR_F16] = 65504, [GIR_BF16] = 0x1.fep127, [GIR_F32] = FLT_MAX, [GIR_F64] = DBL_MAX};
  const struct {
    const char *name;
    double found, otherwise;
  } cases[] = {{"posinf", INFINITY, largest[a->type->dtype]},
               {"neginf", -INFINITY, -largest[a->type->dtype]},
               {"nan", NAN, 0}};
  gir_value x = gir_aten_operand(a, 0);
  for (size_t i = 0; i < GIR_COUNT_OF(cases); i++) {
    gir_value found = isnan(cases[i].found) ? gir_unary(a->b, &gir_op_is_nan, x)
                                            : gir_with_number(a->b, &gir_op_eq, x, cases[i].found);
    double replacement = gir_aten_real(a, cases[i].name, cases[i].otherwise);
    x = gir_where(a->b, found, gir_scalar_like(a->b, x, replacement), x);
  }
  return x;
}

const gir_aten_rule gir_aten_elementwise_rules[] = {
    {"add", add, &gir_op_add},
    {"sub subtract", add, &gir_op_sub},
    {"rsub", subtract_from},
    {"mul multiply", binary, &gir_op_mul},
    {"div divide true_divide", divide, &gir_op_div},
    {"pow", binary, &gir_op_pow},
    {"remainder", binary, &gir_op_mod},
    {"fmod", binary, &gir_op_rem},
    {"minimum clamp_max", binary, &gir_op_min},
    {"maximum clamp_min", binary, &gir_op_max},
    {"bitwise_and logical_and __and__ __iand__", binary, &gir_op_and},
    {"bitwise_or logical_or __or__ __ior__", binary, &gir_op_or},
    {"bitwise_xor logical_xor __xor__ __ixor__", binary, &gir_op_xor},
    {"bitwise_not logical_not", unary, &gir_op_not},
    {"addcmul", add_combined, &gir_op_mul},
    {"addcdiv", add_combined, &gir_op_div},
    {"lerp", interpolate},
    {"eq", compare, &gir_op_eq},
    {"ne not_equal", compare, &gir_op_ne},
    {"lt less", compare, &gir_op_lt},
    {"le less_equal", compare, &gir_op_le},
    {"gt greater", compare, &gir_op_gt},
    {"ge greater_equal", compare, &gir_op_ge},
    {"where", choose},
    {"masked_fill", masked_fill},
    {"isnan", test, &gir_op_is_nan},
    {"isinf", test, &gir_op_is_inf},
    {"neg negative", unary, &gir_op_neg},
    {"abs absolute", unary, &gir_op_abs},
    {"sign sgn", unary, &gir_op_sign},
    {"exp", unary, &gir_op_exp},
    {"log", unary, &gir_op_log},
    {"sqrt", unary, &gir_op_sqrt},
    {"rsqrt", unary, &gir_op_rsqrt},
    {"reciprocal", unary, &gir_op_reciprocal},
    {"erf", unary, &gir_op_erf},
    {"floor", unary, &gir_op_floor},
    {"ceil", unary, &gir_op_ceil},
    {"round", rounded, &gir_op_round},
    {"sin", unary, &gir_op_sin},
    {"cos", unary, &gir_op_cos},
    {"tan", unary, &gir_op_tan},
    {"asin", unary, &gir_op_asin},
    {"acos", unary, &gir_op_acos},
    {"atan", unary, &gir_op_atan},
    {"sinh", unary, &gir_op_sinh},
    {"cosh", unary, &gir_op_cosh},
    {"tanh", unary, &gir_op_tanh},
    {"asinh", unary, &gir_op_asinh},
    {"acosh", unary, &gir_op_acosh},
    {"atanh", unary, &gir_op_atanh},
    {"relu", unary, &gir_op_relu},
    {"sigmoid", unary, &gir_op_sigmoid},
    {"silu", unary, &gir_op_silu},
    {"hardswish", unary, &gir_op_hard_swish},
    {"clamp clip", clamp},
    {"floor_divide", floor_divide},
    {"bitwise_left_shift __lshift__ __ilshift__", binary, &gir_op_shift_left},
    {"bitwise_right_shift __rshift__ __irshift__", binary, &gir_op_shift_right},
    {"log1p", log_of_one_plus},
    {"expm1", less_one, &gir_op_exp},
    {"erfc", complement, &gir_op_erf},
    {"log2", binary_log, &gir_op_log},
    {"log10", decimal_log, &gir_op_log},
    {"exp2", power_of_two},
    {"trunc", whole_part},
    {"frac", fraction},
    {"atan2 arctan2", angle},
    {"logit", logit},
    {"nan_to_num", replace_non_finite},
    COMPOSITE("square", square),
    COMPOSITE("isfinite", is_finite),
    {0},
};
