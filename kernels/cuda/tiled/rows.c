/* The shapes of tiles and the launch bounds here were chosen by timing on an H100, but for top_few
 * and the weights' gradients. A bound moves a kernel's time by 10% either way, so change them only
 * with a GPU at hand. */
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
  /* Of top_few: the most results, the longest row, and what a thread holds. */
  FEW_RESULTS = 8,
  FEW_COLUMNS = 128,
  FEW_VECTORS = 4,
  SHORT_KEY_POSITIONS = 1 << 16,
  MOST_SUMMED_VECTORS = 4 /* Of which a thread can also hold the sums for the weights. */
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

bool gir_has_plain_weights(const gir_row_op *norm) {
  return is_plain_float(norm->scale) && is_plain_float(norm->bias) &&
         is_plain_float(norm->dscale) && is_plain_float(norm->dbias) &&
         is_absent_or_plain(norm->mean, GIR_F32) && is_absent_or_plain(norm->rstd, GIR_F32);
}

static bool has_plain_tensors(const gir_row_op *op) {
  gir_dtype dtype = op->x->dtype;
  return is_plain_float(op->x) && is_absent_or_plain(op->dy, dtype) &&
         is_absent_or_plain(op->result, dtype) && gir_has_plain_weights(op) &&
         is_absent_or_plain(op->positions, GIR_I64);
}

typedef struct tiling {
  extent extent;
  int64_t plane; /* The elements of one channel of one sample. */
  int64_t team, vectors, tiles;
  int flags, blocks;
  bool is_top_few;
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
  return !t->flags ||
         (is_absent_or_plain(op->scale, x->dtype) && is_absent_or_plain(op->bias, x->dtype));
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

/* Whether a thread holds more than a vector of the scale for each of x. */
static bool has_wide_scale(const gir_row_op *op) {
  return op->scale && !op->is_by_channel && per_vector(op->scale) < per_vector(op->x);
}

/* For a row that one team cannot hold. */
static void cut_row(tiling *t, const gir_row_op *op, int64_t row_vectors) {
  enum { TOP_K_TEAM = GIR_CUDA_THREADS / 2 };
  bool is_one_pass = op->kernel == GIR_ROW_SUM || op->kernel == GIR_ROW_CUMSUM ||
                     op->kernel == GIR_ROW_TOP_K || op->kernel == GIR_ROW_PLANE_SLOPES;
  t->flags |= is_one_pass ? GIR_CUDA_LOOP : GIR_CUDA_SPLIT;
  t->vectors = STREAMED_VECTORS;
  if (op->kernel == GIR_ROW_TOP_K) {
    t->vectors = t->team < TOP_K_TEAM ? MOST_VECTORS : STREAMED_VECTORS;
    t->team = gir_min_i64(t->team, TOP_K_TEAM);
  } else if (is_one_pass) {
    t->vectors /= op->dy ? 2 : 1;
    t->blocks = STREAMING_BLOCKS;
  } else if (op->dy) {
    t->blocks = has_wide_scale(op) ? ANY_BLOCKS : SPLIT_GRADIENT_BLOCKS;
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
  t->is_top_few = op->k > 1 && op->k <= FEW_RESULTS && t->extent.columns <= FEW_COLUMNS &&
                  !t->flags && op->x->dtype != GIR_F32;
  if (t->is_top_few) {
    for (t->team = t->tiles = 1; t->team * FEW_VECTORS < row_vectors;)
      t->team *= 2;
    t->vectors = gir_ceil_div(row_vectors, t->team);
    return true;
  }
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
  static const char *const names[] = {[GIR_ROW_SOFTMAX] = "softmax",
                                      [GIR_ROW_SOFTMAX_GRAD] = "softmax_grad",
                                      [GIR_ROW_NORM] = "norm",
                                      [GIR_ROW_NORM_GRAD] = "norm_grad",
                                      [GIR_ROW_SUM] = "sum",
                                      [GIR_ROW_CUMSUM] = "cumsum",
                                      [GIR_ROW_TOP_K] = "top_k",
                                      [GIR_ROW_NORM_GRADS] = "norm_grads",
                                      [GIR_ROW_PLANE_SLOPES] = "plane_slopes"};
  char rest[32] = "";
  if (op->kernel == GIR_ROW_SOFTMAX || op->kernel == GIR_ROW_SOFTMAX_GRAD)
    snprintf(rest, sizeof rest, ", %d", op->is_logarithmic);
  else if (op->kernel == GIR_ROW_NORM)
    snprintf(rest, sizeof rest, ", %d, %s, %s", op->is_centred, type_of(op->scale),
             type_of(op->bias));
  else if (op->kernel == GIR_ROW_NORM_GRAD || op->kernel == GIR_ROW_NORM_GRADS)
    snprintf(rest, sizeof rest, ", %d, %s", op->is_centred, type_of(op->scale));
  else if (op->kernel == GIR_ROW_TOP_K)
    snprintf(rest, sizeof rest, ", %d", (int)op->k);
  snprintf(out, size, "tiled_%s<RowTile<%s, %d, %d, %d>%s>",
           t->is_top_few ? "top_few" : names[op->kernel], type_of(op->x), (int)t->team,
           (int)t->vectors, t->flags, rest);
}

/* `partials` is NULL, or gets the two tensors that the kernel leaves. */
static gir_status launch_rows(gir_cuda_job *job, const gir_row_op *op, tiling t,
                              gir_tensor *partials) {
  gir_cuda_tile_params params = {.inputs = {op->x->data, data_of(op->dy)},
                                 .scale = data_of(op->scale),
                                 .bias = data_of(op->bias),
                                 .result = data_of(op->result),
                                 .positions = (gir_index *)data_of(op->positions),
                                 .mean = (float *)data_of(op->mean),
                                 .rstd = (float *)data_of(op->rstd),
                                 .dweights = {data_of(op->dscale), data_of(op->dbias)},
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
  if (op->kernel == GIR_ROW_NORM_GRADS) {
    params.blocks = (int)gir_min_i64(gir_ceil_div(teams * t.team, GIR_CUDA_THREADS),
                                     t.blocks * job->gpu->processors);
    teams = params.blocks * (GIR_CUDA_THREADS / t.team);
  }
  for (size_t i = 0; partials && i < 2; i++) {
    int64_t parts = params.blocks ? params.blocks : op->x->dims[0];
    GIR_TRY(gir_cuda_temporary(&partials[i], job, GIR_F32,
                               GIR_DIMS(parts, gir_tensor_elements(op->dscale))));
    params.partials[i] = (float *)partials[i].data;
  }
  char call[128];
  name_row_kernel(call, sizeof call, op, &t);
  int blocks = tight_bound(job->gpu, t.blocks);
  return gir_tiled_launch(job, GIR_TILED(gir_cuda_tile_params, &params, teams * t.team, blocks),
                          "%s", call);
}

/* A group norm's weights take a pass of their own, over the planes. */
static gir_status sum_plane_slopes(gir_cuda_job *job, const gir_row_op *norm) {
  gir_row_op planes = {GIR_ROW_PLANE_SLOPES,   gir_axes_from(GIR_LEADING_AXES),
                       .x = norm->x,           .dy = norm->dy,
                       .mean = norm->mean,     .rstd = norm->rstd,
                       .dscale = norm->dscale, .groups = norm->x->dims[1] / norm->groups};
  tiling t;
  gir_tensor partials[2];
  if (!choose_tiling(&t, job->gpu, &planes))
    return gir_cuda_error(job, "it has too many planes for the GPU");
  GIR_TRY(launch_rows(job, &planes, t, partials));
  return gir_tiled_total_weights(job, norm, partials);
}

/* Finds the gradients of x and of the columns' weights in one pass. The sums take two registers for
 * each element, which decides how many blocks fit on an SM. */
static gir_status differentiate_all(gir_cuda_job *job, gir_row_op norm, tiling t) {
  enum { FEW_SUMS = 8, MANY_SUMS = 24 };
  gir_tensor partials[2];
  norm.kernel = GIR_ROW_NORM_GRADS;
  if (t.vectors * per_vector(norm.x) == MANY_SUMS && t.team < GIR_CUDA_THREADS) {
    t.team *= 2;
    t.vectors--;
  }
  int64_t sums = t.vectors * per_vector(norm.x);
  t.blocks = sums <= FEW_SUMS ? 3 : sums + has_wide_scale(&norm) <= MANY_SUMS ? 2 : 1;
  GIR_TRY(launch_rows(job, &norm, t, partials));
  if (!norm.dbias) /* Then the first was not written. */
    partials[0] = partials[1];
  return gir_tiled_total_weights(job, &norm, partials);
}

gir_status gir_tiled_rows(bool *is_done, gir_cuda_job *job, const gir_row_op *op) {
  tiling t;
  *is_done = choose_tiling(&t, job->gpu, op);
  if (!*is_done)
    return GIR_OK;
  if (op->dscale && !t.flags && t.vectors <= MOST_SUMMED_VECTORS)
    return differentiate_all(job, *op, t);
  GIR_TRY(launch_rows(job, op, t, NULL));
  if (!op->dscale || (t.flags & GIR_CUDA_CHANNEL))
    return GIR_OK;
  return op->groups ? sum_plane_slopes(job, op) : gir_tiled_weight_gradients(job, op);
}
