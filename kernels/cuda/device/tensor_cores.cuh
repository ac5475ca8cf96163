/* A block's product of two factors that lie in shared memory, on the tensor cores of sm_80 and
 * sm_90. A host that runs this source, and f32, multiply the same memory an element at a time. */

/* It has lines of 128 bytes, whose vectors change places with the line's number so that a column of
 * them lies in different banks. */
constexpr int LINE_BYTES = GIR_CUDA_LINE_BYTES, LINE_VECTORS = LINE_BYTES / GIR_CUDA_VECTOR_BYTES;
template <class T> constexpr int per_line = LINE_BYTES / sizeof(T);

DEVICE int swizzle(int line, int vector) {
  return line * LINE_BYTES + (vector ^ line % LINE_VECTORS) * GIR_CUDA_VECTOR_BYTES;
}

/* A line holds one row's elements along the depth, which is summed over. If turned, it holds
 * neighbouring rows at one depth, and the lines make square panels. */
template <class T, bool IS_TURNED> struct Factor {
  static constexpr bool is_turned = IS_TURNED;
  char *lines;

  METHOD const T *at(int row, int depth) const {
    int along = IS_TURNED ? row % per_line<T> : depth;
    int line = IS_TURNED ? row - along + depth : row;
    return (const T *)(lines + swizzle(line, along / per_vector<T>)) + along % per_vector<T>;
  }
};

#ifdef __CUDACC__
DEVICE char *shared_memory() {
  extern __shared__ __align__(1024) char memory[];
  return memory;
}
DEVICE u32 shared_address(const void *pointer) { return u32(__cvta_generic_to_shared(pointer)); }
#endif

/* Copies a vector in the background, or else writes zeros. */
DEVICE void start_copy(char *to, const char *from, bool exists) {
#ifdef __CUDACC__
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from),
               "r"(exists ? 16 : 0));
#else
  *(Packed<f32> *)to = exists ? *(const Packed<f32> *)from : Packed<f32>{};
#endif
}
DEVICE void end_batch_of_copies() {
#ifdef __CUDACC__
  asm volatile("cp.async.commit_group;");
#endif
}
/* Waits for all the block's batches but the latest few. */
template <int PENDING> DEVICE void await_copies() {
#ifdef __CUDACC__
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
#if __CUDA_ARCH__ >= 900
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
#endif
  __syncthreads();
}

/* A thread's share of the tile, as fragments of 16 x 8 of which it has two pairs of neighbours.
 * Under IS_ASYNC, sm_90's warpgroups multiply in the background, and a warp has 16 x 256.
 * Otherwise it has 64 x 64. */
template <class T, bool IS_ASYNC> struct Sums {
  static constexpr int DOWN = IS_ASYNC ? 1 : 4, ACROSS = 32 / DOWN;
  f32 items[DOWN * ACROSS * 4] = {};

  static METHOD int first_row() { return threadIdx.x / WARP / DOWN * DOWN * 16; }
  static METHOD int first_column() { return threadIdx.x / WARP % DOWN * ACROSS * 8; }
  /* `half` counts the fragments' upper and lower halves. */
  static METHOD int row(int half) { return first_row() + 8 * half + threadIdx.x % WARP / 4; }
  static METHOD int column(int across) { return first_column() + 8 * across + threadIdx.x % 4 * 2; }
  METHOD f32 *pair(int half, int across) {
    return &items[(half / 2 * ACROSS + across) * 4 + half % 2 * 2];
  }

  /* The factors hold zeros beyond that many rows, columns and depths. */
  template <class A, class B> METHOD void add(A a, B b, int rows, int columns, int depths) {
#ifdef __CUDACC__
    if constexpr (IS_ASYNC)
      return add_by_warpgroups(a, b);
    else if constexpr (is_half<T>)
      return add_by_warps(a, b);
#endif
    if (row(0) >= rows || column(0) >= columns)
      return;
#pragma unroll 1
    for (int depth = 0; depth < depths; depth++)
      EACH (half, 2 * DOWN)
        EACH (i, row(half) < rows ? 2 * ACROSS : 0) {
          f32 &sum = pair(half, i / 2)[i % 2];
          sum = fma(convert<f32>(*a.at(row(half), depth)),
                    convert<f32>(*b.at(column(i / 2) + i % 2, depth)), sum);
        }
  }

  /* Waits for all the products in the background but the latest few. */
  template <int PENDING> METHOD void await() {
#ifdef __CUDACC__
    if constexpr (IS_ASYNC) {
      asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
      EACH (i, PENDING ? 0 : DOWN * ACROSS * 4)
        asm volatile("" : "+f"(items[i])::"memory");
    }
#endif
  }

  /* A vector of a row, from `vector_column(group)` on. Four neighbouring threads swap their pairs
   * for it, and so must all ask. */
  static constexpr int VECTORS = ACROSS * 2 / per_vector<T>, SWAPPERS = per_vector<T> / 2;
  static METHOD int vector_column(int group) {
    int self = threadIdx.x % 4;
    return first_column() + 8 * (SWAPPERS * group + self % SWAPPERS) + self / SWAPPERS * 4;
  }
  METHOD Packed<T> vector(int half, int group) {
    constexpr int WORDS = 4 / SWAPPERS;
    Packed<T> packed =
        Packed<T>::of([&](int i) { return pair(half, SWAPPERS * group + i / 2)[i % 2]; });
    EACH (round, SWAPPERS / 2)
      EACH (low, 4) {
        int distance = 1 << round, high = low + distance * WORDS;
        if (low & distance * WORDS)
          continue;
        bool is_high = threadIdx.x & distance;
        u32 other =
            __shfl_xor_sync(~0u, is_high ? packed.words[low] : packed.words[high], distance);
        packed.words[low] = is_high ? other : packed.words[low];
        packed.words[high] = is_high ? packed.words[high] : other;
      }
    return packed;
  }

#ifdef __CUDACC__
  /* 16 rows by 16 depths. */
  template <class F> static METHOD Packed<T> fragments(F factor, int row, int depth) {
    int lane = threadIdx.x % WARP, line = lane % 8;
    u32 address = shared_address(factor.at(row + (lane & 8) + (F::is_turned ? 0 : line),
                                           depth + lane / 16 * 8 + (F::is_turned ? line : 0)));
    Packed<T> loaded;
    u32 *w = loaded.words;
#define LDMATRIX(how)                                                                              \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" how ".shared.b16 {%0, %1, %2, %3}, [%4];"           \
               : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3])                                    \
               : "r"(address))
    if constexpr (F::is_turned)
      LDMATRIX(".trans");
    else
      LDMATRIX("");
    return loaded;
  }

#define WITH_TYPES(INSTRUCTION)                                                                    \
  if constexpr (is_same<T, f16>)                                                                   \
    INSTRUCTION("f16.f16");                                                                        \
  else                                                                                             \
    INSTRUCTION("bf16.bf16")

#define MMA(types)                                                                                 \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." types ".f32 "                                       \
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                            \
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                                             \
      : "r"(l[0]), "r"(l[1]), "r"(l[2]), "r"(l[3]), "r"(r[0]), "r"(r[2]))

  template <class A, class B> METHOD void add_by_warps(A a, B b) {
    EACH (step, per_line<T> / 16) {
      Packed<T> left[DOWN], right;
      EACH (down, DOWN)
        left[down] = fragments(a, first_row() + 16 * down, 16 * step);
      EACH (across, ACROSS) {
        if (across % 2 == 0)
          right = fragments(b, first_column() + 8 * across, 16 * step);
        EACH (down, DOWN) {
          f32 *d = pair(2 * down, across);
          const u32 *l = left[down].words, *r = right.words + across % 2;
          WITH_TYPES(MMA);
        }
      }
    }
  }

  /* PTX's matrix descriptor: the start, the bytes between panels and those between eights of lines,
   * all in vectors, and the swizzle of 128 bytes. */
  template <class F> static METHOD u64 describe(F factor, int row, int depth) {
    u64 start = shared_address(factor.at(row, 0)) + depth * (F::is_turned ? LINE_BYTES : sizeof(T));
    u64 panels = F::is_turned ? per_line<T> * LINE_VECTORS : 1, eights = 8 * LINE_VECTORS;
    return start % (1 << 18) / GIR_CUDA_VECTOR_BYTES | panels << 16 | eights << 32 | u64(1) << 62;
  }

  // clang-format off
#define EIGHT(X, t) X(t##0), X(t##1), X(t##2), X(t##3), X(t##4), X(t##5), X(t##6), X(t##7)
#define TEN(X, t) EIGHT(X, t), X(t##8), X(t##9)
#define ALL_SUMS(X) TEN(X, ), TEN(X, 1), TEN(X, 2), TEN(X, 3), TEN(X, 4), TEN(X, 5), TEN(X, 6),    \
                    TEN(X, 7), TEN(X, 8), TEN(X, 9), TEN(X, 10), TEN(X, 11), EIGHT(X, 12)
#define SUM_NAME(i) %i
#define SUM_OPERAND(i) "+f"(items[i])
#define AS_TEXT(...) #__VA_ARGS__
#define EXPANDED_TEXT(...) AS_TEXT(__VA_ARGS__)
#define WGMMA(types)                                                                               \
  asm volatile("wgmma.mma_async.sync.aligned.m64n256k16.f32." types                                \
               " {" EXPANDED_TEXT(ALL_SUMS(SUM_NAME)) "}, %128, %129, 1, 1, 1, %130, %131;"        \
               : ALL_SUMS(SUM_OPERAND)                                                             \
               : "l"(left), "l"(right), "n"(int(A::is_turned)), "n"(int(B::is_turned)))
  // clang-format on

  template <class A, class B> METHOD void add_by_warpgroups(A a, B b) {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
    EACH (step, per_line<T> / 16) {
      u64 left = describe(a, first_row() / 64 * 64, 16 * step), right = describe(b, 0, 16 * step);
      WITH_TYPES(WGMMA);
    }
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
  }
#endif
};
