/* Loops that the compiler vectorises, and elementary functions without branches or calls to use in
 * them. The functions are within three units in the last place, except where noted. */
#ifndef GIR_KERNELS_CPU_SIMD_H
#define GIR_KERNELS_CPU_SIMD_H

#include "support/base.h"

#include <math.h>

/* Compiles a static function for AVX-512, AVX2 and any x86-64. GCC would export any other. */
#if defined(__x86_64__) && defined(__GLIBC__) && __GNUC__ >= 12 &&                                 \
    !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
#define GIR_CLONED __attribute__((target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")))
#else
#define GIR_CLONED
#endif

/* For what a cloned function calls, so that each clone has a copy in its own instructions. */
#define GIR_INLINE static inline __attribute__((always_inline))
/* No step of the next loop reads what an earlier one wrote. */
#define GIR_SIMD _Pragma("omp simd")
/* A loop that is unrolled whole, so that the arrays that it indexes can live in registers. */
#define GIR_UNROLLED(i, count) _Pragma("GCC unroll 16") for (int64_t i = 0; i < (count); i++)

/* A vector at any float's address. */
enum { GIR_LANES = 8 };
typedef float gir_lanes
    __attribute__((vector_size(GIR_LANES * sizeof(float)), aligned(sizeof(float)), may_alias));

/* The listed elements of two vectors, which are numbered as one. */
#ifdef __clang__
#define GIR_SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define GIR_PLACE_OF(a) __typeof__(_Generic((a)[0], float : (int32_t)0, double : (int64_t)0))
#define GIR_SHUFFLE(a, b, ...)                                                                     \
  __builtin_shuffle(a, b, (GIR_PLACE_OF(a) __attribute__((vector_size(sizeof(a))))){__VA_ARGS__})
#endif

#define GIR_BIT_CAST(name, To, From)                                                               \
  GIR_INLINE To name(From value) {                                                                 \
    union {                                                                                        \
      From from;                                                                                   \
      To to;                                                                                       \
    } both = {value};                                                                              \
    return both.to;                                                                                \
  }
GIR_BIT_CAST(gir_f32_bits, uint32_t, float)
GIR_BIT_CAST(gir_f32_from_bits, float, uint32_t)
GIR_BIT_CAST(gir_f64_bits, uint64_t, double)
GIR_BIT_CAST(gir_f64_from_bits, double, uint64_t)

/* exp(x) = 2^n exp(r), with |r| <= ln(2)/2 and Taylor's series for exp(r). Adding `shifter` rounds
 * n into the low bits. 2^n is applied in two halves, so that subnormals and overflow come out. */
GIR_INLINE float gir_exp_f32(float x) {
  const float shifter = 0x1.8p23F;
  bool vanishes = x < -104.0F; /* Computing an underflow is slow, and masks make it common. */
  x = vanishes ? 0.0F : x;
  x = x > 89.0F ? 89.0F : x;
  float shifted = x * (float)M_LOG2E + shifter, n = shifted - shifter;
  float r = x - n * 0.693359375F + n * 2.12194440e-4F;
  float p = (1.0F / 5040 * r + 1.0F / 720) * r + 1.0F / 120;
  p = ((((p * r + 1.0F / 24) * r + 1.0F / 6) * r + 0.5F) * r + 1.0F) * r + 1.0F;
  uint32_t both = gir_f32_bits(shifted) - gir_f32_bits(shifter) + 2 * 127, half = both / 2;
  p = p * gir_f32_from_bits(half << 23) * gir_f32_from_bits((both - half) << 23);
  return vanishes ? 0.0F : p;
}

GIR_INLINE double gir_exp_f64(double x) {
  const double shifter = 0x1.8p52;
  bool vanishes = x < -746.0;
  x = vanishes ? 0.0 : x;
  x = x > 710.0 ? 710.0 : x;
  double shifted = x * M_LOG2E + shifter, n = shifted - shifter;
  double r = x - n * 0x1.62e42feep-1 - n * 0x1.a39ef35793c76p-33;
  double p = (1.0 / 6227020800 * r + 1.0 / 479001600) * r + 1.0 / 39916800;
  p = (((p * r + 1.0 / 3628800) * r + 1.0 / 362880) * r + 1.0 / 40320) * r + 1.0 / 5040;
  p = (((p * r + 1.0 / 720) * r + 1.0 / 120) * r + 1.0 / 24) * r + 1.0 / 6;
  p = ((p * r + 0.5) * r + 1.0) * r + 1.0;
  uint64_t both = gir_f64_bits(shifted) - gir_f64_bits(shifter) + UINT64_C(2) * 1023;
  uint64_t half = both / 2;
  p = p * gir_f64_from_bits(half << 52) * gir_f64_from_bits((both - half) << 52);
  return vanishes ? 0.0 : p;
}

/* x = 2^n m, with m near 1, and log(m) = 2 atanh(s) by its series. */
GIR_INLINE float gir_log_f32(float x) {
  bool is_subnormal = x < 0x1p-126F;
  uint32_t origin = gir_f32_bits((float)M_SQRT1_2);
  uint32_t bits = gir_f32_bits(is_subnormal ? x * 0x1p23F : x) - origin;
  float n = (float)((int32_t)bits >> 23) - (is_subnormal ? 23.0F : 0.0F);
  float f = gir_f32_from_bits((bits & 0x7fffff) + origin) - 1.0F, s = f / (f + 2.0F), z = s * s;
  float tail = (((2.0F / 9 * z + 2.0F / 7) * z + 2.0F / 5) * z + 2.0F / 3) * z;
  float finite = n * 0.693359375F + (f - s * (f - tail) - n * 2.12194440e-4F);
  float other = x == 0 ? -INFINITY : x < 0 ? NAN : x;
  return ((x > 0) & (x < INFINITY)) ? finite : other;
}

/* The polynomials below are least-squares fits, in relative error, at Chebyshev's points. */

/* For x >= 0. Rounding x^2 costs about x^2 units in the last place, far out in the tail. */
GIR_INLINE float gir_erfc_f32(float x) {
  float u = 1.0F / (1.0F + 0.5F * x), v = u - 0.5F;
  float p = ((-0.06015494F * v + 0.0490461782F) * v + 0.0954743469F) * v - 0.103148881F;
  p = (((p * v - 0.171870724F) * v + 0.145749758F) * v + 0.558939124F) * v + 0.687160838F;
  return (p * v + 0.510791372F) * u * gir_exp_f32(-x * x);
}

GIR_INLINE float gir_erf_f32(float x) {
  float size = fabsf(x), s = x * x;
  float p = ((7.84725915e-05F * s - 0.000800818933F) * s + 0.00518809889F) * s - 0.0268536911F;
  p = ((p * s + 0.112835822F) * s - 0.376126256F) * s + 0.12837917F;
  float large = 1.0F - gir_erfc_f32(size > 4.0F ? 4.0F : size);
  return copysignf(size < 1.0F ? size + size * p : large, x);
}

GIR_INLINE float gir_tanh_f32(float x) {
  float size = fabsf(x), s = x * x;
  float p = ((-0.00608812872F * s + 0.0209903525F) * s - 0.0538491959F) * s + 0.133327556F;
  float small = size + size * s * (p * s - 0.333333287F);
  float large = 1.0F - 2.0F / (gir_exp_f32(2.0F * size) + 1.0F);
  return copysignf(size < 0.625F ? small : large, x);
}

#endif
