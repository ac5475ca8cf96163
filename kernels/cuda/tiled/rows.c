/* The shapes of tiles and the launch bounds here were chosen by timing on an H100. A bound moves a
 * kernel's time by 10% either way, so change them only with a GPU at hand. */
#include "kernels/cuda/tiled/launch.h"
#include "ops/window.h"

#include <stdio.h>

enum {
  SMALLEST_TEAM = 8,
  MOST_VECTORS = 8, /* That a thread holds of one input. */
  STREAMED_VECTORS = 4,
  SPLIT_GRADIENT_BLOCKS = 3,
  /* The blocks of a split row wait for each other, and an SM holds at least this many. */
  SURE_BLOCKS = 2,
  SHORT_KEY_POSITIONS = 1 << 16,
  FEWEST_SUMMED_ROWS = 16,
  MOST_ROWS_IN_ONE_PART = 1024,
  FEW_ROWS = 64
};

/* A dense tensor as a matrix. */
typedef struct extent {
  int64_t rows, columns;
} extent;

/* False unless the columns are the last axes. Axes of one element may be on either side. */
static bool find_extent(extent *out, const gir_tensor *x, gir_axes columns) {
  *out = (extent){1, 1};
  for (size_t axis = 0; axis < x->rank; axis++) {
    bool is_column = columns & gir_only_axis(axis);
    if (!is_column && out->columns > 1 && x->dims[axis] > 1)
      return false;
    *(is_column ? &out->columns : &out->rows) *= x->dims[axis];
  }
  return true;
}

static bool has_plain_tensors(const gir_row_op *op) {
  gir_dtype dtype = op->x->dtype;
  return is_plain_float(op->x) && is_absent_or_plain(op->dy, dtype) &&
         is_absent_or_plain(op->result, dtype) && is_plain_float(op->scale) &&
         is_plain_float(op->bias) && is_absent_or_plain(op->mean, GIR_F32) &&
         is_absent_or_plain(op->rstd, GIR_F32) && is_absent_or_plain(op->positions, GIR_I64);
}

typedef struct tiling {
  extent extent;
  int64_t plane; /* The elements of one channel of one sample. */
  int64_t team, vectors, tiles;
  int flags, blocks;
} tiling;

static bool find_rows(tiling *t, const gir_row_op *op) {
  const gir_tensor *x = op->x;
  int64_t width = per_vector(x);
  *t = (tiling){.plane = 1, .blocks = ANY_BLOCKS};
  if (gir_tensor_elements(x) == 0)
    return false;
  if (op->is_by_channel) {
    int64_t rows = op->groups ? x->dims[0] * op->groups : x->dims[1];
    t->extent = (extent){rows, gir_tensor_elements(x) / rows};
    t->plane = gir_tensor_extent(x, GIR_LEADING_AXES, x->rank);
    t->flags = op->groups ? GIR_CUDA_GROUP : GIR_CUDA_CHANNEL;
    return t->plane % width == 0;
  }
  if (!find_extent(&t->extent, x, op->columns) || t->extent.columns < width)
    return false;
  t->flags = t->extent.columns % width ? GIR_CUDA_RAGGED : 0;
  return !t->flags || (op->kernel != GIR_ROW_NORM && op->kernel != GIR_ROW_NORM_GRAD);
}

/* A short row has one vector for each thread, and a longer one up to three, until the team is a
 * whole block. top_k has small teams, since each result costs a total over the team. */
static void choose_team(tiling *t, const gir_row_op *op, int64_t row_vectors) {
  int64_t share = row_vectors <= GIR_CUDA_WARP ? 1 : 3;
  if (op->kernel == GIR_ROW_TOP_K)
    share = op->x->dtype == GIR_F32 ? 4 * MOST_VECTORS : MOST_VECTORS;
  t->team = SMALLEST_TEAM;
  while (t->team < GIR_CUDA_THREADS && (t->team * share < row_vectors || t->team < op->k))
    t->team *= 2;
  t->vectors = gir_ceil_div(row_vectors, t->team);
}

static int64_t rounded_up(int64_t row_vectors, int64_t vectors) {
  return vectors * gir_ceil_div(row_vectors, vectors * GIR_CUDA_THREADS);
}

/* For a row that one team cannot hold. */
static void cut_row(tiling *t, const gir_row_op *op, int64_t row_vectors) {
  enum { TOP_K_TEAM = GIR_CUDA_THREADS / 2 };
  bool is_one_pass =
      op->kernel == GIR_ROW_SUM || op->kernel == GIR_ROW_CUMSUM || op->kernel == GIR_ROW_TOP_K;
  t->flags |= is_one_pass ? GIR_CUDA_LOOP : GIR_CUDA_SPLIT;
  t->vectors = STREAMED_VECTORS;
  if (op->kernel == GIR_ROW_TOP_K) {
    t->vectors = t->team < TOP_K_TEAM ? MOST_VECTORS : STREAMED_VECTORS;
    t->team = gir_min_i64(t->team, TOP_K_TEAM);
  } else if (is_one_pass) {
    t->blocks = STREAMING_BLOCKS;
  } else if (op->dy) {
    bool has_wide_scale = op->scale && per_vector(op->scale) < per_vector(op->x);
    t->blocks = has_wide_scale ? ANY_BLOCKS : SPLIT_GRADIENT_BLOCKS;
  } else if (op->is_by_channel || op->x->dtype == GIR_F32) {
    t->vectors = MOST_VECTORS;
  } else {
    t->vectors += rounded_up(row_vectors, t->vectors + 1) < rounded_up(row_vectors, t->vectors);
    t->blocks = op->kernel == GIR_ROW_SOFTMAX ? STREAMING_BLOCKS : ANY_BLOCKS;
  }
}

static bool choose_tiling(tiling *t, const gir_cuda *gpu, const gir_row_op *op) {
  if (!has_plain_tensors(op) || op->k > GIR_CUDA_WARP || !find_rows(t, op) ||
      !has_short_indices(t->extent.rows, t->extent.columns))
    return false;
  int64_t width = per_vector(op->x), most_skew = t->flags & GIR_CUDA_RAGGED ? width - 1 : 0;
  int64_t row_vectors = gir_ceil_div(t->extent.columns + most_skew, width);
  choose_team(t, op, row_vectors);
  if (t->vectors > (op->kernel == GIR_ROW_SOFTMAX_GRAD ? STREAMED_VECTORS : MOST_VECTORS))
    cut_row(t, op, row_vectors);
  t->tiles = gir_ceil_div(row_vectors, t->team * t->vectors);

  if (op->kernel == GIR_ROW_TOP_K) {
    /* Long keys and masks together need more registers, as do many keys. */
    bool is_crowded = op->x->dtype == GIR_F32 && most_skew > 0;
    t->blocks = op->k > MOST_VECTORS ? ANY_BLOCKS : STREAMING_BLOCKS - is_crowded;
    return op->x->dtype == GIR_F32 || t->tiles * t->team * t->vectors <= SHORT_KEY_POSITIONS;
  }
  if (t->flags & GIR_CUDA_SPLIT)
    return t->tiles <= gir_min_i64(t->team, SURE_BLOCKS * gpu->processors);
  /* The general sum shares a few long rows among all the SMs. */
  return op->kernel != GIR_ROW_SUM || t->tiles == 1 || t->extent.rows >= gpu->processors;
}

static void name_row_kernel(char *out, size_t size, const gir_row_op *op, const tiling *t) {
  static const char *const names[] = {
      [GIR_ROW_SOFTMAX] = "softmax", [GIR_ROW_SOFTMAX_GRAD] = "softmax_grad",
      [GIR_ROW_NORM] = "norm",       [GIR_ROW_NORM_GRAD] = "norm_grad",
      [GIR_ROW_SUM] = "sum",         [GIR_ROW_CUMSUM] = "cumsum",
      [GIR_ROW_TOP_K] = "top_k"};
  char rest[32] = "";
  if (op->kernel == GIR_ROW_SOFTMAX || op->kernel == GIR_ROW_SOFTMAX_GRAD)
    snprintf(rest, sizeof rest, ", %d", op->is_logarithmic);
  else if (op->kernel == GIR_ROW_NORM)
    snprintf(rest, sizeof rest, ", %d, %s, %s", op->is_centred, type_of(op->scale),
             type_of(op->bias));
  else if (op->kernel == GIR_ROW_NORM_GRAD)
    snprintf(rest, sizeof rest, ", %d, %s", op->is_centred, type_of(op->scale));
  else if (op->kernel == GIR_ROW_TOP_K)
    snprintf(rest, sizeof rest, ", %d", (int)op->k);
  snprintf(out, size, "tiled_%s<RowTile<%s, %d, %d, %d>%s>", names[op->kernel], type_of(op->x),
           (int)t->team, (int)t->vectors, t->flags, rest);
}

gir_status gir_tiled_rows(bool *is_done, gir_cuda_job *job, const gir_row_op *op) {
  tiling t;
  *is_done = choose_tiling(&t, job->gpu, op);
  if (!*is_done)
    return GIR_OK;
  gir_cuda_tile_params params = {.inputs = {op->x->data, data_of(op->dy)},
                                 .scale = data_of(op->scale),
                                 .bias = data_of(op->bias),
                                 .result = data_of(op->result),
                                 .positions = (gir_index *)data_of(op->positions),
                                 .mean = (float *)data_of(op->mean),
                                 .rstd = (float *)data_of(op->rstd),
                                 .eps = op->eps,
                                 .divisor = (float)op->divisor,
                                 .rows = (int)t.extent.rows,
                                 .columns = (int)t.extent.columns,
                                 .tiles = gir_cuda_divisor_of(t.tiles),
                                 .plane = gir_cuda_divisor_of(t.plane),
                                 .groups = gir_cuda_divisor_of(gir_max_i64(op->groups, 1))};
  int64_t teams = t.extent.rows;
  if (t.flags & GIR_CUDA_SPLIT) {
    gir_tensor slots;
    teams *= t.tiles;
    GIR_TRY(gir_cuda_temporary(&slots, job, GIR_U64, GIR_DIMS(teams + teams % 2)));
    GIR_TRY(gir_cuda_fill(job, &slots, -1));
    params.slots = (unsigned long long *)slots.data;
  }
  char call[128];
  name_row_kernel(call, sizeof call, op, &t);
  int blocks = tight_bound(job->gpu, t.blocks);
  return gir_tiled_launch(job, GIR_TILED(gir_cuda_tile_params, &params, teams * t.team, blocks),
                          "%s", call);
}

static bool has_summable_columns(extent e, const gir_tensor *dy) {
  return has_short_indices(e.rows, e.columns) && e.rows >= FEWEST_SUMMED_ROWS &&
         e.columns % per_vector(dy) == 0;
}

/* Gives how many vectors wide a strip is. The parts of all the strips fill the GPU once. */
static int64_t cut_columns(gir_cuda_column_params *params, const gir_cuda *gpu, extent e,
                           const gir_tensor *dy, bool is_one_part) {
  int64_t vectors = e.columns / per_vector(dy), lanes = 1;
  /* Narrow strips make more blocks, and a block reads more rows at once. */
  int64_t widest = e.rows <= FEW_ROWS ? GIR_CUDA_WARP : GIR_CUDA_WARP / (is_one_part ? 4 : 2);
  while (lanes < vectors && lanes < widest)
    lanes *= 2;
  int64_t strips = gir_ceil_div(vectors, lanes);
  int64_t parts = gir_min_i64(STREAMING_BLOCKS * gpu->processors / strips,
                              e.rows / (2 * (GIR_CUDA_THREADS / lanes)));
  *params = (gir_cuda_column_params){.dy = dy->data,
                                     .divisor = 1,
                                     .rows = (int)e.rows,
                                     .columns = (int)e.columns,
                                     .strips = (int)strips,
                                     .parts = is_one_part ? 1 : (int)gir_max_i64(parts, 1)};
  return lanes;
}

static gir_status launch_columns(gir_cuda_job *job, gir_cuda_column_params *params, int64_t lanes,
                                 const gir_tensor *dy, const gir_tensor *sums, int count) {
  for (int i = 0; i < count; i++)
    params->sums[i] = sums[i].data;
  int64_t threads = (int64_t)params->strips * params->parts * GIR_CUDA_THREADS;
  return gir_tiled_launch(job, GIR_TILED(gir_cuda_column_params, params, threads, STREAMING_BLOCKS),
                          "sum_columns<%s, %s, %d, %d>", type_of(dy), type_of(sums), count,
                          (int)lanes);
}

/* Many rows take a second launch, over the parts' sums. */
gir_status gir_tiled_column_sums(bool *is_done, gir_cuda_job *job, const gir_tensor *result,
                                 const gir_tensor *dy, gir_axes summed, int64_t divisor) {
  extent e;
  *is_done = is_plain_float(dy) && is_plain_float(result) && find_extent(&e, dy, ~summed) &&
             has_summable_columns(e, dy);
  if (!*is_done)
    return GIR_OK;
  gir_cuda_column_params params;
  gir_tensor partials;
  if (e.rows > MOST_ROWS_IN_ONE_PART) {
    int64_t lanes = cut_columns(&params, job->gpu, e, dy, false);
    e.rows = params.parts;
    GIR_TRY(gir_cuda_temporary(&partials, job, GIR_F32, GIR_DIMS(e.rows, e.columns)));
    GIR_TRY(launch_columns(job, &params, lanes, dy, &partials, 1));
    dy = &partials;
  }
  int64_t lanes = cut_columns(&params, job->gpu, e, dy, true);
  params.divisor = (float)divisor;
  return launch_columns(job, &params, lanes, dy, result, 1);
}

gir_status gir_tiled_weight_partials(bool *is_done, gir_tensor partials[2], gir_cuda_job *job,
                                     const gir_row_op *norm) {
  extent e;
  *is_done = has_plain_tensors(norm) && !norm->is_by_channel &&
             find_extent(&e, norm->x, norm->columns) && has_summable_columns(e, norm->dy);
  if (!*is_done)
    return GIR_OK;
  gir_cuda_column_params params;
  int64_t lanes = cut_columns(&params, job->gpu, e, norm->dy, false);
  params.x = norm->x->data;
  params.mean = (const float *)data_of(norm->mean);
  params.rstd = (const float *)norm->rstd->data;
  for (size_t i = 0; i < 2; i++)
    GIR_TRY(gir_cuda_temporary(&partials[i], job, GIR_F32, GIR_DIMS(params.parts, e.columns)));
  return launch_columns(job, &params, lanes, norm->dy, partials, 2);
}
