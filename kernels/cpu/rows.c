#include "kernels/cpu/rows.h"

#include "kernels/cpu/convert.h"
#include "kernels/cpu/simd.h"
#include "ops/ops.h"

#include <tgmath.h>

/* Defines a row function from a formula in the elements x and y, of type T, and the settings a and
 * b. For one operand, y is x. */
#define ROW(name, Out, In, arity, field, formula)                                                  \
  static void name(void *out, const void *const *operands, int64_t count,                          \
                   const gir_row_settings *settings) {                                             \
    typedef In T;                                                                                  \
    Out *results = out;                                                                            \
    const T *xs = operands[0], *ys = operands[(arity)-1];                                          \
    const T a = (T)settings->field[0], b = (T)settings->field[1];                                  \
    GIR_SIMD for (int64_t i = 0; i < count; i++) {                                                 \
      const T x = xs[i], y = ys[i];                                                                \
      (void)a, (void)b, (void)y;                                                                   \
      results[i] = (Out)(formula);                                                                 \
    }                                                                                              \
  }

#define F32(name, arity, formula) GIR_CLONED ROW(name##_f32, float, float, arity, reals, formula)
#define F64(name, arity, formula) GIR_CLONED ROW(name##_f64, double, double, arity, reals, formula)
#define FLOATS(name, arity, formula) F32(name, arity, formula) F64(name, arity, formula)
/* A call into libm for each element, which no clone would speed up. */
#define LIBM_F64(name, arity, formula) ROW(name##_f64, double, double, arity, reals, formula)
#define LIBM(name, arity, formula)                                                                 \
  ROW(name##_f32, float, float, arity, reals, formula) LIBM_F64(name, arity, formula)
#define SIGNED(name, arity, formula) ROW(name##_i64, int64_t, int64_t, arity, integers, formula)
#define UNSIGNED(name, arity, formula) ROW(name##_u64, uint64_t, uint64_t, arity, integers, formula)
/* Unsigned arithmetic wraps, and gives the same bits whatever the sign. */
#define WRAPPING(name, arity, formula)                                                             \
  GIR_CLONED ROW(name##_i64, uint64_t, uint64_t, arity, integers, formula)
#define BOOLEAN(name, arity, formula) ROW(name##_bool, uint8_t, uint8_t, arity, integers, formula)
#define FLOAT_TEST(name, arity, formula)                                                           \
  GIR_CLONED ROW(name##_f32, uint8_t, float, arity, reals, formula)                                \
      ROW(name##_f64, uint8_t, double, arity, reals, formula)
#define COMPARISON(name, formula)                                                                  \
  FLOAT_TEST(name, 2, formula)                                                                     \
  ROW(name##_i64, uint8_t, int64_t, 2, integers, formula)                                          \
  ROW(name##_u64, uint8_t, uint64_t, 2, integers, formula)

#define EXP(x) _Generic(x, float : gir_exp_f32, double : gir_exp_f64)(x)
#define SIGMOID(x) (1 / (1 + EXP(-(x))))
#define CLAMP(x, low, high)                                                                        \
  ((x) <= (low) ? ((low) > (high) ? (high) : (low)) : (x) > (high) ? (high) : (x))
#define IS_NEGATIVE(x) (copysign((T)1, x) < 0)
/* The argument of the sigmoid in gelu's approximation: (1 + tanh(z)) / 2 is sigmoid(2z). */
#define GELU_ARGUMENT(x) ((T)(M_2_SQRTPI * M_SQRT2) * (x) * (1 + (T)0.044715 * (x) * (x)))

/* The probability that a normal variable is below x. */
GIR_INLINE float normal_below_f32(float x) {
  float tail = 0.5F * gir_erfc_f32(fabsf(x) * (float)M_SQRT1_2);
  return x < 0 ? tail : 1 - tail;
}
static double normal_below_f64(double x) { return 0.5 * erfc(-x * M_SQRT1_2); }

/* The quotient makes up for what rounding the sum lost. */
GIR_INLINE float log_of_one_plus(float x) {
  float sum = 1 + x;
  return sum == 1 ? x : gir_log_f32(sum) * (x / (sum - 1));
}

/* For x < 0, where this does not cancel. */
GIR_INLINE float exp_less_one(float x) {
  float t = gir_tanh_f32(x / 2);
  return 2 * t / (1 - t);
}

static double floored_remainder(double x, double y) {
  double rest = fmod(x, y);
  if (rest == 0)
    return copysign(0.0, y);
  return (rest < 0) == (y < 0) ? rest : rest + y;
}

/* Division by zero gives 0, as in NumPy, and the one quotient that overflows wraps. */
static int64_t divide(int64_t x, int64_t y) {
  return y == 0 ? 0 : y == -1 ? (int64_t)(0 - (uint64_t)x) : x / y;
}
static int64_t truncated_rest(int64_t x, int64_t y) { return y == 0 || y == -1 ? 0 : x % y; }
static int64_t floored_rest(int64_t x, int64_t y) {
  int64_t rest = truncated_rest(x, y);
  return rest != 0 && (rest < 0) != (y < 0) ? rest + y : rest;
}

static uint64_t power(uint64_t base, uint64_t exponent) {
  uint64_t product = 1;
  for (; exponent; exponent /= 2, base *= base)
    product *= exponent % 2 ? base : 1;
  return product;
}
/* A negative power is a fraction, which truncates to 0 unless the base is 1 or -1. */
static int64_t signed_power(int64_t base, int64_t exponent) {
  if (exponent < 0 && base != 1 && base != -1)
    return 0;
  return (int64_t)power((uint64_t)base, (uint64_t)exponent);
}

FLOATS(neg, 1, -x)
WRAPPING(neg, 1, 0 - x)
FLOATS(abs, 1, fabs(x))
SIGNED(abs, 1, x < 0 ? 0 - (uint64_t)x : (uint64_t)x)
UNSIGNED(same, 1, x)
FLOATS(sign, 1, x > 0 ? 1 : x < 0 ? -1 : x == 0 ? 0 : x)
SIGNED(sign, 1, (x > 0) - (x < 0))
UNSIGNED(sign, 1, x > 0)
FLOATS(relu, 1, x <= 0 ? 0 : x)
SIGNED(relu, 1, x < 0 ? 0 : x)
FLOATS(clamp, 1, CLAMP(x, a, b))
SIGNED(clamp, 1, CLAMP(x, a, b))
UNSIGNED(clamp, 1, CLAMP(x, a, b))

FLOATS(exp, 1, EXP(x))
FLOATS(sqrt, 1, sqrt(x))
FLOATS(rsqrt, 1, 1 / sqrt(x))
FLOATS(reciprocal, 1, 1 / x)
FLOATS(floor, 1, floor(x))
FLOATS(ceil, 1, ceil(x))
FLOATS(round, 1, rint(x))
F32(erf, 1, gir_erf_f32(x))
LIBM_F64(erf, 1, erf(x))
F32(tanh, 1, gir_tanh_f32(x))
LIBM_F64(tanh, 1, tanh(x))
F32(log, 1, gir_log_f32(x))
LIBM_F64(log, 1, log(x))
LIBM(sin, 1, sin(x))
LIBM(cos, 1, cos(x))
LIBM(tan, 1, tan(x))
LIBM(asin, 1, asin(x))
LIBM(acos, 1, acos(x))
LIBM(atan, 1, atan(x))
LIBM(sinh, 1, sinh(x))
LIBM(cosh, 1, cosh(x))
LIBM(asinh, 1, asinh(x))
LIBM(acosh, 1, acosh(x))
LIBM(atanh, 1, atanh(x))

FLOATS(sigmoid, 1, SIGMOID(x))
FLOATS(silu, 1, SIGMOID(x) * x)
F32(exact_gelu, 1, normal_below_f32(x) * x)
F32(approximate_gelu, 1, SIGMOID(GELU_ARGUMENT(x)) * x)
/* A choice inside a vector loop would compute both. */
static void gelu_f32(void *out, const void *const *operands, int64_t count,
                     const gir_row_settings *settings) {
  (settings->reals[0] == 0 ? exact_gelu_f32 : approximate_gelu_f32)(out, operands, count, settings);
}
LIBM_F64(gelu, 1, a == 0 ? x * normal_below_f64(x) : x * SIGMOID(GELU_ARGUMENT(x)))
F32(softplus, 1, (x > 0 ? x : 0) + log_of_one_plus(gir_exp_f32(-fabs(x))))
LIBM_F64(softplus, 1, (x > 0 ? x : 0) + log1p(exp(-fabs(x))))
F32(elu, 1, x < 0 ? a * exp_less_one(x) : x)
LIBM_F64(elu, 1, x < 0 ? a * expm1(x) : x)
FLOATS(leaky_relu, 1, x < 0 ? a * x : x)
FLOATS(hard_sigmoid, 1, CLAMP(a *x + b, 0, 1))
FLOATS(hard_swish, 1, CLAMP(x / 6 + (T)0.5, 0, 1) * x)
FLOAT_TEST(is_nan, 1, isnan(x) != 0)
FLOAT_TEST(is_inf, 1, fabs(x) == (T)INFINITY)

FLOATS(add, 2, x + y)
WRAPPING(add, 2, x + y)
FLOATS(sub, 2, x - y)
WRAPPING(sub, 2, x - y)
FLOATS(mul, 2, (x) * (y))
WRAPPING(mul, 2, (x) * (y))
FLOATS(div, 2, x / y)
SIGNED(div, 2, divide(x, y))
UNSIGNED(div, 2, y ? x / y : 0)
LIBM(mod, 2, floored_remainder(x, y))
SIGNED(mod, 2, floored_rest(x, y))
LIBM(rem, 2, fmod(x, y))
SIGNED(rem, 2, truncated_rest(x, y))
UNSIGNED(rem, 2, y ? x % y : 0)
LIBM(any_pow, 2, pow(x, y))
F32(square_or_cube, 2, (double)x *(double)x *(y == 3 ? (double)x : 1))
SIGNED(pow, 2, signed_power(x, y))
UNSIGNED(pow, 2, power(x, y))
/* -0.0 counts as less than 0.0, so that the operands may be swapped. */
FLOATS(min, 2, ((x < y) | (isnan(x) != 0) | ((x == y) & IS_NEGATIVE(x))) ? x : y)
SIGNED(min, 2, x < y ? x : y)
UNSIGNED(min, 2, x < y ? x : y)
FLOATS(max, 2, ((x > y) | (isnan(x) != 0) | ((x == y) & IS_NEGATIVE(y))) ? x : y)
SIGNED(max, 2, x > y ? x : y)
UNSIGNED(max, 2, x > y ? x : y)

WRAPPING(not, 1, ~x)
BOOLEAN(not, 1, !x)
WRAPPING(and, 2, (x) & (y))
BOOLEAN(and, 2, (x != 0) & (y != 0))
WRAPPING(or, 2, x | y)
BOOLEAN(or, 2, (x | y) != 0)
WRAPPING(xor, 2, x ^ y)
BOOLEAN(xor, 2, !x != !y)
/* A negative shift, or one past the width, shifts every bit out. */
WRAPPING(shift_left, 2, y < 64 ? x << y : 0)
SIGNED(shift_right, 2, x >> ((uint64_t)y < 64 ? y : 63))
UNSIGNED(shift_right, 2, y < 64 ? x >> y : 0)

COMPARISON(eq, x == y)
COMPARISON(ne, x != y)
COMPARISON(lt, x < y)
COMPARISON(le, x <= y)
COMPARISON(gt, x > y)
COMPARISON(ge, x >= y)

#define WHERE(name, T)                                                                             \
  GIR_CLONED static void name(void *out, const void *const *operands, int64_t count,               \
                              const gir_row_settings *settings) {                                  \
    T *results = out;                                                                              \
    const uint8_t *conditions = operands[0];                                                       \
    const T *xs = operands[1], *ys = operands[2];                                                  \
    (void)settings;                                                                                \
    GIR_SIMD for (int64_t i = 0; i < count; i++) {                                                 \
      T x = xs[i], y = ys[i];                                                                      \
      results[i] = conditions[i] ? x : y;                                                          \
    }                                                                                              \
  }
WHERE(where_f32, float)
WHERE(where_f64, double)
WHERE(where_i64, int64_t)

/* Nearly every power in a model is a square or a cube, and libm is twenty times slower. */
GIR_CLONED static void pow_f32(void *out, const void *const *operands, int64_t count,
                               const gir_row_settings *settings) {
  const float *exponents = operands[1];
  int others = 0;
  for (int64_t i = 0; i < count; i++)
    others |= (exponents[i] != 2) & (exponents[i] != 3);
  (others ? any_pow_f32 : square_or_cube_f32)(out, operands, count, settings);
}

#define ON_FLOATS(name) &gir_op_##name, name##_f32, name##_f64
#define ON_NUMBERS(name) ON_FLOATS(name), name##_i64
#define ON_BITS(name) &gir_op_##name, .i64 = name##_i64

static const gir_row_op row_ops[] = {
    {ON_NUMBERS(add)},
    {ON_NUMBERS(sub)},
    {ON_NUMBERS(mul)},
    {ON_NUMBERS(div), div_u64},
    {ON_NUMBERS(mod), rem_u64},
    {ON_NUMBERS(rem), rem_u64},
    {&gir_op_pow, pow_f32, any_pow_f64, pow_i64, pow_u64},
    {ON_NUMBERS(min), min_u64},
    {ON_NUMBERS(max), max_u64},
    {ON_NUMBERS(where), .takes_condition = true},
    {ON_NUMBERS(neg)},
    {ON_NUMBERS(abs), same_u64},
    {ON_NUMBERS(sign), sign_u64},
    {ON_NUMBERS(relu), same_u64},
    {ON_NUMBERS(clamp), clamp_u64, .settings = {"min", "max"}},
    {ON_FLOATS(exp)},
    {ON_FLOATS(log)},
    {ON_FLOATS(sqrt)},
    {ON_FLOATS(rsqrt)},
    {ON_FLOATS(reciprocal)},
    {ON_FLOATS(erf)},
    {ON_FLOATS(floor)},
    {ON_FLOATS(ceil)},
    {ON_FLOATS(round)},
    {ON_FLOATS(sin)},
    {ON_FLOATS(cos)},
    {ON_FLOATS(tan)},
    {ON_FLOATS(asin)},
    {ON_FLOATS(acos)},
    {ON_FLOATS(atan)},
    {ON_FLOATS(sinh)},
    {ON_FLOATS(cosh)},
    {ON_FLOATS(tanh)},
    {ON_FLOATS(asinh)},
    {ON_FLOATS(acosh)},
    {ON_FLOATS(atanh)},
    {ON_FLOATS(sigmoid)},
    {ON_FLOATS(silu)},
    {ON_FLOATS(softplus)},
    {ON_FLOATS(hard_swish)},
    {ON_FLOATS(gelu), .settings = {"approximate"}},
    {ON_FLOATS(leaky_relu), .settings = {"alpha"}},
    {ON_FLOATS(elu), .settings = {"alpha"}},
    {ON_FLOATS(hard_sigmoid), .settings = {"alpha", "beta"}},
    {ON_FLOATS(is_nan), .gives_bool = true},
    {ON_FLOATS(is_inf), .gives_bool = true},
    {ON_BITS(not ), .boolean = not_bool},
    {ON_BITS(and), .boolean = and_bool},
    {ON_BITS(or), .boolean = or_bool},
    {ON_BITS(xor), .boolean = xor_bool},
    {ON_BITS(shift_left)},
    {ON_BITS(shift_right), shift_right_u64},
    {ON_NUMBERS(eq), eq_u64, .gives_bool = true},
    {ON_NUMBERS(ne), ne_u64, .gives_bool = true},
    {ON_NUMBERS(lt), lt_u64, .gives_bool = true},
    {ON_NUMBERS(le), le_u64, .gives_bool = true},
    {ON_NUMBERS(gt), gt_u64, .gives_bool = true},
    {ON_NUMBERS(ge), ge_u64, .gives_bool = true},
};

const gir_row_op *gir_row_op_find(const gir_op_def *def) {
  for (size_t i = 0; i < GIR_COUNT_OF(row_ops); i++)
    if (row_ops[i].def == def)
      return &row_ops[i];
  return NULL;
}

gir_row_function *gir_row_function_for(gir_dtype *lane, const gir_row_op *op, gir_dtype dtype) {
  *lane = dtype == GIR_BOOL && op->boolean ? GIR_BOOL : gir_cpu_lane(dtype);
  switch (*lane) {
  case GIR_F32:
    return op->f32;
  case GIR_F64:
    return op->f64;
  case GIR_BOOL:
    return op->boolean;
  default:
    return *lane == GIR_U64 && op->u64 ? op->u64 : op->i64;
  }
}
