/* Reductions, running sums and searches along axes, and how threads share rows. */
#include "kernels/common/constants.h"
#include "kernels/cuda/ops.h"

#include <math.h>

enum {
  ELEMENTS_PER_THREAD = 4 * GIR_CUDA_ROW_CHUNK,
  /* A GPU is taken to be busy enough with this share of the threads that it can hold. */
  BUSY_SHARE = 16,
  MOST_PARTS = 1024,
  FEWEST_SAMPLES = 16,
  MOST_SORTED_BY_A_THREAD = 2,
  MOST_ROUNDS = 8 /* For more of a row's elements than this, it is sorted. */
};

static int64_t extent_of(const gir_cuda_axis *axes, int count) {
  int64_t product = 1;
  for (int a = 0; a < count; a++)
    product *= axes[a].dim;
  return product;
}

gir_cuda_teams gir_cuda_teams_for(const gir_cuda_job *job, const gir_cuda_matrix *x,
                                  int64_t most_parts) {
  const gir_cuda_axis *columns = x->axes + x->row_axes;
  int64_t rows = extent_of(x->axes, x->row_axes), length = extent_of(columns, x->column_axes);
  int64_t threads = job->gpu->resident_threads;
  /* Where neighbours in memory are in different rows, a thread for each row reads them together. */
  bool is_across = llabs(columns[-1].step) < llabs(columns[x->column_axes - 1].step) &&
                   rows >= GIR_CUDA_WARP && rows * most_parts >= threads / BUSY_SHARE;
  int64_t size = 1;
  while (!is_across && size < GIR_CUDA_THREADS && size * ELEMENTS_PER_THREAD < length)
    size *= 2;
  int64_t parts =
      gir_min_i64(threads / gir_max_i64(rows * size, 1), length / (size * ELEMENTS_PER_THREAD));
  parts = gir_max_i64(1, gir_min_i64(parts, most_parts));
  int64_t part_length =
      GIR_CUDA_ROW_CHUNK * gir_max_i64(1, gir_ceil_div(length, parts * GIR_CUDA_ROW_CHUNK));
  return (gir_cuda_teams){rows, length, gir_max_i64(1, gir_ceil_div(length, part_length)),
                          part_length, (int)size};
}

static gir_status launch_fold(gir_cuda_job *job, gir_cuda_reduce_params *params) {
  bool is_float = gir_dtype_is_float((gir_dtype)params->x.dtype);
  return gir_cuda_launch(job, is_float ? "gir_reduce_floats" : "gir_reduce_integers",
                         gir_cuda_team_threads(params->teams), params);
}

static gir_status sum_tiles(bool *is_done, gir_cuda_job *job, const gir_tensor *result,
                            const gir_tensor *x, gir_axes columns, int64_t divisor) {
  GIR_TRY(gir_tiled_rows(is_done, job,
                         &(gir_row_op){GIR_ROW_SUM, columns, result, x, .divisor = divisor}));
  return *is_done ? GIR_OK : gir_tiled_column_sums(is_done, job, result, x, columns, divisor);
}

/* For a sum such as the gradient of a convolution's bias, over the first axis and the last ones. If
 * it can, it makes x the far smaller sums over the first. */
static gir_status sum_samples(gir_tensor *x, gir_cuda_job *job, gir_axes columns) {
  if (!(columns & gir_only_axis(0)) || x->rank < 3 || x->dims[0] < FEWEST_SAMPLES ||
      !gir_dtype_is_float(x->dtype) || !gir_cuda_is_plain(x, x->dtype))
    return GIR_OK;
  gir_tensor first = gir_tensor_narrow(x, 0, 0, 1), sums;
  bool is_done;
  GIR_TRY(gir_cuda_temporary(&sums, job, GIR_F32, gir_tensor_dims(&first)));
  GIR_TRY(gir_tiled_column_sums(&is_done, job, &sums, x, gir_only_axis(0), 1));
  *x = is_done ? sums : *x;
  return GIR_OK;
}

/* Rows that are cut into parts take a second launch, over the parts' totals. */
static gir_status fold_rows(gir_cuda_job *job, const gir_tensor *result, const gir_tensor *x,
                            gir_axes columns, gir_cuda_fold fold, bool is_mean) {
  static const float identities[] = {
      [GIR_CUDA_MUL] = 1, [GIR_CUDA_MIN] = INFINITY, [GIR_CUDA_MAX] = -INFINITY};
  bool is_float = gir_dtype_is_float(x->dtype);
  gir_cuda_reduce_params params = {.x = gir_cuda_matrix_of(x, columns),
                                   .divisor = 1,
                                   .integer_identity =
                                       is_float ? 0 : gir_saturate(identities[fold], x->dtype),
                                   .real_identity = identities[fold],
                                   .fold = fold};
  gir_cuda_teams teams = params.teams = gir_cuda_teams_for(job, &params.x, MOST_PARTS);
  int64_t divisor = is_mean ? teams.length : 1;
  bool is_done = false;
  if (fold == GIR_CUDA_ADD)
    GIR_TRY(sum_tiles(&is_done, job, result, x, columns, divisor));
  if (is_done)
    return GIR_OK;
  if (fold == GIR_CUDA_ADD) {
    gir_tensor rest = *x;
    GIR_TRY(sum_samples(&rest, job, columns));
    params.x = gir_cuda_matrix_of(&rest, columns);
    teams = params.teams = gir_cuda_teams_for(job, &params.x, MOST_PARTS);
  }
  if (teams.parts > 1) {
    gir_tensor totals;
    GIR_TRY(gir_cuda_temporary(&totals, job, is_float ? GIR_F32 : GIR_I64,
                               GIR_DIMS(teams.parts, teams.rows)));
    params.result = gir_cuda_matrix_of(&totals, gir_only_axis(0));
    GIR_TRY(launch_fold(job, &params));
    params.x = params.result;
    params.teams = gir_cuda_teams_for(job, &params.x, 1);
  }
  params.result = gir_cuda_matrix_of(result, 0);
  params.divisor = divisor;
  return launch_fold(job, &params);
}

gir_status gir_cuda_sum(gir_cuda_job *job, const gir_tensor *result, const gir_tensor *x,
                        gir_axes columns) {
  return fold_rows(job, result, x, columns, GIR_CUDA_ADD, false);
}

gir_status gir_cuda_fold_all(gir_cuda_job *job, const gir_tensor *result, const gir_tensor *x,
                             gir_cuda_fold fold) {
  return fold_rows(job, result, x, gir_axes_from(0), fold, false);
}

gir_status gir_cuda_reduce(gir_cuda_job *job) {
  const gir_op *op = job->op;
  gir_dims dims = gir_op_dims(op, "dims");
  gir_axes columns = 0;
  for (size_t i = 0; i < dims.count; i++)
    columns |= gir_only_axis(gir_axis(dims.items[i], job->operands->rank));
  gir_cuda_fold fold = gir_op_is(op, &gir_op_reduce_prod)  ? GIR_CUDA_MUL
                       : gir_op_is(op, &gir_op_reduce_min) ? GIR_CUDA_MIN
                       : gir_op_is(op, &gir_op_reduce_max) ? GIR_CUDA_MAX
                                                           : GIR_CUDA_ADD;
  return fold_rows(job, job->results, job->operands, columns, fold,
                   gir_op_is(op, &gir_op_reduce_mean));
}

gir_status gir_cuda_cumsum(gir_cuda_job *job) {
  gir_axes columns = gir_only_axis(gir_cuda_dim(job));
  gir_cuda_scan_params params = {.result = gir_cuda_matrix_of(job->results, columns),
                                 .x = gir_cuda_matrix_of(job->operands, columns),
                                 .is_exclusive = gir_op_bool(job->op, "exclusive"),
                                 .is_reversed = gir_op_bool(job->op, "reverse")};
  bool is_done = false;
  if (!params.is_exclusive && !params.is_reversed)
    GIR_TRY(gir_tiled_rows(&is_done, job,
                           &(gir_row_op){GIR_ROW_CUMSUM, columns, job->results, job->operands}));
  if (is_done)
    return GIR_OK;
  gir_cuda_fall_back(job, "its dtype, its direction or its strides have no tuned kernel");
  params.teams = gir_cuda_teams_for(job, &params.x, 1);
  bool is_float = gir_dtype_is_float(job->operands->dtype);
  return gir_cuda_launch(job, is_float ? "gir_scan_floats" : "gir_scan_integers",
                         gir_cuda_team_threads(params.teams), &params);
}

static gir_status sort_rows(gir_cuda_job *job, const gir_cuda_select_params *select) {
  int64_t rows = select->teams.rows, length = select->teams.length;
  gir_tensor ranks[2];
  if (rows * length > MOST_SORTED_BY_A_THREAD * job->gpu->resident_threads)
    gir_cuda_fall_back(job, "it merges, where a radix sort is far faster");
  for (size_t i = 0; i < 2; i++)
    GIR_TRY(gir_cuda_temporary(&ranks[i], job, GIR_I64, GIR_DIMS(rows, length, 2)));
  gir_cuda_merge_params p = {*select, .to = ranks[0].data, .run = 1};
  GIR_TRY(gir_cuda_launch(job, "gir_rank", rows * length, &p));
  for (size_t pass = 1; p.to; pass++, p.run *= GIR_CUDA_MERGED_RUNS) {
    p.runs = gir_ceil_div(length, p.run);
    p.kept = gir_min_i64(p.run, select->count);
    p.from = p.to;
    p.to = p.runs > GIR_CUDA_MERGED_RUNS ? ranks[pass % 2].data : NULL;
    GIR_TRY(gir_cuda_launch(job, "gir_merge", rows * p.runs * p.kept, &p));
  }
  return GIR_OK;
}

/* `values` may be NULL. */
static gir_status select_in_rows(gir_cuda_job *job, const gir_tensor *values,
                                 const gir_tensor *positions, gir_cuda_select_params *params) {
  size_t axis = gir_cuda_dim(job);
  if (job->operands->dims[axis] == 0)
    return gir_cuda_error(job, "axis %zu is empty, so it has no extreme", axis);
  gir_row_op rows = {GIR_ROW_TOP_K, gir_only_axis(axis),    values,
                     job->operands, .positions = positions, .k = params->count};
  bool is_done = false;
  if (!params->is_smallest && !params->prefers_last)
    GIR_TRY(gir_tiled_rows(&is_done, job, &rows));
  if (is_done)
    return GIR_OK;
  params->x = gir_cuda_matrix_of(job->operands, gir_only_axis(axis));
  params->teams = gir_cuda_teams_for(job, &params->x, 1);
  if (params->count > MOST_ROUNDS)
    return sort_rows(job, params);
  return gir_cuda_launch(job, "gir_select", gir_cuda_team_threads(params->teams), params);
}

gir_status gir_cuda_arg_extreme(gir_cuda_job *job) {
  gir_cuda_select_params params = {.positions = gir_cuda_matrix_of(job->results, 0),
                                   .count = 1,
                                   .is_smallest = gir_op_is(job->op, &gir_op_arg_min),
                                   .prefers_last = gir_op_bool(job->op, "last"),
                                   .prefers_nan = gir_dtype_is_float(job->operands->dtype)};
  return select_in_rows(job, NULL, job->results, &params);
}

gir_status gir_cuda_top_k(gir_cuda_job *job) {
  size_t axis = gir_cuda_dim(job);
  gir_cuda_select_params params = {
      .values = gir_cuda_matrix_of(&job->results[0], gir_only_axis(axis)),
      .positions = gir_cuda_matrix_of(&job->results[1], gir_only_axis(axis)),
      .count = job->results->dims[axis],
      .is_smallest = !gir_op_bool(job->op, "largest")};
  return select_in_rows(job, &job->results[0], &job->results[1], &params);
}
