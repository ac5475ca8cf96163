/* Softmax, the norms and their gradients. The norms differ only in which axes make a row. */
#include "kernels/cuda/ops.h"

/* Every team adds up the sums of all its row's parts, so there are not many. */
enum { MOST_PARTS = 64, MOST_WEIGHT_PARTS = 1024 };
enum { SCALE = 1, BIAS, MEAN, VARIANCE };

static gir_status launch_softmax(gir_cuda_job *job, const char *kernel, const gir_tensor *result,
                                 const gir_tensor *x, size_t axis,
                                 gir_cuda_softmax_params *params) {
  params->result = gir_cuda_matrix_of(result, gir_only_axis(axis));
  params->x = gir_cuda_matrix_of(x, gir_only_axis(axis));
  params->teams = gir_cuda_teams_for(job, &params->x, 1);
  return gir_cuda_launch(job, kernel, gir_cuda_team_threads(params->teams), params);
}

gir_status gir_cuda_softmax_rows(gir_cuda_job *job, const gir_tensor *result, const gir_tensor *x,
                                 size_t axis, const gir_tensor *log_sum) {
  gir_cuda_softmax_params params = {.log_sum = gir_cuda_matrix_of(log_sum, 0),
                                    .is_logarithmic = gir_op_is(job->op, &gir_op_log_softmax)};
  gir_row_op rows = {GIR_ROW_SOFTMAX, gir_only_axis(axis), result, x,
                     .is_logarithmic = params.is_logarithmic};
  bool is_done = false;
  if (!log_sum)
    GIR_TRY(gir_tiled_rows(&is_done, job, &rows));
  return is_done ? GIR_OK : launch_softmax(job, "gir_softmax", result, x, axis, &params);
}

gir_status gir_cuda_softmax_grad_rows(gir_cuda_job *job, const gir_tensor *result,
                                      const gir_tensor *dy, const gir_tensor *y, size_t axis) {
  const gir_attr *log = gir_op_attr(job->op, "log");
  gir_cuda_softmax_params params = {.dy = gir_cuda_matrix_of(dy, gir_only_axis(axis)),
                                    .is_logarithmic = log && log->dim};
  gir_row_op rows = {GIR_ROW_SOFTMAX_GRAD, gir_only_axis(axis), result, y, dy,
                     params.is_logarithmic};
  bool is_done;
  GIR_TRY(gir_tiled_rows(&is_done, job, &rows));
  return is_done ? GIR_OK : launch_softmax(job, "gir_softmax_grad", result, y, axis, &params);
}

gir_status gir_cuda_softmax(gir_cuda_job *job) {
  return gir_cuda_softmax_rows(job, job->results, job->operands, gir_cuda_dim(job), NULL);
}

gir_status gir_cuda_softmax_grad(gir_cuda_job *job) {
  return gir_cuda_softmax_grad_rows(job, job->results, &job->operands[0], &job->operands[1],
                                    gir_cuda_dim(job));
}

typedef struct layout {
  gir_tensor shape;              /* Of x, with a group norm's channels as two axes. */
  int64_t groups;                /* 0 for the other norms. */
  gir_axes columns, weight_axes; /* What a statistic covers, and what a weight varies along. */
  size_t first_weight, first_statistic; /* The axes at which those tensors start. */
} layout;

static gir_tensor split_axis(const gir_tensor *tensor, size_t axis, int64_t groups) {
  gir_tensor split = *tensor;
  if (groups == 0)
    return split;
  split.dims[axis] /= groups;
  split.dims[split.rank] = groups;
  split.steps[split.rank++] = split.steps[axis] * split.dims[axis];
  return gir_tensor_move_axis(&split, tensor->rank, axis);
}

static gir_status find_layout(layout *out, gir_cuda_job *job) {
  const gir_tensor *x = job->operands;
  const gir_attr *groups = gir_op_attr(job->op, "groups");
  if (groups && x->rank == GIR_MAX_RANK)
    return gir_cuda_error(job, "the GPU takes at most %d axes for it", GIR_MAX_RANK - 1);
  if (groups) {
    *out = (layout){split_axis(x, 1, groups->dim),       groups->dim, gir_axes_from(2),
                    gir_only_axis(1) | gir_only_axis(2), 1,           0};
  } else if (gir_op_attr(job->op, "dim")) {
    size_t axis = gir_cuda_dim(job);
    *out = (layout){*x, 0, gir_axes_from(axis), gir_axes_from(axis), axis, 0};
  } else {
    *out = (layout){*x, 0, ~gir_only_axis(1), gir_only_axis(1), 1, 1};
  }
  return GIR_OK;
}

/* These three accept NULL, for a tensor that is absent. */
static gir_cuda_matrix elements_of(const layout *l, const gir_tensor *tensor) {
  if (!tensor)
    return (gir_cuda_matrix){0};
  gir_tensor split = split_axis(tensor, 1, l->groups);
  return gir_cuda_matrix_of(&split, l->columns);
}

static gir_cuda_matrix weights_of(const layout *l, const gir_tensor *tensor) {
  if (!tensor)
    return (gir_cuda_matrix){0};
  gir_tensor split = split_axis(tensor, 0, l->groups);
  gir_tensor wide = gir_cuda_spread(&split, l->first_weight, &l->shape);
  return gir_cuda_matrix_of(&wide, l->columns);
}

static gir_cuda_matrix statistics_of(const layout *l, const gir_tensor *tensor) {
  if (!tensor)
    return (gir_cuda_matrix){0};
  gir_tensor wide = gir_cuda_spread(tensor, l->first_statistic, &l->shape);
  return gir_cuda_matrix_of(&wide, l->columns);
}

/* A batch norm that is not training is given its statistics. */
static bool has_own_statistics(const gir_op *op) {
  return !gir_op_attr(op, "training") || gir_op_bool(op, "training");
}

static gir_status sum_parts(gir_tensor partials[2], gir_cuda_job *job, const char *kernel,
                            gir_cuda_norm_params *params) {
  for (size_t i = 0; i < 2; i++) {
    GIR_TRY(gir_cuda_temporary(&partials[i], job, GIR_F32,
                               GIR_DIMS(params->teams.parts, params->teams.rows)));
    params->partials[i] = (float *)partials[i].data;
  }
  return gir_cuda_launch(job, kernel, gir_cuda_team_threads(params->teams), params);
}

static gir_row_op rows_of(const gir_cuda_job *job, const layout *l, gir_row_kernel kernel) {
  return (gir_row_op){kernel,
                      l->columns,
                      job->results,
                      .is_centred = !gir_op_is(job->op, &gir_op_rms_norm) &&
                                    !gir_op_is(job->op, &gir_op_rms_norm_grad),
                      .is_by_channel = l->columns != l->weight_axes,
                      .groups = l->groups};
}

static gir_cuda_norm_params params_of(const gir_row_op *rows, const layout *l) {
  return (gir_cuda_norm_params){.result = elements_of(l, rows->result),
                                .x = elements_of(l, rows->x),
                                .dy = elements_of(l, rows->dy),
                                .scale = weights_of(l, rows->scale),
                                .bias = weights_of(l, rows->bias),
                                .mean = statistics_of(l, rows->mean),
                                .rstd = statistics_of(l, rows->rstd),
                                .eps = rows->eps,
                                .is_centred = rows->is_centred};
}

static gir_status run_tiles(bool *is_done, gir_cuda_job *job, const gir_row_op *rows) {
  *is_done = false;
  if (!has_own_statistics(job->op))
    return GIR_OK;
  GIR_TRY(gir_tiled_rows(is_done, job, rows));
  return *is_done ? GIR_OK : gir_tiled_channel_norm(is_done, job, rows);
}

static gir_status run_rows(gir_cuda_job *job, const char *partials_kernel, const char *kernel,
                           gir_cuda_norm_params *params) {
  gir_tensor partials[2];
  params->has_own_statistics = has_own_statistics(job->op);
  params->teams = gir_cuda_teams_for(job, &params->x, MOST_PARTS);
  if (params->teams.parts > 1 && params->has_own_statistics)
    GIR_TRY(sum_parts(partials, job, partials_kernel, params));
  return gir_cuda_launch(job, kernel, gir_cuda_team_threads(params->teams), params);
}

static gir_status apply_given_statistics(gir_cuda_job *job) {
  gir_tensor operands[VARIANCE + 1] = {*job->operands};
  for (size_t i = SCALE; i <= VARIANCE; i++)
    operands[i] = gir_cuda_spread(&job->operands[i], 1, job->operands);
  gir_cuda_formula formula = {{"(x0 - x3) * rsqrt(x4 + a) * x1 + x2"},
                              .a = (float)gir_op_float(job->op, "eps")};
  return gir_cuda_compute(job, GIR_TENSORS(*job->results),
                          (gir_tensors){operands, GIR_COUNT_OF(operands)}, formula);
}

gir_status gir_cuda_norm(gir_cuda_job *job) {
  if (!has_own_statistics(job->op) && job->op->result_count == 1)
    return apply_given_statistics(job);
  layout l;
  GIR_TRY(find_layout(&l, job));
  gir_row_op rows = rows_of(job, &l, GIR_ROW_NORM);
  rows.x = job->operands;
  rows.scale = gir_cuda_operand(job, SCALE);
  rows.bias = gir_cuda_operand(job, BIAS);
  rows.mean = rows.is_centred ? gir_cuda_result(job, 1) : NULL;
  rows.rstd = gir_cuda_result(job, rows.is_centred ? 2 : 1);
  rows.eps = (float)gir_op_float(job->op, "eps");
  bool is_done;
  GIR_TRY(run_tiles(&is_done, job, &rows));
  if (is_done)
    return GIR_OK;
  gir_cuda_norm_params params = params_of(&rows, &l);
  params.given_mean = statistics_of(&l, gir_cuda_operand(job, MEAN));
  params.given_variance = statistics_of(&l, gir_cuda_operand(job, VARIANCE));
  return run_rows(job, "gir_norm_partials", "gir_norm", &params);
}

static gir_status sum_weight_gradients(gir_cuda_job *job, layout l, gir_row_op rows) {
  gir_tensor partials[2];
  rows.scale = NULL;
  l.columns = ~l.weight_axes; /* Each weight has a row. */
  gir_cuda_norm_params params = params_of(&rows, &l);
  params.teams = gir_cuda_teams_for(job, &params.x, MOST_WEIGHT_PARTS);
  GIR_TRY(sum_parts(partials, job, "gir_norm_grad_partials", &params));
  GIR_TRY(gir_cuda_sum(job, rows.dscale, &partials[1], gir_only_axis(0)));
  return rows.dbias ? gir_cuda_sum(job, rows.dbias, &partials[0], gir_only_axis(0)) : GIR_OK;
}

gir_status gir_cuda_norm_grad(gir_cuda_job *job) {
  layout l;
  GIR_TRY(find_layout(&l, job));
  gir_row_op rows = rows_of(job, &l, GIR_ROW_NORM_GRAD);
  size_t rstd = rows.is_centred ? 3 : 2;
  rows.dy = &job->operands[0];
  rows.x = &job->operands[1];
  rows.mean = rows.is_centred ? &job->operands[2] : NULL;
  rows.rstd = &job->operands[rstd];
  rows.scale = gir_cuda_operand(job, rstd + 1);
  rows.dscale = gir_cuda_result(job, 1);
  rows.dbias = gir_cuda_result(job, 2);
  bool is_done;
  GIR_TRY(run_tiles(&is_done, job, &rows));
  if (is_done)
    return GIR_OK;
  gir_cuda_norm_params params = params_of(&rows, &l);
  GIR_TRY(run_rows(job, "gir_norm_grad_partials", "gir_norm_grad", &params));
  return rows.dscale ? sum_weight_gradients(job, l, rows) : GIR_OK;
}
