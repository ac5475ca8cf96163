/* TEAM threads hold a tile of a dense row in registers, V vectors each, so that memory is read
 * once. Without flags (see gir_cuda_tile_flag), the tile is the whole row. */

struct Pair {
  f32 first, second;
};

/* The dtype of a weight that the op lacks. */
struct absent {};

/* One weight for all of a vector. */
struct Uniform {
  f32 value;
  METHOD f32 operator[](int) const { return value; }
};

template <class Element, int TEAM_SIZE, int VECTORS, int FLAGS> struct RowTile {
  typedef Element T;
  static constexpr bool LOOPS = FLAGS & GIR_CUDA_LOOP, SPLITS = FLAGS & GIR_CUDA_SPLIT;
  static constexpr bool IS_RAGGED = FLAGS & GIR_CUDA_RAGGED;
  static constexpr bool IS_CHANNEL = FLAGS & GIR_CUDA_CHANNEL, IS_GROUP = FLAGS & GIR_CUDA_GROUP;
  static constexpr int TEAM = TEAM_SIZE, V = VECTORS, W = per_vector<T>, LENGTH = TEAM * V * W;
  static constexpr int LANES = TEAM < WARP ? TEAM : WARP;
  /* How often a block looks at an empty slot before it fills the slot itself. */
  static constexpr int PATIENCE = 1000;
  static constexpr u64 EMPTY = ~0ull;

  const gir_cuda_tile_params &p;
  int row, member, tile;
  int columns; /* 0 for a team past the last row, which still takes part in barriers. */
  int skew;    /* How far into a vector the row starts. */
  i64 start;
  Packed<T> held[2][V];

  METHOD explicit RowTile(const gir_cuda_tile_params &params, u32 block = blockIdx.x)
      : p(params), member(threadIdx.x % TEAM) {
    row = SPLITS ? divide(blockIdx.x, p.tiles)
                 : block * (GIR_CUDA_THREADS / TEAM) + threadIdx.x / TEAM;
    tile = SPLITS ? blockIdx.x - row * p.tiles.value : 0;
    columns = row < p.rows ? p.columns : 0;
    start = i64(row) * (IS_CHANNEL ? p.plane.value : p.columns);
    skew = IS_RAGGED && columns ? start & (W - 1) : 0;
  }

  /* Where this thread's vector v starts. A warp's share is contiguous. */
  METHOD int column(int v) const {
    return tile * LENGTH + ((member / LANES * V + v) * LANES + member % LANES) * W - skew;
  }
  METHOD i64 offset(int at) const {
    return start + at + (IS_CHANNEL ? i64(divide(at, p.plane)) * (p.rows - 1) * p.plane.value : 0);
  }
  METHOD bool has(int at, int i) const { return u32(at + IS_RAGGED * i) < u32(columns); }
  METHOD bool is_whole(int at) const { return has(at, 0) && has(at, W - 1); }
  METHOD bool leads() const { return member == 0 && columns > 0 && (!SPLITS || tile == 0); }
  /* The elements of tile k. */
  METHOD f32 count_in(int k) const {
    return fmax(0.f, fmin(f32(columns + skew - k * LENGTH), f32(LENGTH))) - (k == 0 ? skew : 0);
  }

  METHOD f32 x(int v, int i) const { return held[0][v][i]; }
  METHOD f32 dy(int v, int i) const { return held[1][v][i]; }

  METHOD Packed<T> fetch(int input, int at, f32 fill) const {
    return at < columns ? Packed<T>::load((const T *)p.inputs[input] + offset(at))
                        : Packed<T>::all(fill);
  }
  METHOD Packed<T> masked(Packed<T> vector, int at, f32 fill) const {
    return is_whole(at) ? vector
                        : Packed<T>::of([&](int i) { return has(at, i) ? vector[i] : fill; });
  }
  /* Every load is issued before any is used. What lies outside the row reads as `fill`. */
  template <int INPUTS> METHOD void read(f32 fill) {
    EACH (v, V)
      EACH (n, INPUTS)
        held[n][v] = fetch(n, column(v), fill);
    if (IS_RAGGED && (!is_whole(column(0)) || !is_whole(column(V - 1))))
      EACH (v, V)
        EACH (n, INPUTS)
          held[n][v] = masked(held[n][v], column(v), fill);
  }

  /* The weights for vector v. */
  template <class Weight> METHOD auto weights(const void *data, int v, f32 if_absent) const {
    const Weight *from = (const Weight *)data;
    int at = column(v);
    if constexpr (is_same<Weight, absent>) {
      return Uniform{if_absent};
    } else if constexpr (IS_CHANNEL) {
      return Uniform{columns ? convert<f32>(from[row]) : 0};
    } else if constexpr (IS_GROUP) {
      int first = (row - divide(row, p.groups) * p.groups.value) * divide(p.columns, p.plane);
      return Uniform{has(at, 0) ? convert<f32>(from[first + divide(at, p.plane)]) : 0};
    } else if constexpr (IS_RAGGED) {
      return masked(skewed(from, at), at, 0);
    } else {
      return weight_vector(from, at);
    }
  }
  template <class Weight> METHOD auto weight_vector(const Weight *from, int at) const {
    return has(at, 0) ? Packed<Weight, W>::load_constant(from + at) : Packed<Weight, W>{};
  }
  /* In a ragged row, the weights lie across two of their own vectors. */
  METHOD Packed<T> skewed(const T *from, int at) const {
    const u32 bytes = (-skew & (W - 1)) * sizeof(T);
    Packed<T> low = weight_vector(from, at & -W), high = weight_vector(from, (at & -W) + W);
    u32 words[8];
    EACH (i, 8)
      words[i] = i < 4 ? low.words[i % 4] : high.words[i % 4];
    EACH (i, 6)
      words[i] = bytes & 8 ? words[i + 2] : words[i];
    EACH (i, 5)
      words[i] = bytes & 4 ? words[i + 1] : words[i];
    EACH (i, 4)
      low.words[i] = u32((u64(words[i + 1]) << 32 | words[i]) >> bytes % 4 * 8);
    return low;
  }

  METHOD void put(int v, Packed<T> y) const {
    int at = column(v);
    if (is_whole(at))
      y.store((T *)p.result + offset(at));
    else if (IS_RAGGED && at < columns)
      EACH (i, W)
        if (has(at, i))
          ((T *)p.result)[start + at + i] = y.stored(i);
  }
  template <class Item> METHOD void write(Item item) const {
    EACH (v, V)
      put(v, Packed<T>::of([&](int i) { return item(v, i); }));
  }

  /* For ops that make one pass. */
  template <int INPUTS = 1, class Visitor> METHOD void for_each_tile(f32 fill, Visitor visit) {
#pragma unroll 1
    do {
      read<INPUTS>(fill);
      visit();
    } while (LOOPS && ++tile < int(p.tiles.value));
  }

  static METHOD u64 as_slot(Pair sums) {
    u64 slot = u64(bits_of(sums.first)) << 32 | bits_of(sums.second);
    return slot - (slot == EMPTY); /* It is still two NaNs. */
  }

  /* Reads the tile and gives its sums. In a split row, member k gets those of tile k instead, or
   * `none` if there is no such tile. A block that tires of waiting measures the missing tile
   * itself, so blocks may run in any order. */
  template <int INPUTS, class Sums> METHOD Pair measure(f32 fill, Pair none, Sums sums_of_tile) {
    for (const int own = tile;;) {
      read<INPUTS>(fill);
      Pair sums = sums_of_tile();
      if constexpr (SPLITS) {
        u64 *slots = p.slots + (blockIdx.x - own), slot = as_slot(none);
        if (member == 0)
          atomicCAS(slots + tile, EMPTY, as_slot(sums));
        if (member < int(p.tiles.value))
          for (int n = 0; (slot = ((volatile u64 *)slots)[member]) == EMPTY && n < PATIENCE;)
            n++;
        u32 missing = team_max<TEAM>(slot == EMPTY ? member + 1u : 0);
        if (missing || tile != own) {
          tile = missing ? missing - 1 : own;
          continue;
        }
        sums = {__int_as_float(i32(slot >> 32)), __int_as_float(i32(slot))};
      }
      return sums;
    }
  }
  /* Adds up what `measure` gave. */
  METHOD f32 across_tiles(f32 own) const { return SPLITS ? team_sum<TEAM>(own) : own; }
};

#define EACH_HELD(v, i)                                                                            \
  EACH (v, Tile::V)                                                                                \
    EACH (i, Tile::W)
