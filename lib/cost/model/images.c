/* Reads the shapes of the kernels on images from their ops, and picks their libraries as PyTorch
 * does. */
#include "analysis/formats.h"
#include "cost/model/describe.h"
#include "ops/ops.h"
#include "ops/rules.h"
#include "ops/window.h"

#include <math.h>

static double pixels_of(const gir_type *type) {
  return type->rank > GIR_LEADING_AXES ? gir_volume(gir_dims_from(type, GIR_LEADING_AXES)) : 1;
}

static void describe_filter(gir_conv_shape *s, const gir_op *op, gir_dims filter) {
  s->width = (double)filter.items[filter.count - 1];
  s->height = gir_volume(filter) / s->width;
  s->stride = 1;
  for (size_t axis = 0; axis < filter.count; axis++) {
    gir_window_axis window = gir_op_window_axis(op, filter, axis);
    s->stride *= (double)window.stride;
    s->is_dilated |= window.dilation > 1;
  }
  s->is_plain_square =
      filter.count == 2 && s->height == s->width && s->stride == 1 && !s->is_dilated;
}

/* In row-major order, PyTorch leaves cuDNN only the f16 shapes at which it found cuDNN faster. */
static bool is_cudnn_depthwise(const gir_conv_shape *s, gir_dtype dtype, double input_width) {
  enum { LEAST_CHANNELS = 32, LEAST_WIDTH = 7, MANY_CHANNELS = 256, WIDE = 28 };
  if (s->is_channels_last)
    return true;
  if (dtype != GIR_F16 || s->is_dilated || s->groups < LEAST_CHANNELS)
    return false;
  if (s->input_pixels == input_width && s->stride == 1)
    return true;
  if (s->height != s->width || (s->width != 3 && s->width != 5) || input_width < LEAST_WIDTH)
    return false;
  return s->stride == 1 ||
         (s->stride == 2 * 2 && (s->batch == 1 || s->groups >= 2 * MANY_CHANNELS ||
                                 (s->groups >= MANY_CHANNELS && input_width >= WIDE)));
}

void gir_describe_conv(gir_kernel *kernel, const gir_layout *layout, const gir_op *op) {
  if (op->def->count(layout->graph, op).matmul_flops == 0)
    return;
  gir_conv_shape s = {.is_channels_last = gir_runs_channels_last(layout, op)};
  if (op->def->kernel != GIR_KERNEL_CONV)
    s.pass = op->def->kernel == GIR_KERNEL_CONV_TRANSPOSE ? GIR_CONV_DATA : GIR_CONV_WEIGHT;

  const gir_type *first = gir_op_operand_type(layout->graph, op, 0);
  const gir_type *second = gir_op_operand_type(layout->graph, op, 1);
  const gir_type *result = gir_op_result_type(layout->graph, op, 0);
  const gir_type *x = (const gir_type *[]){first, result, second}[s.pass];
  const gir_type *y = s.pass == GIR_CONV_FORWARD ? result : first;
  const gir_type *weight = s.pass == GIR_CONV_WEIGHT ? result : second;
  s.batch = (double)x->dims[0];
  s.groups = (double)gir_op_dim(op, "groups");
  s.inputs = (double)weight->dims[1];
  s.outputs = (double)weight->dims[0] / s.groups;
  s.input_pixels = pixels_of(x);
  s.columns = gir_last_extent(y);
  s.rows = pixels_of(y) / s.columns;
  describe_filter(&s, op, gir_dims_from(weight, GIR_LEADING_AXES));
  bool is_float = gir_dtype_is_float(kernel->dtype), is_depthwise = s.groups > 1 && s.inputs == 1;
  kernel->family = is_depthwise ? GIR_FAMILY_DEPTHWISE : GIR_FAMILY_CONV;
  kernel->conv = s;
  if (!is_depthwise || is_cudnn_depthwise(&s, kernel->dtype, gir_last_extent(x)))
    kernel->library = GIR_LIBRARY_CUDNN;
  kernel->is_unlike_measurements =
      weight->rank != GIR_LEADING_AXES + 2 || s.is_dilated || kernel->dtype == GIR_F64 || !is_float;
}

/* `x` and `y` are the forward op's input and output. */
static void describe_images(gir_kernel *kernel, gir_image_shape s, const gir_type *x,
                            const gir_type *y) {
  if (gir_type_elements(x) == 0 || gir_type_elements(y) == 0)
    return;
  s.batch = x->rank > 0 ? (double)x->dims[0] : 1;
  s.channels = x->rank > 1 ? (double)x->dims[1] : 1;
  s.input_pixels = pixels_of(x);
  s.output_pixels = gir_volume(gir_type_dims(y)) / (s.batch * s.channels);
  kernel->family = GIR_FAMILY_IMAGE;
  kernel->image = s;
  kernel->is_unlike_measurements = x->rank != GIR_LEADING_AXES + 2;
}

/* cuDNN takes no bf16, and f16 only with f32 weights, as autocast leaves them. */
static bool is_cudnn_batch_norm(const gir_graph *graph, const gir_op *op, size_t scale) {
  const gir_type *x = gir_op_operand_type(graph, op, 0);
  gir_dtype weights = gir_op_operand_type(graph, op, scale)->dtype;
  return x->rank > GIR_LEADING_AXES && x->dtype != GIR_BF16 &&
         (x->dtype != GIR_F16 || weights == GIR_F32);
}

void gir_describe_channel_norm(gir_kernel *kernel, const gir_layout *layout, const gir_op *op) {
  const gir_type *x = gir_op_operand_type(layout->graph, op, 0);
  gir_image_shape s = {.is_gradient = op->def->kernel == GIR_KERNEL_CHANNEL_NORM_GRAD};
  if (GIR_OP_IS_ONE_OF(op, &gir_op_group_norm, &gir_op_group_norm_grad)) {
    s.routine = GIR_IMAGE_GROUP_NORM;
    s.groups = (double)gir_op_dim(op, "groups");
    describe_images(kernel, s, x, x);
    return;
  }
  bool trains = gir_op_bool(op, "training");
  s.routine = trains || s.is_gradient ? GIR_IMAGE_BATCH_NORM : GIR_IMAGE_FROZEN_NORM;
  s.is_channels_last = gir_runs_channels_last(layout, op) || pixels_of(x) == 1;
  if ((trains || !s.is_gradient) &&
      is_cudnn_batch_norm(layout->graph, op, s.is_gradient ? op->operand_count - 1 : 1))
    kernel->library = GIR_LIBRARY_CUDNN;
  describe_images(kernel, s, x, x);
}

static void describe_resize(gir_image_shape *s, const gir_op *op, const gir_type *x,
                            const gir_type *y) {
  bool is_nearest = gir_op_word_is(op, "mode", "nearest");
  s->routine = is_nearest ? GIR_IMAGE_NEAREST : GIR_IMAGE_INTERPOLATION;
  s->taps = 1;
  for (size_t axis = 0; !is_nearest && axis < x->rank; axis++)
    if (x->dims[axis] != y->dims[axis])
      s->taps *= gir_op_word_is(op, "mode", "cubic") ? 4 : 2;
}

void gir_describe_window(gir_kernel *kernel, const gir_layout *layout, const gir_op *op) {
  const gir_op *pool = gir_pool_of_gradient(layout->graph, op), *forward = pool ? pool : op;
  const gir_type *operand = gir_op_operand_type(layout->graph, forward, 0);
  const gir_type *result = gir_op_result_type(layout->graph, forward, 0);
  bool is_reversed = GIR_OP_IS_ONE_OF(op, &gir_op_avg_pool_grad, &gir_op_resize_grad);
  const gir_type *x = is_reversed ? result : operand, *y = is_reversed ? operand : result;
  gir_image_shape s = {.is_gradient = pool || is_reversed,
                       .is_channels_last = gir_runs_channels_last(layout, op)};
  if (GIR_OP_IS_ONE_OF(op, &gir_op_resize, &gir_op_resize_grad)) {
    describe_resize(&s, op, x, y);
  } else {
    s.routine = gir_op_is(forward, &gir_op_max_pool) ? GIR_IMAGE_MAX_POOL : GIR_IMAGE_AVG_POOL;
    s.taps = gir_volume(gir_op_dims(forward, "kernel"));
  }
  describe_images(kernel, s, x, y);
}
