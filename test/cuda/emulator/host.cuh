/* What the kernels' source needs in order to compile as C++ for the host. It includes no standard
 * header, since a kernel is compiled afresh for every generated one. */
extern "C" {
#include "grid.h"
}

#define __device__
#define __forceinline__ inline
#define __noinline__
#define __shared__ static
#define __syncthreads() grid_barrier(__LINE__)
#define BOUNDED_KERNEL(name, Params, blocks)                                                       \
  static void name##_body(const Params &p);                                                        \
  extern "C" const grid_kernel name = {[](const void *p) { name##_body(*(const Params *)p); },     \
                                       sizeof(Params)};                                            \
  static void name##_body(const Params &p)

inline char *shared_memory() { return (char *)grid_shared; }

inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
inline int __float_as_int(float value) { return __builtin_bit_cast(int, value); }
inline double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }
inline float __double2float_rz(double value) {
  float nearest = float(value);
  return __builtin_fabs(nearest) > __builtin_fabs(value) ? __builtin_nextafterf(nearest, 0)
                                                         : nearest;
}

template <class T> T __shfl_xor_sync(unsigned, T own, int distance) {
  unsigned long long bits = 0;
  __builtin_memcpy(&bits, &own, sizeof own);
  bits = grid_shuffle_xor(bits, distance);
  __builtin_memcpy(&own, &bits, sizeof own);
  return own;
}

/* Only one thread runs at a time. */
inline void atomicAdd(float *address, float value) { *address += value; }
inline int atomicExch(int *address, int value) {
  int old = *address;
  *address = value;
  return old;
}
template <class T> T atomicCAS(T *address, T expected, T value) {
  T old = *address;
  *address = old == expected ? value : old;
  return old;
}

inline float __fdividef(float x, float y) { return x / y; }
inline float rsqrt(float x) { return 1 / __builtin_sqrtf(x); }

#define MATH(name)                                                                                 \
  template <class... T> float name(float x, T... y) { return __builtin_##name##f(x, y...); }       \
  template <class... T> double name(double x, T... y) { return __builtin_##name(x, y...); }
// clang-format off
MATH(exp) MATH(expm1) MATH(log) MATH(log1p) MATH(sqrt) MATH(pow) MATH(erf) MATH(erfc)
MATH(sin) MATH(cos) MATH(tan) MATH(asin) MATH(acos) MATH(atan)
MATH(sinh) MATH(cosh) MATH(tanh) MATH(asinh) MATH(acosh) MATH(atanh)
MATH(floor) MATH(ceil) MATH(rint) MATH(fabs) MATH(fmax) MATH(fmod) MATH(copysign)
MATH(exp2) MATH(fma) MATH(fmin)
    // clang-format on
