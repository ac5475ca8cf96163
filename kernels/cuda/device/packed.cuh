/* What the specialised kernels share: floats that stay packed in registers, and totals over a team
 * of threads whose size is known when compiling. */

#define METHOD __device__ __forceinline__
/* Unrolled, so that arrays stay in registers. */
#define EACH(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)

DEVICE u32 bits_of(f32 x) { return __float_as_int(x); }
template <class Half> DEVICE u32 bits_of(Half x) { return x.bits; }

DEVICE f32 power_of_e(f32 x) { return exp2(x * 1.442695041f); }

/* A NaN comes out positive. */
DEVICE f32 max_or_nan(f32 a, f32 b) {
#ifdef __CUDACC__
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  return a != a || b != b ? __int_as_float(0x7fffffff) : a > b ? a : b;
#endif
}

template <bool CONDITION, class Yes, class No> struct Either { typedef No Type; };
template <class Yes, class No> struct Either<true, Yes, No> { typedef Yes Type; };

/* Held as words, so that the compiler keeps two halves in a register and moves a vector whole. */
template <class T, int W = per_vector<T>> struct alignas(Vector<T, W>) Packed {
  typename Either<W * sizeof(T) == 2, u16, u32>::Type words[(W * sizeof(T) + 3) / 4];

  METHOD T stored(int i) const {
    if constexpr (is_half<T>)
      return T{u16(words[i / 2] >> i % 2 * 16)};
    else
      return __int_as_float(words[i]);
  }
  METHOD f32 operator[](int i) const { return convert<f32>(stored(i)); }

  /* It asks for the items in order. */
  template <class Item> static METHOD Packed of(Item item) {
    Packed packed = {};
    EACH (i, W)
      packed.words[i * sizeof(T) / 4] |= bits_of(convert<T>(f32(item(i)))) << i * sizeof(T) % 4 * 8;
    return packed;
  }
  static METHOD Packed all(f32 x) {
    return of([&](int) { return x; });
  }

  static METHOD Packed load(const T *from) { return *(const Packed *)from; }
  /* For memory that the kernel does not write. The compiler may move this load above a store. */
  static METHOD Packed load_constant(const T *from) {
#ifdef __CUDACC__
    if constexpr (sizeof(Packed) == sizeof(uint4)) {
      uint4 loaded = __ldg((const uint4 *)from);
      return {{loaded.x, loaded.y, loaded.z, loaded.w}};
    } else
#endif
      return load(from);
  }
  METHOD void store(T *to) const { *(Packed *)to = *this; }
};

/* In the widest vectors that divide N. Every item is found before any is stored. */
template <int N, class T, class Item> DEVICE void store_items(T *to, Item item) {
  constexpr int W = (N & -N) < per_vector<T> ? N & -N : per_vector<T>;
  Vector<T, W> vectors[N / W];
  EACH (i, N)
    vectors[i / W].items[i % W] = item(i);
  EACH (n, N / W)
    store_vector((Vector<T, W> *)to + n, vectors[n]);
}

/* Each of TEAM neighbouring threads gets the same total. */
template <int TEAM, bool IS_MAX, class Lane> DEVICE Lane team_total(Lane own) {
#ifdef __CUDACC__
  if constexpr (IS_MAX && TEAM >= WARP && is_same<Lane, u32>)
    own = __reduce_max_sync(~0u, own);
  else
#endif
    _Pragma("unroll") for (int distance = 1; distance < TEAM && distance < WARP; distance *= 2) {
      Lane other = __shfl_xor_sync(~0u, own, distance);
      own = !IS_MAX ? own + other : own > other ? own : other;
    }
  if constexpr (TEAM > WARP) {
    constexpr int WARPS = TEAM / WARP;
    __shared__ Lane by_warp[GIR_CUDA_THREADS / WARP];
    if (threadIdx.x % WARP == 0)
      by_warp[threadIdx.x / WARP] = own;
    __syncthreads();
    own = by_warp[threadIdx.x / TEAM * WARPS + threadIdx.x % WARPS];
    __syncthreads();
    own = team_total<WARPS, IS_MAX>(own);
  }
  return own;
}
template <int TEAM, class Lane> DEVICE Lane team_sum(Lane own) {
  return team_total<TEAM, false>(own);
}
template <int TEAM, class Lane> DEVICE Lane team_max(Lane own) {
  return team_total<TEAM, true>(own);
}
