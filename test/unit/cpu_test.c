/* The parts that the CPU's kernels are made of. */
#include "kernels/cpu/kernel.h"
#include "kernels/cpu/rows.h"
#include "kernels/cpu/simd.h"
#include "kernels/open.h"
#include "support/random.h"
#include "support/unit.h"

#include <float.h>

static void every_op_has_a_kernel(void) {
  for (size_t i = 0; i < gir_ops.count; i++) {
    const gir_op_def *def = gir_ops.defs[i];
    bool fits_a_body = gir_row_op_find(def) || def == &gir_op_cast || def == &gir_op_copy;
    if (def != gir_ops.opaque && !gir_cpu_find_kernel(def))
      ASSERT_TEXT(def->name, "an op with a kernel");
    if ((def->traits & GIR_ELEMENTWISE) && !fits_a_body)
      ASSERT_TEXT(def->name, "an op that a fused body can run");
  }
  CU_ASSERT(gir_ops.count > 0);
}

static double converted(gir_dtype to, gir_dtype from, double value) {
  int64_t in = 0, out = 0;
  gir_store_float(from, &in, 0, value);
  gir_cpu_convert((gir_run_of){&out, to, 1}, (gir_run_of){&in, from, 1}, 1);
  return gir_load_float(to, &out, 0);
}

static bool same(double a, double b) {
  return isnan(a) ? isnan(b) : gir_f64_bits(a) == gir_f64_bits(b);
}

/* The fast conversions against support/number.h's, at every value and on both sides of every tie.
 */
static void halves_round_to_the_nearest_even(void) {
  int wrong = 0;
  for (gir_dtype half = GIR_F16; half <= GIR_BF16; half++) {
    gir_precision precision = gir_dtype_precision(half);
    for (uint16_t bits[2] = {0, 1}; bits[1]; bits[0]++, bits[1]++) {
      double value = gir_load_float(half, bits, 0), next = gir_load_float(half, bits, 1);
      double tie =
          isinf(next)
              ? value + (value - gir_load_float(half, &(uint16_t){(uint16_t)(bits[0] - 1)}, 0)) / 2
              : (value + next) / 2;
      double trials[] = {value,
                         tie,
                         tie * (1 + 0x1p-22),
                         tie * (1 - 0x1p-22),
                         tie * (1 + 0x1p-50),
                         tie * (1 - 0x1p-50),
                         value * 4};
      wrong += !same(converted(GIR_F32, half, value), value) +
               !same(converted(GIR_F64, half, value), value);
      for (size_t i = 0; i < GIR_COUNT_OF(trials); i++) {
        wrong += !same(converted(half, GIR_F64, trials[i]), gir_round_to(precision, trials[i]));
        wrong +=
            !same(converted(half, GIR_F32, trials[i]), gir_round_to(precision, (float)trials[i]));
      }
    }
  }
  CU_ASSERT_EQUAL(wrong, 0);
}

static void *element_at(void *elements, gir_dtype dtype, size_t index) {
  return (char *)elements + index * (size_t)gir_dtype_size(dtype);
}

static void every_conversion_agrees_with_a_single_cast(void) {
  static const double values[] = {0,       -0.0,   0.5,      -1.5, 255.9, -129,     7e4, 0x1p31,
                                  -0x1p63, 0x1p63, 0x1.8p63, 1e30, -1e30, INFINITY, NAN};
  for (gir_dtype from = 0; from <= GIR_U2; from++) {
    for (gir_dtype to = 0; to <= GIR_U2; to++) {
      int64_t in[GIR_COUNT_OF(values)] = {0}, out[GIR_COUNT_OF(values)], expected = 0;
      for (size_t i = 0; i < GIR_COUNT_OF(values); i++)
        gir_store_float(from, element_at(in, from, i), 0, values[i]);
      gir_cpu_convert((gir_run_of){out, to, 1}, (gir_run_of){in, from, 1}, GIR_COUNT_OF(values));
      for (size_t i = 0; i < GIR_COUNT_OF(values); i++) {
        const void *source = element_at(in, from, i), *result = element_at(out, to, i);
        if (gir_dtype_is_float(from) || gir_dtype_is_float(to))
          gir_store_float(to, &expected, 0, gir_load_float(from, source, 0));
        else
          gir_store_integer(to, &expected, 0, gir_load_integer(from, source, 0));
        CU_ASSERT(same(gir_load_float(to, result, 0), gir_load_float(to, &expected, 0)));
        CU_ASSERT_EQUAL(gir_load_integer(to, result, 0), gir_load_integer(to, &expected, 0));
      }
    }
  }
}

static double sigmoid(double x) { return 1 / (1 + exp(-x)); }
static double softplus(double x) { return fmax(x, 0) + log1p(exp(-fabs(x))); }
static double gelu(double x) { return x * erfc(-x * M_SQRT1_2) / 2; }

/* The worst error of an op in units in the last place, over floats of every size from `lowest` up.
 */
static double worst_error(const gir_op_def *def, double (*exact)(double), float lowest) {
  double worst = 0;
  gir_block x, y;
  for (uint32_t block = 0; block < 256; block++) {
    for (uint32_t i = 0; i < GIR_BLOCK; i++)
      x.f32[i] = fmaxf(lowest, gir_f32_from_bits((block * GIR_BLOCK + i) * 16381));
    gir_row_op_find(def)->f32(&y, (const void *[]){&x}, GIR_BLOCK, &(gir_row_settings){0});
    for (size_t i = 0; i < GIR_BLOCK; i++) {
      double expected = exact(x.f32[i]);
      float size = fabsf((float)expected);
      double error = fabs(y.f32[i] - expected) / (nextafterf(size, INFINITY) - size);
      if (!same(y.f32[i], (float)expected) && !(error <= worst))
        worst = isnan(error) ? (double)INFINITY : error;
    }
  }
  return worst;
}

static void functions_are_accurate_in_f32(void) {
  CU_ASSERT(worst_error(&gir_op_exp, exp, -INFINITY) < 1.5);
  CU_ASSERT(worst_error(&gir_op_log, log, -INFINITY) < 1.5);
  CU_ASSERT(worst_error(&gir_op_softplus, softplus, -INFINITY) < 4);
  CU_ASSERT(worst_error(&gir_op_erf, erf, -INFINITY) < 2);
  CU_ASSERT(worst_error(&gir_op_tanh, tanh, -INFINITY) < 2);
  CU_ASSERT(worst_error(&gir_op_sigmoid, sigmoid, -87) < 3);
  CU_ASSERT(worst_error(&gir_op_gelu, gelu, -1) < 8);
  CU_ASSERT(worst_error(&gir_op_gelu, gelu, -12) < 256);
}

static void exp_is_accurate_in_f64(void) {
  int wrong = 0;
  for (uint64_t i = 0; i < 100000; i++) {
    double x = 1500.0 * gir_random_unit(1, i) - 760 + gir_random_unit(2, i), expected = exp(x);
    double actual = gir_exp_f64(x);
    wrong += actual != expected &&
             !(fabs(actual - expected) <= 2 * DBL_EPSILON * expected + DBL_TRUE_MIN);
  }
  CU_ASSERT_EQUAL(wrong, 0);
}

enum { ITEMS = 37 };

/* Fails on the last item. */
static bool count_visits(const void *state, gir_scratch *scratch, int64_t first, int64_t end) {
  int *visits = *(int *const *)state;
  for (int64_t i = first; i < end; i++)
    visits[i]++;
  return GIR_SCRATCH(scratch, char, end < ITEMS ? 1 : -1) != NULL;
}

static void a_pool_does_each_item_once(void) {
  for (size_t threads = 1; threads <= 5; threads += 2) {
    gir_pool *pool = gir_pool_new(threads);
    int visits[ITEMS] = {0}, *state = visits;
    for (int64_t count = 0; count <= ITEMS; count++)
      CU_ASSERT_EQUAL(gir_pool_run(pool, count_visits, &state, count, 1e6), count < ITEMS);
    for (int i = 0; i < ITEMS; i++)
      CU_ASSERT_EQUAL(visits[i], ITEMS - i);
    gir_pool_free(pool);
  }
}

static void the_cpu_describes_itself(void) {
  gir_device *device;
  gir_device_info info;
  CU_ASSERT_FATAL(gir_device_open(&device, "cpu", 3, NULL) == GIR_OK);
  CU_ASSERT(device->class->describe(&info, device, NULL) == GIR_OK);
  ASSERT_CONTAINS(info.name, ", 3 threads");
  ASSERT_CONTAINS(info.libraries, gir_cpu_gemm_instructions());
  CU_ASSERT(info.free_bytes > 0 && info.free_bytes <= info.memory_bytes && info.cache_bytes > 0);
  gir_device_close(device);
}

CU_TestInfo unit_tests[] = {
    UNIT_TEST(every_op_has_a_kernel),
    UNIT_TEST(halves_round_to_the_nearest_even),
    UNIT_TEST(every_conversion_agrees_with_a_single_cast),
    UNIT_TEST(functions_are_accurate_in_f32),
    UNIT_TEST(exp_is_accurate_in_f64),
    UNIT_TEST(a_pool_does_each_item_once),
    UNIT_TEST(the_cpu_describes_itself),
    CU_TEST_INFO_NULL,
};
