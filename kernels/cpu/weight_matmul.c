/* Quantized and grouped products, as plain products of bands of the weight or of runs of rows. */
#include "kernels/cpu/quantization.h"

enum { X, WEIGHT, SCALES, BIAS, ZEROS };
/* So many of a weight's rows are dequantized at a time, to be multiplied while they are in the
 * cache. */
enum { BAND_ROWS = 128 };

typedef struct banded {
  const gir_job *job;
  gir_product all; /* Without b. */
  gir_scaling weight;
  int64_t band, scale_rows; /* The rows of the weight and of its grids that a band has. */
} banded;

static bool multiply_bands(const void *state, gir_scratch *scratch, int64_t band, int64_t end) {
  const banded *b = state;
  const gir_scaling *all = &b->weight;
  gir_dtype lane = gir_cpu_lane(b->all.c.dtype);
  int64_t depth = all->x.dims[1];
  void *room = gir_scratch_take(scratch, b->band * depth, (size_t)gir_dtype_size(lane));
  for (; room && band < end; band++) {
    int64_t first = band * b->band, rows = gir_min_i64(b->band, all->x.dims[0] - first);
    int64_t scale_rows = gir_min_i64(b->scale_rows, rows);
    gir_scaling part = {all->x.steps[0] == 1 ? gir_transposed(gir_matrix(room, lane, depth, rows))
                                             : gir_matrix(room, lane, rows, depth),
                        gir_tensor_narrow(&all->x, 0, first, rows),
                        gir_tensor_narrow(&all->scale, 0, band * b->scale_rows, scale_rows),
                        gir_tensor_narrow(&all->zero, 0, band * b->scale_rows, scale_rows)};
    gir_cpu_dequantize_tensor(NULL, &part, gir_op_dims(b->job->op, "blocks"),
                              gir_op_attr(b->job->op, "levels"));
    gir_product p = {gir_tensor_narrow(&b->all.c, 1, first, rows), b->all.a,
                     gir_transposed(part.result)};
    if (b->all.addend.rank)
      p.addend = gir_tensor_narrow(&b->all.addend, 1, first, rows);
    if (!gir_cpu_multiply(scratch, &p))
      return false;
  }
  return room != NULL;
}

/* A band is one row of blocks, unless each row of the weight can have scales of its own. */
static void cut_into_bands(banded *b) {
  gir_scaling *w = &b->weight;
  int64_t rows = w->x.dims[0], entries = w->scale.dims[0];
  if (entries == 1)
    w->scale = gir_tensor_broadcast(&w->scale, GIR_DIMS(rows, w->scale.dims[1]));
  w->zero = gir_tensor_broadcast(&w->zero, gir_tensor_dims(&w->scale));
  bool is_by_row = entries == 1 || entries == rows;
  b->band =
      is_by_row ? BAND_ROWS : gir_block_length(gir_op_dims(b->job->op, "blocks"), 0, rows, entries);
  b->band = gir_min_i64(b->band, rows);
  b->scale_rows = is_by_row ? b->band : 1;
}

gir_status gir_cpu_quantized_matmul(const gir_job *job) {
  const gir_tensor *x = &job->operands[X], *zeros = gir_job_operand(job, ZEROS);
  banded b = {job, .weight = {.x = job->operands[WEIGHT],
                              job->operands[SCALES],
                              zeros ? *zeros : gir_cpu_zero()}};
  gir_tensor rows, products;
  GIR_TRY(gir_job_stage(&rows, job, x, gir_cpu_lane(x->dtype)));
  GIR_TRY(gir_job_stand_in(&products, job, job->results, x->dtype));
  int64_t m = gir_tensor_extent(x, 0, x->rank - 1), n = b.weight.x.dims[0], k = b.weight.x.dims[1];
  b.all = (gir_product){gir_matrix(products.data, x->dtype, m, n),
                        gir_matrix(rows.data, rows.dtype, m, k)};
  if (gir_job_operand(job, BIAS))
    b.all.addend = gir_tensor_broadcast(&job->operands[BIAS], gir_tensor_dims(&b.all.c));
  cut_into_bands(&b);
  GIR_TRY(gir_job_share(job, multiply_bands, &b, gir_ceil_div(n, b.band),
                        gir_product_nanoseconds(m, b.band, k) + (double)(b.band * k)));
  gir_job_deliver(job, job->results, &products);
  return GIR_OK;
}

typedef struct grouped {
  const gir_job *job;
  gir_tensor matrices; /* The weight, or its gradient. */
  /* The product that a run of rows has with their expert's matrix. */
  gir_product (*product)(const gir_job *job, gir_tensor matrix, int64_t first, int64_t count);
  int64_t *experts;
} grouped;

static bool serve_experts(const void *state, gir_scratch *scratch, int64_t first, int64_t end) {
  const grouped *g = state;
  int64_t rows = g->job->operands->dims[0];
  size_t used = scratch->used;
  for (int64_t row = 0, next; row < rows; row = next, scratch->used = used) {
    int64_t expert = g->experts[row];
    next = row + 1;
    while (next < rows && g->experts[next] == expert)
      next++;
    if (expert < first || expert >= end)
      continue;
    gir_product p = g->product(g->job, gir_tensor_select(&g->matrices, expert, 2), row, next - row);
    if (!gir_cpu_multiply(scratch, &p))
      return false;
  }
  return true;
}

static gir_status run_grouped(grouped *g) {
  const gir_job *job = g->job;
  const int64_t *dims = g->matrices.dims, rows = job->operands->dims[0];
  g->experts = GIR_SCRATCH(job->scratch, int64_t, rows);
  if (!g->experts)
    return gir_job_out_of_memory(job);
  gir_cpu_load(g->experts, GIR_I64, &job->operands[2], 0, rows);
  for (int64_t *expert = g->experts; expert < g->experts + rows; expert++) {
    if (*expert < -dims[0] || *expert >= dims[0])
      return gir_job_error(job, "there is no expert %" PRId64 " among %" PRId64, *expert, dims[0]);
    *expert += *expert < 0 ? dims[0] : 0;
  }
  return gir_job_share(job, serve_experts, g, dims[0],
                       gir_product_nanoseconds(rows / gir_max_i64(dims[0], 1), dims[1], dims[2]));
}

static gir_product forward_product(const gir_job *job, gir_tensor matrix, int64_t first,
                                   int64_t count) {
  return (gir_product){gir_tensor_narrow(job->results, 0, first, count),
                       gir_tensor_narrow(job->operands, 0, first, count), gir_transposed(matrix)};
}

gir_status gir_cpu_grouped_matmul(const gir_job *job) {
  grouped g = {job, job->operands[1], forward_product};
  if (gir_job_operand(job, 3)) {
    GIR_TRY(gir_job_temporary(&g.matrices, job, gir_cpu_lane(job->results->dtype),
                              gir_tensor_dims(&job->operands[WEIGHT])));
    gir_scaling scaling = {g.matrices, job->operands[WEIGHT], job->operands[3], gir_cpu_zero()};
    gir_cpu_dequantize_tensor(job->pool, &scaling, (gir_dims){0}, NULL);
  }
  return run_grouped(&g);
}

static gir_product gradient_product(const gir_job *job, gir_tensor matrix, int64_t first,
                                    int64_t count) {
  return (gir_product){matrix, gir_transposed(gir_tensor_narrow(job->operands, 0, first, count)),
                       gir_tensor_narrow(&job->operands[1], 0, first, count), .addend = matrix};
}

gir_status gir_cpu_grouped_matmul_weight_grad(const gir_job *job) {
  gir_cpu_fill(job->pool, job->results, 0);
  return run_grouped(&(grouped){job, *job->results, gradient_product});
}
