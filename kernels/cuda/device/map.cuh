/* The frame of an elementwise kernel. A thread takes W neighbours on the innermost axis. Shapes are
 * found at run time, so one compiled kernel serves every shape of rank R or less. */

/* Axes are listed from the innermost, and those past the rank have steps of 0. */
template <int N, int R> struct Map {
  gir_cuda_map_header header;
  i64 dims[R];
  struct Tensor {
    char *data;
    i64 steps[R];
  } tensors[N];
};

/* Left to itself, the compiler merges a vector's load or store with those of the slow path, and so
 * takes it apart. */
template <class V> DEVICE V load_vector(const V *from) {
#ifdef __CUDACC__
  if constexpr (sizeof(V) == GIR_CUDA_VECTOR_BYTES) {
    u32 words[4];
    asm volatile("ld.global.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "l"(__cvta_generic_to_global(from)));
    V vector;
    memcpy(&vector, words, sizeof vector);
    return vector;
  } else
#endif
    return *from;
}

template <class V> DEVICE void store_vector(V *to, V vector) {
#ifdef __CUDACC__
  if constexpr (sizeof(V) == GIR_CUDA_VECTOR_BYTES) {
    u32 words[4];
    memcpy(words, &vector, sizeof vector);
    asm volatile("st.global.v4.u32 [%4], {%0, %1, %2, %3};" ::"r"(words[0]), "r"(words[1]),
                 "r"(words[2]), "r"(words[3]), "l"(__cvta_generic_to_global(to))
                 : "memory");
  } else
#endif
    *to = vector;
}

/* The index of a thread's first element. */
template <int N, int R, class Index> struct Place {
  const Map<N, R> &map;
  Index at[R];

  __device__ __forceinline__ i64 offset(int tensor) const {
    i64 sum = 0;
#pragma unroll
    for (int a = 0; a < R; a++)
      sum += at[a] * map.tensors[tensor].steps[a];
    return sum;
  }

  template <class T> __device__ __forceinline__ T *address(int tensor) const {
    return (T *)map.tensors[tensor].data + offset(tensor);
  }

  /* For a tensor without memory, whose elements are their own offsets. */
  __device__ __forceinline__ i64 number(int tensor, int i) const {
    return offset(tensor) + i * map.tensors[tensor].steps[0];
  }
};

/* For under 2^31 elements, where the host has found each chunk of each tensor to be an aligned
 * vector, or else one element repeated. */
template <int N, int R, int W> struct AlignedSite : Place<N, R, u32> {
  __device__ __forceinline__ explicit AlignedSite(const Map<N, R> &p) : Place<N, R, u32>{p} {
    u32 rest = u32(thread_number());
#pragma unroll
    for (int a = 0; a + 1 < R; a++) {
      u32 outer = divide(rest, p.header.divisors[a]);
      this->at[a] = rest - outer * p.header.divisors[a].value;
      rest = outer;
    }
    this->at[R - 1] = rest;
    this->at[0] *= W;
  }

  template <class T> __device__ __forceinline__ Vector<T, W> load(int tensor) const {
    return load_vector((const Vector<T, W> *)this->template address<T>(tensor));
  }

  template <class T> __device__ __forceinline__ Vector<T, W> repeat(int tensor) const {
    Vector<T, W> chunk;
#pragma unroll
    for (int i = 0; i < W; i++)
      chunk.items[i] = *this->template address<T>(tensor);
    return chunk;
  }

  template <class T> __device__ __forceinline__ void store(int tensor, Vector<T, W> chunk) const {
    store_vector((Vector<T, W> *)this->template address<T>(tensor), chunk);
  }
};

/* For any strides and alignment. */
template <int N, int R, int W> struct Site : Place<N, R, i64> {
  using Place<N, R, i64>::map, Place<N, R, i64>::at;
  int count;

  __device__ __forceinline__ explicit Site(const Map<N, R> &p) : Place<N, R, i64>{p} {
    i64 chunk = thread_number();
    i64 rest = p.header.rank > 1 ? chunk / p.header.chunks_per_row : 0;
    at[0] = (chunk - rest * p.header.chunks_per_row) * W;
    count = int(lesser(W, p.dims[0] - at[0]));
#pragma unroll
    for (int a = 1; a < R; a++) {
      i64 outer = a + 1 < p.header.rank ? rest / p.dims[a] : 0;
      at[a] = rest - outer * p.dims[a];
      rest = outer;
    }
  }

  template <class T> __device__ __forceinline__ Vector<T, W> load(int tensor) const {
    const T *first = this->template address<T>(tensor);
    i64 step = map.tensors[tensor].steps[0];
    if (step == 1 && count == W && is_aligned_for<Vector<T, W>>(first))
      return load_vector((const Vector<T, W> *)first);
    Vector<T, W> chunk;
#pragma unroll
    for (int i = 0; i < W; i++)
      chunk.items[i] = i == 0 || (i < count && step != 0) ? first[i * step] : chunk.items[0];
    return chunk;
  }

  template <class T> __device__ __forceinline__ void store(int tensor, Vector<T, W> chunk) const {
    T *first = this->template address<T>(tensor);
    i64 step = map.tensors[tensor].steps[0];
    if (step == 1 && count == W && is_aligned_for<Vector<T, W>>(first)) {
      store_vector((Vector<T, W> *)first, chunk);
      return;
    }
#pragma unroll
    for (int i = 0; i < W; i++)
      if (i < count)
        first[i * step] = chunk.items[i];
  }
};
