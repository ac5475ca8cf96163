/* The kernels for elements of type T, in vectors of BYTES, on tiles of ROWS. Their names are made
 * by NAMED, and they are compiled for TARGET. */
#define LANES (BYTES / (int64_t)sizeof(T))
#define LINE (GIR_CACHE_LINE / (int64_t)sizeof(T))
#define THIN (LANES / 2)
#define WIDTH (GIR_PANEL_VECTORS * LANES)
#define VECTOR NAMED(vector)
#define QUAD NAMED(quad)

typedef T VECTOR __attribute__((vector_size(BYTES), aligned(sizeof(T)), may_alias));
typedef T QUAD __attribute__((vector_size(4 * sizeof(T)), aligned(sizeof(T)), may_alias));

/* For the edges of c, where a tile is not whole vectors or has fewer rows. */
TARGET static void NAMED(store_part)(const gir_gemm_tile *t, const T *sums) {
  for (int64_t i = 0; i < t->rows; i++, sums += WIDTH) {
    T *c = (T *)t->c + i * t->c_pitch;
    const T *addend = t->addend ? (const T *)t->addend + i * t->addend_pitch : NULL;
    for (int64_t j = 0; j < t->columns; j++)
      c[j] = addend ? sums[j] + addend[j * t->addend_step] : sums[j];
  }
}

TARGET IN_REGISTERS GIR_INLINE void NAMED(add_step)(VECTOR sums[ROWS][GIR_PANEL_VECTORS],
                                                    const T **a, const VECTOR *panel, int64_t k,
                                                    const int vectors) {
  GIR_UNROLLED (i, ROWS) {
    GIR_UNROLLED (j, vectors) {
      VECTOR sum = sums[i][j] + a[i][k] * panel[k * GIR_PANEL_VECTORS + j];
      KEEP_IN_ORDER(sum);
      sums[i][j] = sum;
    }
  }
}

TARGET IN_REGISTERS GIR_INLINE void NAMED(multiply_vectors)(const gir_gemm_tile *t,
                                                            const int vectors) {
  const int64_t depth = t->depth, below = ROWS * t->a_pitch;
  const VECTOR *panel = (const VECTOR *)t->panel;
  const T *a[ROWS];
  VECTOR sums[ROWS][GIR_PANEL_VECTORS];
  GIR_UNROLLED (i, ROWS) {
    a[i] = (const T *)t->a + gir_min_i64(i, t->rows - 1) * t->a_pitch;
    GIR_UNROLLED (j, GIR_PANEL_VECTORS)
      sums[i][j] = (VECTOR){0};
  }
  int64_t k = 0;
  for (; k + LINE <= depth; k += LINE) {
    /* These come from memory in pieces too short for the processor to foresee. */
    GIR_UNROLLED (i, ROWS)
      prefetch_past(a[i] + k, below * (int64_t)sizeof(T));
    prefetch_past(t->ahead, k * (int64_t)sizeof(T));
    _Pragma("GCC unroll 4") for (int64_t step = k; step < k + LINE; step++)
        NAMED(add_step)(sums, a, panel, step, vectors);
  }
  prefetch_past(t->ahead, depth * (int64_t)sizeof(T) - 1);
  for (; k < depth; k++)
    NAMED(add_step)(sums, a, panel, k, vectors);

  if (t->rows < ROWS || t->columns < vectors * LANES) {
    T part[ROWS][WIDTH];
    GIR_UNROLLED (i, ROWS) {
      GIR_UNROLLED (j, vectors)
        ((VECTOR *)part[i])[j] = sums[i][j];
    }
    NAMED(store_part)(t, part[0]);
    return;
  }
  const gir_gemm_tile tile = *t;
  GIR_UNROLLED (i, ROWS) {
    const T *addend = tile.addend ? (const T *)tile.addend + i * tile.addend_pitch : NULL;
    GIR_UNROLLED (j, vectors) {
      if (addend && tile.addend_step)
        sums[i][j] += ((const VECTOR *)addend)[j];
      else if (addend)
        sums[i][j] += *addend;
      ((VECTOR *)((T *)tile.c + i * tile.c_pitch))[j] = sums[i][j];
    }
  }
}

/* Multiplies one dense line by each of `count` others, of which there are at most ROWS. */
TARGET GIR_INLINE void NAMED(dot)(T *out, int64_t step, const T *line, const T *others,
                                  int64_t pitch, int64_t count, int64_t depth) {
  const T *other[ROWS];
  VECTOR sums[ROWS];
  GIR_UNROLLED (i, ROWS) {
    other[i] = others + gir_min_i64(i, count - 1) * pitch;
    sums[i] = (VECTOR){0};
  }
  const int64_t whole = depth - depth % LANES;
  for (int64_t k = 0; k < whole; k += LANES) {
    GIR_UNROLLED (i, ROWS)
      sums[i] += *(const VECTOR *)(line + k) * *(const VECTOR *)(other[i] + k);
  }
  GIR_UNROLLED (i, ROWS) {
    T sum = 0;
    GIR_UNROLLED (j, LANES)
      sum += sums[i][j];
    for (int64_t k = whole; k < depth; k++)
      sum += line[k] * other[i][k];
    out[i * step] = sum;
  }
}

TARGET static void NAMED(multiply_thin)(const gir_gemm_tile *t) {
  T part[ROWS][WIDTH];
  for (int64_t j = 0; j < t->columns; j++)
    NAMED(dot)
  (&part[0][j], WIDTH, (const T *)t->panel + j * t->depth, (const T *)t->a, t->a_pitch, t->rows,
   t->depth);
  NAMED(store_part)(t, part[0]);
}

TARGET IN_REGISTERS static void NAMED(multiply)(const gir_gemm_tile *t) {
  if (t->columns > 2 * LANES)
    NAMED(multiply_vectors)(t, 3);
  else if (t->columns > LANES)
    NAMED(multiply_vectors)(t, 2);
  else if (t->columns > THIN)
    NAMED(multiply_vectors)(t, 1);
  else
    NAMED(multiply_thin)(t);
}

/* Transposes four elements of four dense columns into a panel. */
TARGET GIR_INLINE void NAMED(turn)(T *panel, const T *columns, int64_t pitch) {
  QUAD in[4], mixed[4];
  GIR_UNROLLED (j, 4)
    in[j] = *(const QUAD *)(columns + j * pitch);
  GIR_UNROLLED (j, 2) {
    mixed[j] = GIR_SHUFFLE(in[2 * j], in[2 * j + 1], 0, 4, 1, 5);
    mixed[j + 2] = GIR_SHUFFLE(in[2 * j], in[2 * j + 1], 2, 6, 3, 7);
  }
  GIR_UNROLLED (j, 2) {
    T *row = panel + 2 * j * WIDTH;
    *(QUAD *)row = GIR_SHUFFLE(mixed[2 * j], mixed[2 * j + 1], 0, 1, 4, 5);
    *(QUAD *)(row + WIDTH) = GIR_SHUFFLE(mixed[2 * j], mixed[2 * j + 1], 2, 3, 6, 7);
  }
}

/* A cache line of each column at a time, so that no line is fetched twice. */
TARGET static void NAMED(pack_columns)(T *panel, const T *from, int64_t pitch, int64_t depth,
                                       int64_t columns) {
  const int64_t turned_depth = depth - depth % LINE, turned_columns = columns - columns % 4;
  for (int64_t k = 0; k < turned_depth; k += LINE) {
    for (int64_t j = 0; j < turned_columns; j += 4) {
      GIR_UNROLLED (i, LINE / 4)
        NAMED(turn)(panel + (k + 4 * i) * WIDTH + j, from + j * pitch + k + 4 * i, pitch);
    }
  }
  for (int64_t j = 0; j < columns; j++)
    for (int64_t k = j < turned_columns ? turned_depth : 0; k < depth; k++)
      panel[k * WIDTH + j] = from[j * pitch + k];
}

TARGET static void NAMED(pack)(void *panels, int64_t panel_depth, const gir_tensor *b) {
  const int64_t depth = b->dims[0], down = b->steps[0], across = b->steps[1];
  const int64_t rest = b->dims[1] % WIDTH, whole = b->dims[1] - rest,
                padded = rest > THIN ? rest : 0;
  const T *from = (const T *)b->data;
  T *last = (T *)panels + whole * panel_depth;
  if (padded)
    memset(last, 0, (size_t)(depth * WIDTH) * sizeof(T));
  for (int64_t j = padded; j < rest; j++)
    for (int64_t k = 0; k < depth; k++)
      last[j * depth + k] = from[k * down + (whole + j) * across];
  if (across != 1) {
    for (int64_t j = 0; j < whole + padded; j += WIDTH)
      NAMED(pack_columns)
    ((T *)panels + j * panel_depth, from + j * across, across, depth, j < whole ? WIDTH : padded);
    return;
  }
  for (int64_t k = 0; k < depth; k++) {
    const T *row = from + k * down;
    for (int64_t j = 0; j < whole; j += WIDTH) {
      GIR_UNROLLED (i, GIR_PANEL_VECTORS)
        ((VECTOR *)((T *)panels + j * panel_depth + k * WIDTH))[i] = ((const VECTOR *)(row + j))[i];
    }
    GIR_SIMD for (int64_t j = 0; j < padded; j++) last[k * WIDTH + j] = row[whole + j];
  }
}

TARGET static void NAMED(add_row)(const gir_product *p) {
  const int64_t depth = p->b.dims[0], columns = p->b.dims[1];
  const T *a = (const T *)p->a.data, *b = (const T *)p->b.data;
  T *c = (T *)p->c.data;
  if (p->b.steps[1] == 1) {
    for (int64_t k = 0; k < depth; k++) {
      const T *row = b + k * p->b.steps[0], factor = a[k];
      GIR_SIMD for (int64_t j = 0; j < columns; j++) c[j] += factor * row[j];
    }
    return;
  }
  for (int64_t j = 0; j < columns; j += ROWS) {
    T sums[ROWS];
    int64_t count = gir_min_i64(ROWS, columns - j);
    NAMED(dot)(sums, 1, a, b + j * p->b.steps[1], p->b.steps[1], count, depth);
    for (int64_t i = 0; i < count; i++)
      c[j + i] += sums[i];
  }
}

static const gir_gemm_kernels NAMED(kernels) = {INSTRUCTIONS,    ROWS,        WIDTH,
                                                NAMED(multiply), NAMED(pack), NAMED(add_row)};

#undef LANES
#undef LINE
#undef THIN
#undef WIDTH
#undef VECTOR
#undef QUAD
#undef T
#undef NAMED
