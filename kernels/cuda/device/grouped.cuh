/* grouped_matmul and its weight's gradient. Each SM has one block, which takes tile after tile, and
 * copies their factors to shared memory some stages ahead of its products. Rows are gathered by
 * those copies, so they need not be sorted. */

constexpr int TILE_ROWS = GIR_CUDA_TILE_ROWS, TILE_COLUMNS = GIR_CUDA_TILE_COLUMNS;

/* For the gradient, a group's rows are the depth, and it has several tiles one below the other. */
template <class T, bool IS_GRADIENT> struct GroupTile {
  gir_cuda_group group;
  int row, column, rows, depth; /* Where it starts, and where the factors end. */

  static METHOD int per_group(const gir_cuda_grouped_params &p) {
    return IS_GRADIENT ? (p.outputs + TILE_ROWS - 1) / TILE_ROWS : 1;
  }
  static METHOD int columns(const gir_cuda_grouped_params &p) {
    return IS_GRADIENT ? p.inputs : p.outputs;
  }
  static METHOD int across(const gir_cuda_grouped_params &p) {
    return (columns(p) + TILE_COLUMNS - 1) / TILE_COLUMNS;
  }

  /* Tiles go down a band before they go across, so those in progress share factors in the cache. */
  METHOD GroupTile(const gir_cuda_grouped_params &p, int number, int down) {
    constexpr int BAND = 16;
    int top = number / (BAND * across(p)) * BAND, height = int(lesser(BAND, down - top));
    int within = number - top * across(p), place = top + within % height;
    group = p.groups[place / per_group(p)];
    row = place % per_group(p) * TILE_ROWS;
    column = within / height * TILE_COLUMNS;
    rows = IS_GRADIENT ? p.outputs : group.count;
    depth = IS_GRADIENT ? group.count : p.inputs;
  }
};

/* A factor in global memory, whose lines are those that `order` lists, if that is not null. */
struct Lines {
  const char *data;
  i64 step;
  const int *order;
};

template <class T, int ROWS, bool IS_GATHERED, bool IS_TURNED>
DEVICE void start_factor(Factor<T, IS_TURNED> to, Lines from, int row, int rows, int depth,
                         int depths) {
  constexpr int AT_ONCE = GIR_CUDA_THREADS / LINE_VECTORS, HEIGHT = IS_TURNED ? per_line<T> : ROWS;
  int own = threadIdx.x / LINE_VECTORS, vector = threadIdx.x % LINE_VECTORS;
  int along = (IS_TURNED ? row : depth) + vector * per_vector<T>;
  const char *starts[HEIGHT / AT_ONCE];
  bool exists[HEIGHT / AT_ONCE];
  EACH (i, HEIGHT / AT_ONCE) {
    int line = (IS_TURNED ? depth : row) + i * AT_ONCE + own;
    exists[i] = line < (IS_TURNED ? depths : rows);
    line = !exists[i] ? 0 : IS_GATHERED ? from.order[line] : line;
    starts[i] = from.data + line * from.step + i64(along) * i64(sizeof(T));
  }
  EACH (i, HEIGHT / AT_ONCE)
    EACH (panel, ROWS / HEIGHT)
      start_copy(to.lines + swizzle(own, vector) + (panel * HEIGHT + i * AT_ONCE) * LINE_BYTES,
                 starts[i] + panel * LINE_BYTES,
                 exists[i] && along + panel * per_line<T> < (IS_TURNED ? rows : depths));
}

template <class T, bool IS_GRADIENT, bool IS_ASYNC>
DEVICE void store_tile(const gir_cuda_grouped_params &p, GroupTile<T, IS_GRADIENT> tile,
                       Sums<T, IS_ASYNC> &sums) {
  EACH (half, 2 * sums.DOWN) {
    int row = tile.row + sums.row(half);
    i64 line = row >= tile.rows ? -1
               : IS_GRADIENT    ? i64(tile.group.expert) * p.outputs + row
                                : p.order[tile.group.first + row];
    EACH (group, sums.VECTORS) {
      Packed<T> vector = sums.vector(half, group);
      int column = tile.column + sums.vector_column(group);
      if (line >= 0 && column < tile.columns(p))
        vector.store((T *)(p.c + line * p.c_step) + column);
    }
  }
}

/* A weight is turned if its outputs are what lie side by side. */
template <class T, bool IS_GRADIENT, bool IS_TURNED, bool IS_ASYNC, int STAGES>
DEVICE void multiply_groups(const gir_cuda_grouped_params &p) {
  typedef GroupTile<T, IS_GRADIENT> Tile;
  /* A product in the background still reads the stage before the current one. */
  constexpr int AHEAD = STAGES - 1 - IS_ASYNC, DEPTH = per_line<T>;
  int down = *p.group_count * Tile::per_group(p), tiles = down * Tile::across(p);
  if (int(blockIdx.x) >= tiles)
    return;
  auto left = [](int stage) {
    return Factor<T, IS_GRADIENT>{shared_memory() + stage * GIR_CUDA_STAGE_BYTES};
  };
  auto right = [&](int stage) {
    return Factor<T, IS_TURNED>{left(stage).lines + TILE_ROWS * LINE_BYTES};
  };

  struct {
    Tile tile;
    int number, depth, stage;
  } next = {Tile(p, blockIdx.x, down), int(blockIdx.x), 0, 0};
  auto start_stage = [&] {
    if (next.number < tiles) {
      const Tile &t = next.tile;
      const int *order = p.order + t.group.first;
      start_factor<T, TILE_ROWS, true>(left(next.stage), {p.a, p.a_step, order}, t.row, t.rows,
                                       next.depth, t.depth);
      start_factor<T, TILE_COLUMNS, IS_GRADIENT>(
          right(next.stage), {p.b + t.group.expert * p.expert_step, p.b_step, order}, t.column,
          t.columns(p), next.depth, t.depth);
      next.stage = next.stage + 1 == STAGES ? 0 : next.stage + 1;
      next.depth += DEPTH;
      if (next.depth >= t.depth && (next.number += p.blocks) < tiles)
        next.tile = Tile(p, next.number, down), next.depth = 0;
    }
    end_batch_of_copies();
  };
#pragma unroll 1
  for (int i = 0; i < AHEAD; i++)
    start_stage();

  for (int number = blockIdx.x, stage = 0; number < tiles; number += p.blocks) {
    Tile tile(p, number, down);
    Sums<T, IS_ASYNC> sums;
    int depth = 0;
    do {
      await_copies<AHEAD - 1>();
      if (!IS_ASYNC)
        start_stage();
      sums.add(left(stage), right(stage), tile.rows - tile.row, tile.columns(p) - tile.column,
               int(lesser(DEPTH, tile.depth - depth)));
      if (IS_ASYNC)
        start_stage();
      sums.template await<1>();
      stage = stage + 1 == STAGES ? 0 : stage + 1;
    } while ((depth += DEPTH) < tile.depth);
    sums.template await<0>();
    store_tile(p, tile, sums);
  }
}
