/* Softmax, the norms and their gradients. The norms differ only in which axes make a row. */
#include "kernels/cuda/ops.h"

/* Every team adds up the sums of all its row's parts, so there are not many. */
enum { MOST_PARTS = 64, MOST_WEIGHT_PARTS = 1024 };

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
  return launch_softmax(job, "gir_softmax", result, x, axis, &params);
}

gir_status gir_cuda_softmax_grad_rows(gir_cuda_job *job, const gir_tensor *result,
                                      const gir_tensor *dy, const gir_tensor *y, size_t axis) {
  const gir_attr *log = gir_op_attr(job->op, "log");
  gir_cuda_softmax_params params = {.dy = gir_cuda_matrix_of(dy, gir_only_axis(axis)),
                                    .is_logarithmic = log && log->dim};
  return launch_softmax(job, "gir_softmax_grad", result, y, axis, &params);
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

static gir_cuda_matrix elements_of(const layout *l, const gir_tensor *tensor) {
  gir_tensor split = split_axis(tensor, 1, l->groups);
  return gir_cuda_matrix_of(&split, l->columns);
}

/* These two accept NULL, for a tensor that is absent. */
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

static gir_status run_rows(gir_cuda_job *job, const char *partials_kernel, const char *kernel,
                           gir_cuda_norm_params *params) {
  gir_tensor partials[2];
  params->has_own_statistics = has_own_statistics(job->op);
  params->teams = gir_cuda_teams_for(job, &params->x, MOST_PARTS);
  if (params->teams.parts > 1 && params->has_own_statistics)
    GIR_TRY(sum_parts(partials, job, partials_kernel, params));
  return gir_cuda_launch(job, kernel, gir_cuda_team_threads(params->teams), params);
}

gir_status gir_cuda_norm(gir_cuda_job *job) {
  enum { SCALE = 1, BIAS, MEAN, VARIANCE };
  layout l;
  GIR_TRY(find_layout(&l, job));
  bool is_centred = !gir_op_is(job->op, &gir_op_rms_norm);
  gir_cuda_norm_params params = {
      .result = elements_of(&l, job->results),
      .x = elements_of(&l, job->operands),
      .scale = weights_of(&l, gir_cuda_operand(job, SCALE)),
      .bias = weights_of(&l, gir_cuda_operand(job, BIAS)),
      .mean = statistics_of(&l, is_centred ? gir_cuda_result(job, 1) : NULL),
      .rstd = statistics_of(&l, gir_cuda_result(job, is_centred ? 2 : 1)),
      .given_mean = statistics_of(&l, gir_cuda_operand(job, MEAN)),
      .given_variance = statistics_of(&l, gir_cuda_operand(job, VARIANCE)),
      .eps = (float)gir_op_float(job->op, "eps"),
      .is_centred = is_centred};
  return run_rows(job, "gir_norm_partials", "gir_norm", &params);
}

static gir_cuda_norm_params gradient_params(const gir_cuda_job *job, const layout *l) {
  bool is_centred = !gir_op_is(job->op, &gir_op_rms_norm_grad);
  size_t rstd = is_centred ? 3 : 2;
  return (gir_cuda_norm_params){.result = elements_of(l, job->results),
                                .dy = elements_of(l, &job->operands[0]),
                                .x = elements_of(l, &job->operands[1]),
                                .mean = statistics_of(l, is_centred ? &job->operands[2] : NULL),
                                .rstd = statistics_of(l, &job->operands[rstd]),
                                .scale = weights_of(l, gir_cuda_operand(job, rstd + 1)),
                                .is_centred = is_centred};
}

/* Each weight has a row here. */
static gir_status sum_weight_gradients(gir_cuda_job *job, layout l) {
  gir_tensor partials[2];
  l.columns = ~l.weight_axes;
  gir_cuda_norm_params params = gradient_params(job, &l);
  params.scale = (gir_cuda_matrix){0};
  params.teams = gir_cuda_teams_for(job, &params.x, MOST_WEIGHT_PARTS);
  GIR_TRY(sum_parts(partials, job, "gir_norm_grad_partials", &params));
  GIR_TRY(gir_cuda_sum(job, &job->results[1], &partials[1], gir_only_axis(0)));
  const gir_tensor *dbias = gir_cuda_result(job, 2);
  return dbias ? gir_cuda_sum(job, dbias, &partials[0], gir_only_axis(0)) : GIR_OK;
}

gir_status gir_cuda_norm_grad(gir_cuda_job *job) {
  layout l;
  GIR_TRY(find_layout(&l, job));
  gir_cuda_norm_params params = gradient_params(job, &l);
  GIR_TRY(run_rows(job, "gir_norm_grad_partials", "gir_norm_grad", &params));
  return job->op->result_count > 1 ? sum_weight_gradients(job, l) : GIR_OK;
}
