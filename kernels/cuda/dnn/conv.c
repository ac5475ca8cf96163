/* Convolutions in cuDNN, on row-major tensors. It infers the groups from the channels. */
#include "kernels/cuda/dnn/graph.h"
#include "kernels/cuda/elementwise.h"
#include "ops/window.h"

/* It takes two or three spatial axes, so one becomes two. */
enum { FEWEST_AXES = 2 };

typedef struct slide {
  int64_t result, rank; /* The first is a role. */
  int64_t pads[GIR_CUDA_SPATIAL_AXES], strides[GIR_CUDA_SPATIAL_AXES],
      dilations[GIR_CUDA_SPATIAL_AXES];
} slide;

#define OPERATION(kind, x, w, y)                                                                   \
  {                                                                                                \
    CUDNN_ATTR_OPERATION_CONVOLUTION_##kind##_##x, CUDNN_ATTR_OPERATION_CONVOLUTION_##kind##_##w,  \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##kind##_##y,                                             \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##kind##_CONV_DESC,                                       \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##kind##_ALPHA,                                           \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##kind##_BETA                                             \
  }

/* By the role of the result. The names start with one for each role. */
enum { WINDOW = GIR_CONV_ROLES, ALPHA, BETA, NAME_COUNT };
static const struct {
  cudnnBackendDescriptorType_t type;
  cudnnBackendAttributeName_t names[NAME_COUNT];
} operations[GIR_CONV_ROLES] = {
    [GIR_PLANES] = {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
                    OPERATION(BWD_DATA, DX, W, DY)},
    [GIR_WEIGHTS] = {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
                     OPERATION(BWD_FILTER, X, DW, DY)},
    [GIR_FEATURES] = {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
                      OPERATION(FORWARD, X, W, Y)}};

static void describe(gir_dnn_graph *g, const void *state) {
  const slide *s = state;
  const cudnnBackendAttributeName_t *names = operations[s->result].names;
  gir_dnn_object links[WINDOW + 1];
  for (size_t role = 0; role < GIR_CONV_ROLES; role++)
    links[role] = gir_dnn_argument(g, role).descriptor;
  links[WINDOW] = gir_dnn_describe(
      g, CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR,
      GIR_DNN_SETTINGS(
          GIR_DNN_ONE(CONVOLUTION_COMP_TYPE, DATA_TYPE, cudnnDataType_t, CUDNN_DATA_FLOAT),
          GIR_DNN_ONE(CONVOLUTION_CONV_MODE, CONVOLUTION_MODE, cudnnConvolutionMode_t,
                      CUDNN_CROSS_CORRELATION),
          GIR_DNN_ONE(CONVOLUTION_SPATIAL_DIMS, INT64, int64_t, s->rank),
          {CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, CUDNN_TYPE_INT64, s->rank, s->pads},
          {CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, CUDNN_TYPE_INT64, s->rank, s->pads},
          {CUDNN_ATTR_CONVOLUTION_DILATIONS, CUDNN_TYPE_INT64, s->rank, s->dilations},
          {CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, CUDNN_TYPE_INT64, s->rank, s->strides}));
  gir_dnn_setting settings[NAME_COUNT + 1] = {
      [ALPHA] = {names[ALPHA], CUDNN_TYPE_FLOAT, 1, &(float){1}},
      [BETA] = {names[BETA], CUDNN_TYPE_FLOAT, 1, &(float){0}}};
  for (size_t i = 0; i < GIR_COUNT_OF(links); i++)
    settings[i] = (gir_dnn_setting){names[i], CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &links[i]};
  gir_dnn_operation(g, operations[s->result].type, settings);
}

/* A conv_transpose whose output padding is a stride or more is the gradient of no convolution. */
static bool is_offered(const gir_convolution *c) {
  bool fits = true;
  for (size_t role = 0; role < GIR_CONV_ROLES; role++)
    fits &= gir_tensor_elements(c->tensors[role]) > 0;
  for (size_t i = 0; i < GIR_CUDA_SPATIAL_AXES; i++) {
    const gir_cuda_window_axis *a = &c->axes[i];
    int64_t slack = a->pad_before + a->size + a->pad_after - (a->kernel - 1) * a->dilation - 1;
    fits &= gir_floor_div(slack, a->stride) + 1 == a->positions;
  }
  return fits;
}

/* Few engines take unequal pads, so the excess of either side becomes part of a temporary. Gives
 * false if there is none. */
static bool widen_planes(gir_tensor *wide, int64_t *offsets, const gir_convolution *c) {
  bool is_wider = false;
  *wide = *c->tensors[GIR_PLANES];
  for (size_t axis = GIR_LEADING_AXES; axis < wide->rank; axis++) {
    const gir_cuda_window_axis *a = &c->axes[GIR_CUDA_SPATIAL_AXES - (wide->rank - axis)];
    offsets[axis] = gir_max_i64(a->pad_before - a->pad_after, 0);
    wide->dims[axis] += llabs(a->pad_before - a->pad_after);
    is_wider |= a->pad_before != a->pad_after;
  }
  return is_wider;
}

typedef struct staged {
  gir_tensor whole;
  gir_tensor part; /* What stands for the op's own tensor. */
  bool is_copy;
} staged;

static gir_status stage(staged *out, gir_cuda_job *job, const gir_convolution *c, size_t role) {
  const gir_tensor *own = c->tensors[role];
  gir_tensor shape = *own;
  int64_t offsets[GIR_MAX_RANK] = {0};
  bool is_wider = role == GIR_PLANES && widen_planes(&shape, offsets, c);
  out->is_copy = is_wider || !gir_cuda_is_plain(own, own->dtype);
  out->whole = gir_tensor_dense(own->data, own->dtype, gir_tensor_dims(own));
  if (out->is_copy)
    GIR_TRY(gir_cuda_temporary(&out->whole, job, own->dtype, gir_tensor_dims(&shape)));
  out->part = out->whole;
  for (size_t axis = GIR_LEADING_AXES; axis < own->rank; axis++)
    out->part = gir_tensor_narrow(&out->part, axis, offsets[axis], own->dims[axis]);
  if (role == c->result || !out->is_copy)
    return GIR_OK;
  if (is_wider)
    GIR_TRY(gir_cuda_fill(job, &out->whole, 0));
  return gir_cuda_copy(job, &out->part, own);
}

static gir_tensor with_enough_axes(const gir_tensor *t) {
  if (t->rank >= GIR_LEADING_AXES + FEWEST_AXES)
    return *t;
  return gir_tensor_dense(t->data, t->dtype, GIR_DIMS(t->dims[0], t->dims[1], 1, t->dims[2]));
}

gir_status gir_dnn_convolve(bool *is_done, gir_cuda_job *job, const gir_convolution *convolution) {
  *is_done = false;
  if (!is_offered(convolution))
    return GIR_OK;
  staged tensors[GIR_CONV_ROLES];
  gir_tensor arguments[GIR_CONV_ROLES];
  for (size_t role = 0; role < GIR_CONV_ROLES; role++) {
    GIR_TRY(stage(&tensors[role], job, convolution, role));
    arguments[role] = with_enough_axes(&tensors[role].whole);
  }
  slide s = {convolution->result, (int64_t)arguments->rank - GIR_LEADING_AXES};
  for (int64_t i = 0; i < s.rank; i++) {
    const gir_cuda_window_axis *a = &convolution->axes[GIR_CUDA_SPATIAL_AXES - s.rank + i];
    s.pads[i] = gir_min_i64(a->pad_before, a->pad_after);
    s.strides[i] = a->stride;
    s.dilations[i] = a->dilation;
  }
  GIR_TRY(gir_dnn_run(is_done, job,
                      (gir_dnn_request){{arguments, GIR_CONV_ROLES}, describe, &s, sizeof s}));
  const staged *result = &tensors[s.result];
  return *is_done && result->is_copy ? gir_cuda_copy(job, job->results, &result->part) : GIR_OK;
}
