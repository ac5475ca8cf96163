/* Sums, running sums and searches on dense rows. Tile is a RowTile. */

template <class Tile> DEVICE void tiled_sum(const gir_cuda_tile_params &p) {
  typedef typename Tile::T T;
  Tile t(p);
  f32 sum = 0;
  t.for_each_tile(0, [&] {
    EACH_HELD (v, i)
      sum += t.x(v, i);
  });
  sum = team_sum<Tile::TEAM>(sum);
  if (t.leads())
    ((T *)p.result)[t.row] = convert<T>(sum / p.divisor);
}

/* Gives the sum over the earlier lanes, and makes `total` that over all of them. */
template <int LANES> DEVICE f32 scan_lanes(f32 &total) {
  f32 before = 0;
#pragma unroll
  for (int distance = 1; distance < LANES; distance *= 2) {
    f32 other = __shfl_xor_sync(~0u, total, distance);
    before += threadIdx.x & distance ? other : 0;
    total += other;
  }
  return before;
}

template <class Tile> DEVICE void tiled_cumsum(const gir_cuda_tile_params &p) {
  Tile t(p);
  f32 carry = 0;
  t.for_each_tile(0, [&] {
    f32 running[Tile::V], total = 0, base = carry;
    EACH (v, Tile::V) {
      f32 sum = 0;
      EACH (i, Tile::W)
        sum += t.x(v, i);
      running[v] = total + scan_lanes<Tile::LANES>(sum);
      total += sum;
    }
    if constexpr (Tile::TEAM > WARP) {
      constexpr int WARPS = Tile::TEAM / WARP;
      __shared__ f32 by_warp[GIR_CUDA_THREADS / WARP];
      if (threadIdx.x % WARP == 0)
        by_warp[threadIdx.x / WARP] = total;
      __syncthreads();
      total = by_warp[threadIdx.x / Tile::TEAM * WARPS + threadIdx.x % WARPS];
      if (Tile::LOOPS)
        __syncthreads();
      base += team_sum<WARPS>(t.member % WARPS < t.member / WARP ? total : 0);
      total = team_sum<WARPS>(total);
    }
    carry += total;
    t.write([&](int v, int i) { return running[v] += i == 0 ? t.x(v, i) + base : t.x(v, i); });
  });
}

/* A value above its position, as one integer. NaN is highest, the earlier wins a tie, and 0 is
 * below them all. */
template <class Key, class T> DEVICE Key key_of(f32 x, u32 position) {
  constexpr u32 SIGN = 1u << (8 * sizeof(T) - 1), ALL = 2 * SIGN - 1, HALF = 4 * sizeof(Key);
  u32 bits = bits_of(convert<T>(max_or_nan(x + 0.f, -INFINITE))); /* Not -0, nor a negative NaN. */
  return (Key(bits ^ (bits & SIGN ? ALL : SIGN)) << HALF) + (Key(1) << HALF) - 1 - position;
}

/* A thread's N highest keys, from the highest. */
template <class Key, int N> struct Highest {
  Key keys[N] = {};

  METHOD void add(Key key) {
    EACH (n, N) {
      Key old = keys[n];
      keys[n] = old > key ? old : key;
      key = old > key ? key : old;
    }
  }

  /* Member k of the first K gets the position of the team's k-th highest key. The others get one
   * that is past the end of any row. */
  template <int TEAM, int K> METHOD u32 select() {
    Key own = 0;
    EACH (k, K) {
      Key top = team_max<TEAM>(keys[0]);
      bool has_won = top == keys[0];
      EACH (n, N)
        if (n < K - k - 1)
          keys[n] = !has_won ? keys[n] : n + 1 < N ? keys[n + 1] : 0;
      if (threadIdx.x % TEAM == k)
        own = top;
    }
    return own ? u32(~own) & u32((Key(1) << 4 * sizeof(Key)) - 1) : GIR_CUDA_LONGEST_ROW;
  }
};

/* The K highest elements lie in the K vectors with the highest maxima, so only those are ranked. */
template <class Tile, int K> DEVICE void tiled_top_k(const gir_cuda_tile_params &p) {
  static_assert(K <= Tile::LANES, "each result needs a lane");
  typedef typename Tile::T T;
  typedef typename Either<is_half<T>, u32, u64>::Type VectorKey;
  typedef typename Either<is_half<T> && !Tile::LOOPS, u32, u64>::Type Key;
  Tile t(p);
  Highest<VectorKey, (Tile::LOOPS || K < Tile::V ? K : Tile::V)> vectors;
  t.for_each_tile(-INFINITE, [&] {
    EACH (v, Tile::V) {
      f32 most = t.x(v, 0);
      EACH (i, Tile::W - 1)
        most = max_or_nan(most, t.x(v, i + 1));
      vectors.add(key_of<VectorKey, T>(most, u32(t.column(v) + t.skew) / Tile::W));
    }
  });
  int at = t.column(0);
  if constexpr (Tile::LOOPS || Tile::TEAM * Tile::V > K) {
    at = vectors.template select<Tile::TEAM, K>() * Tile::W - t.skew;
    if (t.member >= WARP)
      return;
    t.held[0][0] = t.fetch(0, at, 0);
  }
  Highest<Key, (K < Tile::W ? K : Tile::W)> elements;
  EACH (i, Tile::W)
    elements.add(t.has(at, i) ? key_of<Key, T>(t.x(0, i), at + i) : 0);
  at = elements.template select<Tile::LANES, K>();
  if (t.member >= K || t.columns == 0)
    return;
  i64 place = i64(t.row) * K + t.member;
  p.positions[place] = at;
  if (p.result)
    ((T *)p.result)[place] = ((const T *)p.inputs[0])[t.start + at];
}

/* Eight keys, from the highest. */
struct Eight {
  u32 keys[8];

  METHOD void order(int a, int b) {
    const u32 first = keys[a], second = keys[b];
    keys[a] = first > second ? first : second;
    keys[b] = first > second ? second : first;
  }
  /* Batcher's odd-even merge sort. */
  METHOD void sort() {
    EACH (i, 4)
      order(2 * i, 2 * i + 1);
    order(0, 2), order(1, 3), order(1, 2), order(4, 6), order(5, 7), order(5, 6);
    EACH (i, 4)
      order(i, i + 4);
    order(2, 4), order(3, 5), order(1, 2), order(3, 4), order(5, 6);
  }
  /* Keeps the highest of both. Paired end to end, the winners fall and then rise, which three
   * rounds sort. */
  METHOD void merge(const Eight &other) {
    EACH (i, 8)
      keys[i] = keys[i] > other.keys[7 - i] ? keys[i] : other.keys[7 - i];
    EACH (round, 3)
      EACH (i, 8)
        if (!(i & 4 >> round))
          order(i, i + (4 >> round));
  }
};

/* For short rows of halves, such as a router's scores, on which the totals of tiled_top_k cost more
 * than the loads. A team is only a few threads, and each sorts its own elements. */
template <class Tile, int K> DEVICE void tiled_top_few(const gir_cuda_tile_params &p) {
  typedef typename Tile::T T;
  constexpr u32 POSITIONS = 0xff;
  static_assert(is_half<T> && Tile::LENGTH <= POSITIONS,
                "as f32, a half has room for its position");
  Tile t(p);
  t.template read<1>(-INFINITE);
  Eight best, some;
  EACH (v, Tile::V) {
    EACH (i, 8) {
      const u32 bits = bits_of(max_or_nan(t.x(v, i) + 0.f, -INFINITE));
      some.keys[i] = ((bits ^ (i32(bits) >> 31 | 1u << 31)) | POSITIONS) ^ (t.column(v) + i);
    }
    some.sort();
    if (v == 0)
      best = some;
    else
      best.merge(some);
  }
#pragma unroll
  for (int distance = 1; distance < Tile::TEAM; distance *= 2) {
    EACH (i, 8)
      some.keys[i] = __shfl_xor_sync(~0u, best.keys[i], distance);
    best.merge(some);
  }
  if (!t.leads())
    return;
  const T *row = (const T *)p.inputs[0] + t.start;
  auto position = [&](int k) { return ~best.keys[k] & POSITIONS; };
  store_items<K>(p.positions + i64(t.row) * K, position);
  store_items<K>((T *)p.result + i64(t.row) * K, [&](int k) { return row[position(k)]; });
}
