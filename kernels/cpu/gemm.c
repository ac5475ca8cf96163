#include "kernels/cpu/gemm.h"

#include "kernels/cpu/elements.h"
#include "kernels/cpu/gemm_kernels.h"

/* A block of b stays in the second-level cache beside the next one. Deep blocks pass over c less
 * often, and wide ones over a. */
enum { BLOCK_BYTES = 96 << 10, BLOCK_DEPTH = 256 };

typedef struct gemm {
  const gir_gemm_kernels *kernels;
  const gir_product *product;
  int64_t size;       /* Of an element. */
  int64_t deep, wide; /* A block. */
  char *panels;
  const gir_kept *kept;
} gemm;

typedef struct block {
  int64_t k, column;
  gir_tensor b; /* Empty past the last block. */
  char *panels;
  int64_t panel_depth; /* The rows from one panel to the next. */
} block;

static block block_at(const gemm *g, int64_t k, int64_t column) {
  const gir_tensor *b = &g->product->b;
  if (column >= b->dims[1])
    return (block){0};
  block at = {k, column, gir_matrix_part(b, k, column, g->deep, g->wide), g->panels, g->deep};
  if (g->kept) {
    at.panel_depth = b->dims[0];
    at.panels += (column * at.panel_depth + k * g->kernels->columns) * g->size;
  }
  return at;
}

/* Each tile fetches one run of the next block's elements, until they are all fetched. */
typedef struct lookahead {
  const char *run;
  int64_t left, pitch;
  int64_t left_in_panel, panel_gap;
} lookahead;

static lookahead look_at(const gemm *g, const block *next) {
  const gir_tensor *b = &next->b;
  size_t across = b->steps[1] != 1;
  if (!g->kept || !g->kept->is_filled)
    return (lookahead){b->data, b->dims[across], b->steps[across] * g->size, INT64_MAX};
  return (lookahead){next->panels, b->dims[1], b->dims[0] * g->size, g->kernels->columns,
                     (next->panel_depth - b->dims[0]) * g->kernels->columns * g->size};
}

static const char *take_run(lookahead *ahead, const gemm *g) {
  const char *run = ahead->run;
  if (--ahead->left > 0) {
    ahead->run += ahead->pitch;
    if (--ahead->left_in_panel == 0) {
      ahead->run += ahead->panel_gap;
      ahead->left_in_panel = g->kernels->columns;
    }
  }
  return run;
}

static void multiply_block(const gemm *g, const block *here, const block *next) {
  const gir_product *p = g->product;
  const gir_tensor *addend = here->k > 0 ? &p->c : &p->addend;
  const int64_t rows = p->c.dims[0], columns = here->b.dims[1];
  lookahead ahead = look_at(g, next);
  gir_gemm_tile t = {.a_pitch = p->a.steps[0],
                     .addend_pitch = addend->steps[0],
                     .addend_step = addend->steps[1],
                     .c_pitch = p->c.steps[0],
                     .depth = here->b.dims[0]};
  for (int64_t row = 0; row < rows; row += g->kernels->rows) {
    t.a = p->a.data + (row * t.a_pitch + here->k) * g->size;
    t.rows = gir_min_i64(g->kernels->rows, rows - row);
    for (int64_t j = 0; j < columns; j += g->kernels->columns) {
      int64_t column = here->column + j;
      t.panel = here->panels + j * here->panel_depth * g->size;
      t.columns = gir_min_i64(g->kernels->columns, columns - j);
      t.c = p->c.data + (row * t.c_pitch + column) * g->size;
      if (addend->rank)
        t.addend = addend->data + (row * t.addend_pitch + column * t.addend_step) * g->size;
      t.ahead = ahead.left > 0 ? take_run(&ahead, g) : t.a;
      g->kernels->multiply(&t);
    }
  }
}

/* Packing would not repay a single row. */
static void multiply_row(const gir_gemm_kernels *kernels, const gir_product *p) {
  if (!p->addend.rank)
    memset(p->c.data, 0, (size_t)(p->c.dims[1] * gir_dtype_size(p->c.dtype)));
  else if (p->addend.data != p->c.data)
    gir_cpu_copy(NULL, &p->c, &p->addend);
  kernels->add_row(p);
}

/* The length of the fewest equal parts that are at most `most`, as a multiple of `step`. */
static int64_t even_part(int64_t length, int64_t most, int64_t step) {
  return gir_ceil_div(gir_ceil_div(length, gir_ceil_div(length, most)), step) * step;
}

bool gir_gemm_takes(const gir_product *p) {
  gir_dtype dtype = p->c.dtype;
  bool takes_addend = !p->addend.rank || (p->addend.dtype == dtype && p->addend.steps[1] == 0) ||
                      gir_has_dense_rows(&p->addend, dtype);
  return (dtype == GIR_F32 || dtype == GIR_F64) && gir_tensor_elements(&p->b) > 0 && takes_addend &&
         gir_has_dense_rows(&p->c, dtype) && gir_has_dense_rows(&p->a, dtype) &&
         gir_has_dense_lines(&p->b, dtype);
}

bool gir_cpu_gemm(gir_scratch *scratch, const gir_product *p, const gir_kept *kept) {
  gemm g = {gir_gemm_kernels_for(p->c.dtype, GIR_WIDEST_VECTOR), p, gir_dtype_size(p->c.dtype),
            .kept = kept};
  if (p->c.dims[0] == 1) {
    multiply_row(g.kernels, p);
    return true;
  }
  size_t used = scratch->used;
  g.deep = even_part(p->b.dims[0], BLOCK_DEPTH, 1);
  g.wide = even_part(p->b.dims[1], BLOCK_BYTES / (g.deep * g.size), g.kernels->columns);
  g.panels = kept ? kept->memory : gir_scratch_take(scratch, g.deep * g.wide, (size_t)g.size);
  if (!g.panels)
    return false;
  for (block here = block_at(&g, 0, 0), next; here.panels; here = next) {
    next = here.k + g.deep < p->b.dims[0] ? block_at(&g, here.k + g.deep, here.column)
                                          : block_at(&g, 0, here.column + g.wide);
    if (!kept || !kept->is_filled)
      g.kernels->pack(here.panels, here.panel_depth, &here.b);
    multiply_block(&g, &here, &next);
  }
  scratch->used = used;
  return true;
}

const char *gir_cpu_gemm_instructions(void) {
  return gir_gemm_kernels_for(GIR_F32, GIR_WIDEST_VECTOR)->instructions;
}
