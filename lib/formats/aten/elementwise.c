#include "formats/aten/rules.h"
#include "ops/formula.h"

#include <math.h>

static gir_value number(gir_aten *a, double value) {
  return gir_scalar(a->b, a->type->dtype, value);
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

static gir_value binary(gir_aten *a) {
  gir_value x = gir_aten_operand(a, 0);
  return gir_binary(a->b, a->rule->def, x, gir_aten_operand(a, 1));
}

static gir_value scaled(gir_aten *a, gir_value x, const char *factor) {
  gir_aten_argument argument = gir_aten_named(a, factor);
  if (argument.kind != GIR_ATEN_TENSOR && gir_aten_real(a, factor, 1) == 1)
    return x;
  return gir_mul(a->b, x, gir_aten_cast(a, argument, a->type->dtype));
}

static gir_value add(gir_aten *a) {
  gir_value x = gir_aten_operand(a, 0);
  return gir_binary(a->b, a->rule->def, x, scaled(a, gir_aten_operand(a, 1), "alpha"));
}

static gir_value subtract_from(gir_aten *a) {
  gir_value x = scaled(a, gir_aten_operand(a, 0), "alpha");
  return gir_sub(a->b, gir_aten_operand(a, 1), x);
}

static gir_value divide(gir_aten *a) {
  bool floors = gir_aten_string_is(a, "rounding_mode", "floor");
  bool truncates = gir_aten_string_is(a, "rounding_mode", "trunc");
  bool is_float = gir_dtype_is_float(a->type->dtype);
  if (is_float ? truncates : floors)
    return gir_aten_refuse(a);
  return floors ? gir_unary(a->b, &gir_op_floor, binary(a)) : binary(a);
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

static gir_value unary_with(gir_aten *a, gir_attrs attrs) {
  return gir_emit(a->b, a->rule->def, GIR_VALUES(gir_aten_operand(a, 0)), attrs);
}

static gir_value clamp(gir_aten *a) {
  return unary_with(a, GIR_ATTRS(gir_attr_float("min", gir_aten_real(a, "min min_val", -INFINITY)),
                                 gir_attr_float("max", gir_aten_real(a, "max max_val", INFINITY))));
}

static gir_value gelu(gir_aten *a) {
  bool is_tanh = gir_aten_string_is(a, "approximate", "tanh");
  return unary_with(a, GIR_ATTRS(gir_attr_word("approximate", is_tanh ? "tanh" : "none")));
}

static gir_value leaky_relu(gir_aten *a) {
  return unary_with(a,
                    GIR_ATTRS(gir_attr_float("alpha", gir_aten_real(a, "negative_slope", 0.01))));
}

static gir_value hard_sigmoid(gir_aten *a) {
  return unary_with(a, GIR_ATTRS(gir_attr_float("alpha", 1.0 / 6)));
}

/* PyTorch runs each of the backward ops below as one kernel, so each is one fused op of the
 * gradient and the saved tensor. */
typedef gir_value backward_formula(gir_builder *b, gir_aten *a, gir_value dy, gir_value x);

static gir_value fuse(gir_aten *a, backward_formula *formula) {
  gir_value dy = gir_aten_operand(a, 0), x = gir_aten_operand(a, 1);
  gir_builder body;
  gir_builder_init_body(&body, a->b);
  const gir_type *scalar = gir_build_type(&body, a->type->dtype, (gir_dims){0});
  gir_value first = gir_build_input(&body, NULL, scalar, GIR_ROLE_INPUT, NULL);
  gir_value second = gir_build_input(&body, NULL, scalar, GIR_ROLE_INPUT, NULL);
  gir_build_output(&body, NULL, formula(&body, a, first, second), GIR_NO_VALUE);
  return gir_build(a->b, &(gir_op_spec){.def = &gir_op_fused_elementwise,
                                        .operands = GIR_VALUES(dy, x),
                                        .body = gir_builder_finish_body(&body, a->b)});
}

static gir_value threshold_formula(gir_builder *b, gir_aten *a, gir_value dy, gir_value x) {
  gir_value passes =
      gir_binary(b, &gir_op_gt, x, gir_scalar_like(b, x, gir_aten_real(a, "threshold", 0)));
  double slope = gir_aten_real(a, "negative_slope", 0);
  return gir_where(b, passes, dy, slope == 0 ? gir_scalar_like(b, dy, 0) : gir_times(b, dy, slope));
}

/* `inside` where x lies between the bounds, and else 0. */
static gir_value between(gir_builder *b, gir_value x, double low, double high, gir_value inside) {
  gir_value above = gir_binary(b, &gir_op_gt, x, gir_scalar_like(b, x, low));
  gir_value below = gir_binary(b, &gir_op_lt, x, gir_scalar_like(b, x, high));
  gir_value passes = gir_binary(b, &gir_op_and, above, below);
  return gir_where(b, passes, inside, gir_scalar_like(b, inside, 0));
}

static gir_value hardtanh_formula(gir_builder *b, gir_aten *a, gir_value dy, gir_value x) {
  return between(b, x, gir_aten_real(a, "min_val", -1), gir_aten_real(a, "max_val", 1), dy);
}

static gir_value hardsigmoid_formula(gir_builder *b, gir_aten *a, gir_value dy, gir_value x) {
  (void)a;
  return between(b, x, -3, 3, gir_times(b, dy, 1.0 / 6));
}

static gir_value hardswish_formula(gir_builder *b, gir_aten *a, gir_value dy, gir_value x) {
  (void)a;
  gir_value curved =
      between(b, x, -3, 3, gir_mul(b, dy, gir_plus(b, gir_times(b, x, 1.0 / 3), 0.5)));
  return gir_where(b, gir_binary(b, &gir_op_ge, x, gir_scalar_like(b, x, 3)), dy, curved);
}

static gir_value sigmoid_formula(gir_builder *b, gir_aten *a, gir_value dy, gir_value y) {
  (void)a;
  return gir_mul(b, dy, gir_mul(b, y, gir_one_minus(b, y)));
}

static gir_value tanh_formula(gir_builder *b, gir_aten *a, gir_value dy, gir_value y) {
  (void)a;
  return gir_mul(b, dy, gir_one_minus(b, gir_mul(b, y, y)));
}

static gir_value silu_formula(gir_builder *b, gir_aten *a, gir_value dy, gir_value x) {
  (void)a;
  gir_value s = gir_unary(b, &gir_op_sigmoid, x);
  return gir_mul(b, dy, gir_mul(b, s, gir_plus(b, gir_mul(b, x, gir_one_minus(b, s)), 1)));
}

/* gelu(x) is x F(x), so its slope is F(x) + x F'(x). */
static gir_value gelu_formula(gir_builder *b, gir_aten *a, gir_value dy, gir_value x) {
  const double cubic = 0.044715, root = M_2_SQRTPI * M_SQRT1_2; /* sqrt(2 / pi) */
  gir_value square = gir_mul(b, x, x), odd, density;
  if (gir_aten_string_is(a, "approximate", "tanh")) {
    odd = gir_unary(b, &gir_op_tanh,
                    gir_mul(b, x, gir_plus(b, gir_times(b, square, root * cubic), root)));
    gir_value inner = gir_plus(b, gir_times(b, square, 1.5 * root * cubic), root / 2);
    density = gir_mul(b, inner, gir_one_minus(b, gir_mul(b, odd, odd)));
  } else {
    odd = gir_unary(b, &gir_op_erf, gir_times(b, x, M_SQRT1_2));
    density = gir_times(b, gir_unary(b, &gir_op_exp, gir_times(b, square, -0.5)), root / 2);
  }
  gir_value distribution = gir_plus(b, gir_times(b, odd, 0.5), 0.5);
  return gir_mul(b, dy, gir_add(b, distribution, gir_mul(b, x, density)));
}

static gir_value threshold_backward(gir_aten *a) { return fuse(a, threshold_formula); }
static gir_value hardtanh_backward(gir_aten *a) { return fuse(a, hardtanh_formula); }
static gir_value hardsigmoid_backward(gir_aten *a) { return fuse(a, hardsigmoid_formula); }
static gir_value hardswish_backward(gir_aten *a) { return fuse(a, hardswish_formula); }
static gir_value sigmoid_backward(gir_aten *a) { return fuse(a, sigmoid_formula); }
static gir_value tanh_backward(gir_aten *a) { return fuse(a, tanh_formula); }
static gir_value silu_backward(gir_aten *a) { return fuse(a, silu_formula); }
static gir_value gelu_backward(gir_aten *a) { return fuse(a, gelu_formula); }

/* Each dropout gets a seed of its own, so that no pass takes two for one. */
static gir_value emit_dropout(gir_aten *a, gir_value x, double p) {
  return gir_emit(a->b, &gir_op_dropout, GIR_VALUES(x),
                  GIR_ATTRS(gir_attr_float("p", p),
                            gir_attr_dim("seed", (gir_dim)a->b->graph->ops.count),
                            gir_attr_bool("training", gir_aten_integer(a, "train", 1)),
                            gir_attr_bool("mask", true)));
}

static gir_value dropout(gir_aten *a) {
  gir_value y = emit_dropout(a, gir_aten_operand(a, 0), gir_aten_real(a, "p", 0.5));
  gir_aten_set_result(a, 1, gir_later_result(y, 1));
  return y;
}

static gir_value dropout_backward(gir_aten *a) {
  gir_value kept = scaled(a, gir_aten_operand(a, 0), "scale");
  return gir_where(a->b, gir_aten_tensor(a, gir_aten_at(a, 1)), kept, number(a, 0));
}

/* The CPU's dropout draws its mask with this. */
static gir_value bernoulli(gir_aten *a) {
  gir_aten_argument p = gir_aten_named(a, "p");
  if (p.kind != GIR_ATEN_REAL)
    return gir_aten_refuse(a);
  gir_value ones = gir_expand(a->b, number(a, 1), gir_type_dims(a->type));
  return gir_later_result(emit_dropout(a, ones, 1 - p.real), 1);
}

const gir_aten_rule gir_aten_elementwise_rules[] = {
    {"add", add, &gir_op_add},
    {"sub", add, &gir_op_sub},
    {"rsub", subtract_from},
    {"mul", binary, &gir_op_mul},
    {"div true_divide", divide, &gir_op_div},
    {"pow", binary, &gir_op_pow},
    {"remainder", binary, &gir_op_mod},
    {"fmod", binary, &gir_op_rem},
    {"minimum clamp_max", binary, &gir_op_min},
    {"maximum clamp_min", binary, &gir_op_max},
    {"bitwise_and logical_and", binary, &gir_op_and},
    {"bitwise_or logical_or", binary, &gir_op_or},
    {"bitwise_xor logical_xor", binary, &gir_op_xor},
    {"bitwise_not logical_not", unary, &gir_op_not},
    {"addcmul", add_combined, &gir_op_mul},
    {"addcdiv", add_combined, &gir_op_div},
    {"lerp", interpolate},
    {"eq", compare, &gir_op_eq},
    {"ne", compare, &gir_op_ne},
    {"lt", compare, &gir_op_lt},
    {"le", compare, &gir_op_le},
    {"gt", compare, &gir_op_gt},
    {"ge", compare, &gir_op_ge},
    {"where", choose},
    {"masked_fill", masked_fill},
    {"isnan", test, &gir_op_is_nan},
    {"isinf", test, &gir_op_is_inf},
    {"neg", unary, &gir_op_neg},
    {"abs", unary, &gir_op_abs},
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
    {"tanh", unary, &gir_op_tanh},
    {"relu", unary, &gir_op_relu},
    {"sigmoid", unary, &gir_op_sigmoid},
    {"silu", unary, &gir_op_silu},
    {"hardswish", unary, &gir_op_hard_swish},
    {"hardsigmoid", hard_sigmoid, &gir_op_hard_sigmoid},
    {"clamp hardtanh", clamp, &gir_op_clamp},
    {"gelu", gelu, &gir_op_gelu},
    {"leaky_relu", leaky_relu, &gir_op_leaky_relu},
    {"threshold_backward leaky_relu_backward", threshold_backward},
    {"hardtanh_backward", hardtanh_backward},
    {"hardsigmoid_backward", hardsigmoid_backward},
    {"hardswish_backward", hardswish_backward},
    {"sigmoid_backward", sigmoid_backward},
    {"tanh_backward", tanh_backward},
    {"silu_backward", silu_backward},
    {"gelu_backward", gelu_backward},
    {"native_dropout", dropout},
    {"native_dropout_backward", dropout_backward},
    {"bernoulli", bernoulli},
    {0},
};
