/* Sums of columns, and the norms whose statistics cover columns. */
#include "kernels/cuda/tiled/launch.h"
#include "ops/window.h"

#include <stdio.h>

enum {
  FEWEST_SHARED_ROWS = 16,
  MOST_ROWS_IN_ONE_PART = 1024,
  FEW_ROWS = 64,
  BUSY_THREADS = 240, /* On each SM, if each has eight vectors in flight. */
  MOST_SUMS_FOR_A_WARP = 64
};

/* A dense tensor as [batches, rows, columns], and how blocks share it. */
typedef struct strips {
  gir_cuda_column_params params;
  gir_cuda_column_sums kind;
  int64_t width, lanes, steps;
  char type[48]; /* The Strip. */
} strips;

static bool shape_strips(strips *s, int64_t batches, int64_t rows, int64_t columns) {
  *s =
      (strips){{.batches = (int)batches, .rows = (int)rows, .columns = (int)columns, .divisor = 1}};
  return has_short_indices(rows, columns) && has_short_indices(batches * columns, 1);
}

/* The parts of all the strips fill the GPU once. */
static void cut_strips(strips *s, const gir_cuda *gpu, const gir_tensor *x,
                       gir_cuda_column_sums kind, bool is_one_part) {
  gir_cuda_column_params *p = &s->params;
  s->kind = kind;
  s->width = widest_chunk(x, p->columns);
  /* Narrow strips make more blocks, and a block reads more rows at once. */
  int64_t vectors = p->rows <= FEW_ROWS ? GIR_CUDA_WARP : GIR_CUDA_WARP / (is_one_part ? 4 : 2);
  for (s->lanes = 1; s->lanes * s->width < gir_min_i64(p->columns, vectors * per_vector(x));)
    s->lanes *= 2;
  s->steps = kind == GIR_CUDA_SUM                                    ? 8
             : kind == GIR_CUDA_MOMENTS || kind == GIR_CUDA_TWO_SUMS ? 4
                                                                     : 2;
  s->steps *= s->width < per_vector(x) ? 2 : 1;
  int64_t depth = GIR_CUDA_THREADS / s->lanes;
  p->strips = (int)gir_ceil_div(p->columns, s->lanes * s->width);
  p->chunk = (int)(depth * s->steps);
  int64_t parts = gir_min_i64(STREAMING_BLOCKS * gpu->processors / p->strips / p->batches,
                              gir_ceil_div(p->rows, p->chunk));
  p->parts = is_one_part ? 1 : (int)gir_max_i64(parts, 1);
  snprintf(s->type, sizeof s->type, "Strip<%s, %d, %d, %d>", type_of(x), (int)s->width,
           (int)s->lanes, (int)s->steps);
}

static gir_tiled_kernel on_strips(strips *s) {
  gir_cuda_column_params *p = &s->params;
  int64_t blocks = (int64_t)p->batches * p->parts * p->strips;
  return GIR_TILED(gir_cuda_column_params, p, blocks * GIR_CUDA_THREADS, STREAMING_BLOCKS);
}

static gir_status sum_strips(gir_cuda_job *job, strips *s, const gir_tensor *first,
                             const gir_tensor *second) {
  s->params.sums[0] = data_of(first);
  s->params.sums[1] = data_of(second);
  return gir_tiled_launch(job, on_strips(s), "sum_columns<%s, %s, %d>", s->type,
                          type_of(first ? first : second), (int)s->kind);
}

static gir_status sum_parts(gir_tensor partials[2], gir_cuda_job *job, strips *s) {
  const gir_cuda_column_params *p = &s->params;
  size_t count = s->kind == GIR_CUDA_SUM ? 1 : 2;
  for (size_t i = 0; i < count; i++)
    GIR_TRY(gir_cuda_temporary(&partials[i], job, GIR_F32,
                               GIR_DIMS((int64_t)p->batches * p->parts, p->columns)));
  return sum_strips(job, s, partials, count == 2 ? &partials[1] : NULL);
}

/* False unless the summed axes lie together in memory, and the others in their own order. */
static bool find_summed_rows(strips *s, const gir_tensor *x, gir_axes summed) {
  enum { BATCHES, ROWS, COLUMNS };
  int64_t order[GIR_MAX_RANK], sizes[] = {1, 1, 1}, last_kept = -1;
  gir_tensor_memory_order(order, x);
  gir_tensor sorted = gir_tensor_permute(x, order);
  for (size_t i = 0, at = BATCHES; i < x->rank; i++) {
    bool is_summed = summed & gir_only_axis((size_t)order[i]);
    if (sorted.dims[i] == 1)
      continue;
    if (is_summed ? at == COLUMNS : order[i] < last_kept)
      return false;
    at = is_summed ? ROWS : at == BATCHES ? BATCHES : COLUMNS;
    last_kept = is_summed ? last_kept : order[i];
    sizes[at] *= sorted.dims[i];
  }
  return is_plain_float(&sorted) && sizes[COLUMNS] > 1 &&
         shape_strips(s, sizes[BATCHES], sizes[ROWS], sizes[COLUMNS]);
}

static gir_status sum_whole_columns(gir_cuda_job *job, gir_cuda_column_params *p,
                                    const gir_tensor *result, const gir_tensor *x) {
  int64_t width = widest_chunk(x, p->columns), vectors = p->columns / width;
  p->span = gir_cuda_divisor_of(vectors);
  p->sums[0] = result->data;
  return gir_tiled_launch(
      job, GIR_TILED(gir_cuda_column_params, p, p->batches * vectors, STREAMING_BLOCKS),
      "sum_whole_columns<%s, %s, %d, %d>", type_of(x), type_of(result), (int)width,
      p->rows <= 4 ? 4 : 8);
}

/* Many rows take a second launch, over the parts' sums. */
gir_status gir_tiled_column_sums(bool *is_done, gir_cuda_job *job, const gir_tensor *result,
                                 const gir_tensor *x, gir_axes summed, int64_t divisor) {
  strips s;
  gir_cuda_column_params *p = &s.params;
  *is_done = is_plain_float(result) && find_summed_rows(&s, x, summed);
  if (!*is_done)
    return GIR_OK;
  p->dy = x->data;
  int64_t vectors = gir_tensor_elements(result) / per_vector(x);
  bool is_wide = vectors >= BUSY_THREADS * job->gpu->processors;
  gir_tensor partials[2];
  if (p->rows > MOST_ROWS_IN_ONE_PART && !is_wide) {
    cut_strips(&s, job->gpu, x, GIR_CUDA_SUM, false);
    GIR_TRY(sum_parts(partials, job, &s));
    x = partials;
    p->dy = x->data;
    p->rows = p->parts;
  }
  p->divisor = (float)divisor;
  if (is_wide || p->rows < FEWEST_SHARED_ROWS)
    return sum_whole_columns(job, p, result, x);
  cut_strips(&s, job->gpu, x, GIR_CUDA_SUM, true);
  return sum_strips(job, &s, result, NULL);
}

gir_status gir_tiled_total_weights(gir_cuda_job *job, const gir_row_op *norm,
                                   const gir_tensor partials[2]) {
  strips s;
  shape_strips(&s, 1, partials->dims[0], partials->dims[1]);
  cut_strips(&s, job->gpu, partials, GIR_CUDA_TWO_SUMS, true);
  s.params.dy = partials[0].data;
  s.params.x = partials[1].data;
  return sum_strips(job, &s, norm->dbias, norm->dscale);
}

static void name_operands(gir_cuda_column_params *p, const gir_row_op *norm) {
  p->x = norm->x->data;
  p->dy = norm->dy ? norm->dy->data : p->x;
  p->scale = data_of(norm->scale);
  p->bias = data_of(norm->bias);
  p->result = norm->result->data;
  p->mean = (float *)data_of(norm->mean);
  p->rstd = (float *)data_of(norm->rstd);
  p->eps = norm->eps;
}

gir_status gir_tiled_weight_gradients(gir_cuda_job *job, const gir_row_op *norm) {
  strips s;
  gir_tensor partials[2];
  int64_t columns = gir_tensor_elements(norm->dscale);
  shape_strips(&s, 1, gir_tensor_elements(norm->x) / columns, columns);
  cut_strips(&s, job->gpu, norm->x, GIR_CUDA_ROW_SLOPES, false);
  name_operands(&s.params, norm);
  GIR_TRY(sum_parts(partials, job, &s));
  return gir_tiled_total_weights(job, norm, partials);
}

/* A row-major batch norm has a row for each sample, in which a channel is a plane of columns. */
static bool find_channels(strips *s, const gir_row_op *norm, bool is_last) {
  const gir_tensor *x = norm->x;
  int64_t samples = x->dims[0], channels = x->dims[1], batches = norm->groups ? samples : 1;
  int64_t pixels = gir_tensor_extent(x, GIR_LEADING_AXES, x->rank), plane = is_last ? 1 : pixels;
  if (gir_tensor_elements(x) == 0 || (norm->groups && !is_last) ||
      !shape_strips(s, batches, samples / batches * pixels / plane, channels * plane))
    return false;
  s->params.plane = gir_cuda_divisor_of(plane);
  s->params.span = gir_cuda_divisor_of(norm->groups ? channels / norm->groups : plane);
  return true;
}

static gir_status total_statistics(gir_cuda_job *job, gir_cuda_column_params *p,
                                   const gir_row_op *norm) {
  for (size_t i = 0; i < GIR_COUNT_OF(p->terms); i++) {
    gir_tensor terms;
    GIR_TRY(gir_cuda_temporary(&terms, job, GIR_F32, GIR_DIMS(p->batches, norm->x->dims[1])));
    p->terms[i] = (float *)terms.data;
  }
  if (!norm->groups) {
    p->dweights[0] = data_of(norm->dscale);
    p->dweights[1] = data_of(norm->dbias);
  }
  int64_t span = p->span.value, statistics = p->batches * (p->columns / span);
  int team = p->parts * span > MOST_SUMS_FOR_A_WARP ? GIR_CUDA_THREADS : GIR_CUDA_WARP;
  return gir_tiled_launch(job, GIR_TILED(gir_cuda_column_params, p, statistics * team, ANY_BLOCKS),
                          "total_%s<%d, %s, %s>", norm->dy ? "slopes" : "moments", team,
                          type_of(norm->scale), type_of(norm->bias));
}

gir_status gir_tiled_channel_norm(bool *is_done, gir_cuda_job *job, const gir_row_op *norm) {
  strips s;
  gir_row_op op = *norm;
  gir_tensor dy, partials[2];
  bool is_last = lies_as(op.x, op.x->dtype, true);
  *is_done = op.is_by_channel && gir_dtype_is_float(op.x->dtype) && gir_has_plain_weights(&op) &&
             lies_as(op.x, op.x->dtype, is_last) && lies_as(op.result, op.x->dtype, is_last) &&
             find_channels(&s, &op, is_last);
  if (!*is_done)
    return GIR_OK;
  if (!lies_as(op.dy, op.x->dtype, is_last)) {
    GIR_TRY(gir_cuda_temporary_like(&dy, job, op.x->dtype, op.x));
    GIR_TRY(gir_cuda_copy(job, &dy, op.dy));
    op.dy = &dy;
  }
  cut_strips(&s, job->gpu, op.x, op.dy ? GIR_CUDA_COLUMN_SLOPES : GIR_CUDA_MOMENTS, false);
  name_operands(&s.params, &op);
  GIR_TRY(sum_parts(partials, job, &s));
  GIR_TRY(total_statistics(job, &s.params, &op));
  GIR_TRY(gir_tiled_launch(job, on_strips(&s), "map_columns<%s, %d>", s.type, op.dy != NULL));
  return op.dscale && op.groups ? gir_tiled_total_weights(job, &op, partials) : GIR_OK;
}
