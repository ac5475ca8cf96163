/* Element types, conversions that agree with the CPU's, and where an element lies. */

#define DEVICE static __device__ __forceinline__

typedef signed char i8;
typedef unsigned char u8;
typedef short i16;
typedef unsigned short u16;
typedef int i32;
typedef unsigned u32;
typedef long long i64;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;
/* These three are only stored. Any byte but 0 is true. */
struct boolean {
  u8 bits;
};
struct f16 {
  u16 bits;
};
struct bf16 {
  u16 bits;
};
/* So are the quantized types. An integer is the low bits of its byte. */
template <int FRACTION> struct Float8 { u8 bits; };
template <int BITS, bool IS_SIGNED> struct SmallInteger { u8 bits; };
typedef Float8<3> f8e4m3;
typedef Float8<2> f8e5m2;
typedef SmallInteger<4, true> i4;
typedef SmallInteger<4, false> u4;
typedef SmallInteger<2, true> i2;
typedef SmallInteger<2, false> u2;

template <class A, class B> constexpr bool is_same = false;
template <class A> constexpr bool is_same<A, A> = true;
template <class T> constexpr bool is_half = is_same<T, f16> || is_same<T, bf16>;
template <class T> constexpr bool is_real = is_same<T, f32> || is_same<T, f64>;
template <class T> constexpr bool is_f8 = is_same<T, f8e4m3> || is_same<T, f8e5m2>;
template <class T> constexpr bool is_small = false;
template <int BITS, bool IS_SIGNED> constexpr bool is_small<SmallInteger<BITS, IS_SIGNED>> = true;

#define INFINITE __int_as_float(0x7f800000)
constexpr i64 HIGHEST = 0x7fffffffffffffff, LOWEST = -HIGHEST - 1;

constexpr int WARP = GIR_CUDA_WARP;

/* It may take all the registers that it needs in order not to spill. */
#define KERNEL(name, Params) BOUNDED_KERNEL(name, Params, 1)

/* A host that runs this source supplies these for itself. */
#ifdef __CUDACC__
/* So many blocks must fit on an SM. With 0, the compiler weighs registers against occupancy. */
#define BOUNDED_KERNEL(name, Params, blocks)                                                       \
  extern "C" __global__ void __launch_bounds__(GIR_CUDA_THREADS, blocks)                           \
      name(const __grid_constant__ Params p)

DEVICE f32 widen_f16(u16 bits) {
  f32 value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}
DEVICE u16 narrow_f16(f32 value) {
  u16 bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}
DEVICE u16 narrow_bf16(f32 value) {
  u16 bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}
#endif

/* An odd last bit stands for whatever was cut off, so a second rounding comes out as one would. */
DEVICE f32 round_to_odd(f64 value) {
  f32 cut = __double2float_rz(value);
  return __int_as_float(__float_as_int(cut) | ((f64)cut != value));
}

/* It saturates at 64 bits, and then wraps. */
template <class To, class From> DEVICE To truncate(From x) {
  if (is_same<To, u64> && x >= From(0x1p63))
    return To(x >= From(0x1p64) ? ~0ull : u64(x));
  return To(x != x ? 0 : x >= From(0x1p63) ? HIGHEST : x < From(-0x1p63) ? LOWEST : i64(x));
}

/* e5m2 is the upper half of an f16. e4m3 has no infinities, and one NaN of each sign. */
DEVICE f32 widen(f8e5m2 x) { return widen_f16(u16(x.bits << 8)); }
DEVICE f32 widen(f8e4m3 x) {
  int size = x.bits & 0x7f;
  return 0x1p8f * widen_f16(u16((x.bits & 0x80) << 8 | (size == 0x7f ? 0x7e00 : size << 7)));
}
template <int BITS, bool IS_SIGNED> DEVICE i32 widen(SmallInteger<BITS, IS_SIGNED> x) {
  constexpr int SIGN = IS_SIGNED ? 1 << (BITS - 1) : 0;
  return (x.bits % (1 << BITS) ^ SIGN) - SIGN;
}

/* To the nearest, with ties to even, and without saturation. */
template <class To> DEVICE To narrow_f8(f32 x) {
  constexpr bool IS_E5M2 = is_same<To, f8e5m2>;
  constexpr u32 FRACTION = IS_E5M2 ? 2 : 3, BIAS = IS_E5M2 ? 15 : 7, CUT = 23 - FRACTION;
  u32 sign = u32(__float_as_int(x)) >> 31 << 7, size = __float_as_int(x) & 0x7fffffff;
  u32 bits =
      ((size + (1 << (CUT - 1)) - 1 + (size >> CUT & 1)) >> CUT) - ((127 - BIAS) << FRACTION);
  if (size < (128 - BIAS) << 23)
    bits = u32(rint(fabs(x) * f32(1 << (BIAS - 1 + FRACTION))));
  u32 most = IS_E5M2 && x == x ? 0x7c : 0x7f;
  return To{u8(sign | (bits < most ? bits : most))};
}

template <class To, class From> DEVICE To convert(From x) {
  if constexpr (is_same<To, From>)
    return x;
  else if constexpr (is_same<From, boolean>)
    return convert<To>(x.bits != 0);
  else if constexpr (is_same<From, f16>)
    return convert<To>(widen_f16(x.bits));
  else if constexpr (is_same<From, bf16>)
    return convert<To>(__int_as_float(i32(u32(x.bits) << 16)));
  else if constexpr (is_f8<From> || is_small<From>)
    return convert<To>(widen(x));
  else if constexpr (is_same<To, boolean>)
    return To{x != 0};
  else if constexpr (is_small<To>)
    return To{convert<u8>(x)};
  else if constexpr ((is_half<To> || is_f8<To>)&&!is_same<From, f32>)
    return convert<To>(round_to_odd(f64(x)));
  else if constexpr (is_f8<To>)
    return narrow_f8<To>(x);
  else if constexpr (is_half<To>)
    return To{is_same<To, f16> ? narrow_f16(x) : narrow_bf16(x)};
  else if constexpr (is_real<From> && !is_real<To> && !is_same<To, bool>)
    return truncate<To>(x);
  else
    return To(x);
}

/* Elements that one instruction can move. */
template <class T, int N>
struct alignas(sizeof(T) * N < GIR_CUDA_VECTOR_BYTES ? sizeof(T) * N
                                                     : GIR_CUDA_VECTOR_BYTES) Vector {
  T items[N];
};

template <class T> constexpr int per_vector = GIR_CUDA_VECTOR_BYTES / sizeof(T);

template <class V> DEVICE bool is_aligned_for(const void *address) {
  return u64(address) % alignof(V) == 0;
}

struct Axes {
  const gir_cuda_axis *items;
  int count;
};

/* An element's offset, and how many from there on lie `step` apart. */
struct Run {
  i64 offset, step, length;
};

DEVICE Run locate(Axes axes, i64 position) {
  gir_cuda_axis last = axes.items[axes.count - 1];
  if (axes.count == 1)
    return {position * last.step, last.step, last.dim - position};
  i64 rest = position / last.dim, index = position - rest * last.dim, offset = index * last.step;
#pragma unroll 1
  for (int a = axes.count - 2; a > 0; a--) {
    i64 outer = rest / axes.items[a].dim;
    offset += (rest - outer * axes.items[a].dim) * axes.items[a].step;
    rest = outer;
  }
  return {offset + rest * axes.items[0].step, last.step, last.dim - index};
}

template <class T> DEVICE bool holds_vector(const T *data, Run run) {
  return run.step == 1 && run.length >= per_vector<T> &&
         is_aligned_for<Vector<T, per_vector<T>>>(data + run.offset);
}

DEVICE u32 divide(u32 dividend, gir_cuda_divisor by) {
  return (u32(u64(dividend) * by.multiplier >> 32) + dividend) >> by.shift;
}

/* If the index is not, the fault is recorded. A negative index counts from the end. */
DEVICE bool is_in_range(gir_cuda_index_check check, int axis, i64 index, i64 size) {
  if (index >= -size && index < size)
    return true;
  if (atomicCAS(&check.fault->launch, 0u, check.launch) == 0)
    *check.fault = {check.launch, check.operand, axis, index, size};
  return false;
}

DEVICE i64 lesser(i64 a, i64 b) { return a < b ? a : b; }

DEVICE i64 thread_number() { return i64(blockIdx.x) * GIR_CUDA_THREADS + threadIdx.x; }
