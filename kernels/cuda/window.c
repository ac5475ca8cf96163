/* Pools and convolutions. */
#include "ops/window.h"

#include "kernels/common/constants.h"
#include "kernels/cuda/dnn/dnn.h"
#include "kernels/cuda/ops.h"

#include <math.h>

/* Axes that the op lacks come first, and do nothing. */
static gir_status describe_window(gir_cuda_window_params *out, gir_cuda_job *job,
                                  const gir_tensor *planes, const gir_tensor *features,
                                  const int64_t *kernel) {
  size_t rank = planes->rank - GIR_LEADING_AXES;
  if (rank > GIR_CUDA_SPATIAL_AXES)
    return gir_cuda_error(job, "it has %zu spatial axes, and the GPU takes at most %d", rank,
                          GIR_CUDA_SPATIAL_AXES);
  *out = (gir_cuda_window_params){
      .planes = gir_cuda_matrix_of(planes, gir_axes_from(GIR_LEADING_AXES)),
      .features = gir_cuda_matrix_of(features, gir_axes_from(GIR_LEADING_AXES))};
  for (size_t i = 0; i < GIR_CUDA_SPATIAL_AXES; i++)
    out->axes[i] = (gir_cuda_window_axis){1, 1, 1, 1, 1};
  for (size_t i = 0; i < rank; i++) {
    gir_window_axis axis = gir_op_window_axis(job->op, (gir_dims){kernel, rank}, i);
    out->axes[GIR_CUDA_SPATIAL_AXES - rank + i] =
        (gir_cuda_window_axis){.size = planes->dims[GIR_LEADING_AXES + i],
                               .positions = features->dims[GIR_LEADING_AXES + i],
                               .kernel = axis.kernel,
                               .stride = axis.stride,
                               .dilation = axis.dilation,
                               .pad_before = axis.pad_before,
                               .pad_after = axis.pad_after};
  }
  return GIR_OK;
}

static gir_status launch_window(gir_cuda_job *job, const char *kernel,
                                gir_cuda_window_params *params) {
  const gir_tensor *result = job->results;
  params->rows = gir_tensor_extent(result, 0, GIR_LEADING_AXES);
  params->length = gir_tensor_extent(result, GIR_LEADING_AXES, result->rank);
  return gir_cuda_launch(job, kernel, gir_tensor_elements(result), params);
}

static gir_status pool(gir_cuda_job *job, const char *kernel, gir_cuda_window_params *params) {
  bool is_done;
  GIR_TRY(gir_tiled_pool(&is_done, job, params->axes));
  if (is_done)
    return GIR_OK;
  gir_cuda_fall_back(job, "its window or its strides have no tuned kernel");
  return launch_window(job, kernel, params);
}

gir_status gir_cuda_max_pool(gir_cuda_job *job) {
  gir_cuda_window_params params;
  gir_dtype dtype = job->results->dtype;
  GIR_TRY(describe_window(&params, job, job->operands, job->results,
                          gir_op_dims(job->op, "kernel").items));
  params.indices = gir_cuda_matrix_of(gir_cuda_result(job, 1), gir_axes_from(GIR_LEADING_AXES));
  if (gir_dtype_is_float(dtype))
    gir_store_float(dtype, &params.lowest_bits, 0, -INFINITY);
  else
    params.lowest_bits = gir_saturate(-INFINITY, dtype);
  return pool(job, "gir_max_pool", &params);
}

static gir_status average(gir_cuda_job *job, const char *kernel, const gir_tensor *planes,
                          const gir_tensor *pooled) {
  gir_cuda_window_params params;
  GIR_TRY(describe_window(&params, job, planes, pooled, gir_op_dims(job->op, "kernel").items));
  params.counts_pads = gir_op_bool(job->op, "count_pads");
  return pool(job, kernel, &params);
}

gir_status gir_cuda_avg_pool(gir_cuda_job *job) {
  return average(job, "gir_avg_pool", job->operands, job->results);
}

gir_status gir_cuda_avg_pool_grad(gir_cuda_job *job) {
  return average(job, "gir_avg_pool_grad", job->results, job->operands);
}

static void describe_weights(gir_cuda_window_params *params, const gir_cuda_job *job,
                             const gir_convolution *c) {
  params->weights = gir_cuda_matrix_of(c->tensors[GIR_WEIGHTS], gir_axes_from(GIR_LEADING_AXES));
  params->samples = c->tensors[GIR_PLANES]->dims[0];
  params->groups = gir_op_dim(job->op, "groups");
  params->channels = c->tensors[GIR_PLANES]->dims[1] / params->groups;
  params->filters = c->tensors[GIR_FEATURES]->dims[1] / params->groups;
}

gir_status gir_cuda_convolve_integers(gir_cuda_job *job, const gir_product *p) {
  gir_cuda_window_params params;
  GIR_TRY(describe_window(&params, job, &p->a, &p->c, p->b.dims + GIR_LEADING_AXES));
  describe_weights(&params, job, &(gir_convolution){{&p->a, &p->b, &p->c}});
  return launch_window(job, "gir_conv_integers", &params);
}

static gir_status convolve(gir_cuda_job *job, const char *kernel, gir_convolution c) {
  const gir_tensor *planes = c.tensors[GIR_PLANES], *features = c.tensors[GIR_FEATURES];
  const gir_tensor *weights = c.tensors[GIR_WEIGHTS], *bias = gir_cuda_operand(job, 2);
  gir_cuda_window_params params;
  GIR_TRY(describe_window(&params, job, planes, features, weights->dims + GIR_LEADING_AXES));
  c.axes = params.axes;

  bool is_done = false;
  GIR_TRY(gir_dnn_convolve(&is_done, job, &c));
  if (!is_done) {
    describe_weights(&params, job, &c);
    GIR_TRY(launch_window(job, kernel, &params));
  }
  if (!bias)
    return GIR_OK;
  return gir_cuda_compute(job, GIR_TENSORS(*job->results),
                          GIR_TENSORS(*job->results, gir_cuda_spread(bias, 1, job->results)),
                          (gir_cuda_formula){{"x0 + x1"}});
}

gir_status gir_cuda_conv(gir_cuda_job *job) {
  const gir_tensor *x = &job->operands[0], *w = &job->operands[1];
  return convolve(job, "gir_conv", (gir_convolution){{x, w, job->results}, GIR_FEATURES});
}

gir_status gir_cuda_conv_transpose(gir_cuda_job *job) {
  const gir_tensor *x = &job->operands[0], *w = &job->operands[1];
  return convolve(job, "gir_conv_transpose", (gir_convolution){{job->results, w, x}, GIR_PLANES});
}

gir_status gir_cuda_conv_weight_grad(gir_cuda_job *job) {
  const gir_tensor *dy = &job->operands[0], *x = &job->operands[1];
  return convolve(job, "gir_conv_weight_grad",
                  (gir_convolution){{x, job->results, dy}, GIR_WEIGHTS});
}
