/* Recorded convolutions, norms over channels, pools and resizing. */
#include "cost/calls/rules.h"
#include "ops/window.h"

/* A batch of images, whether the record has it or it must be worked out. */
typedef struct images {
  size_t axes;
  double batch, channels, sides[GIR_MAX_RANK];
} images;

static images images_of(gir_dims dims) {
  images x = {dims.count - GIR_LEADING_AXES, (double)dims.items[0], (double)dims.items[1]};
  for (size_t axis = 0; axis < x.axes; axis++)
    x.sides[axis] = (double)dims.items[GIR_LEADING_AXES + axis];
  return x;
}

static double pixels_of(const images *x) {
  double pixels = 1;
  for (size_t axis = 0; axis < x->axes; axis++)
    pixels *= x->sides[axis];
  return pixels;
}

static double elements_in(const images *x) { return x->batch * x->channels * pixels_of(x); }

/* The places of a window's arguments. 0 stands for one that the op lacks. */
typedef struct window_form {
  uint8_t stride, padding, dilation;
} window_form;

/* What a window makes of x. A record without values has only the result that follows it. */
static images slide(const gir_described *d, images x, const images *window, window_form at,
                    bool is_transposed) {
  if (gir_call_at(d->call, at.stride)->kind != GIR_GIVEN_INTEGERS) {
    gir_dims result = d->call->result;
    bool fits = result.count == x.axes + GIR_LEADING_AXES && gir_volume(result) > 0;
    return fits ? images_of(result) : x;
  }
  for (size_t axis = 0; axis < x.axes; axis++) {
    double stride = fmax(gir_integer_in(d, at.stride, axis, window->sides[axis]), 1);
    double dilation = at.dilation ? gir_integer_in(d, at.dilation, axis, 1) : 1;
    double lost = (window->sides[axis] - 1) * dilation - 2 * gir_integer_in(d, at.padding, axis, 0);
    double side = x.sides[axis] - 1;
    x.sides[axis] =
        fmax(1 + (is_transposed ? side * stride + lost : floor((side - lost) / stride)), 1);
  }
  return x;
}

/* In the terms of the forward convolution, from x to y. */
typedef struct convolution {
  images x, y;
  const gir_given *data, *weight;
  bool is_dilated;
} convolution;

static void add_conv(gir_described *d, const convolution *c, images filter, gir_conv_pass pass) {
  static const char *const names[] = {"conv", "conv_transpose", "conv_weight_grad"};
  size_t last = filter.axes - 1;
  gir_conv_shape s = {pass,
                      c->x.batch,
                      fmax(floor(c->x.channels / filter.channels), 1),
                      filter.channels,
                      .input_pixels = pixels_of(&c->x),
                      .rows = pixels_of(&c->y) / c->y.sides[last],
                      .columns = c->y.sides[last],
                      .height = pixels_of(&filter) / filter.sides[last],
                      .width = filter.sides[last],
                      .stride = 1,
                      .is_dilated = c->is_dilated,
                      .is_channels_last = gir_given_lies_channels_last(c->data) ||
                                          gir_given_lies_channels_last(c->weight)};
  s.outputs = ceil(filter.batch / s.groups);
  for (size_t axis = 0; axis < filter.axes; axis++)
    s.stride *= fmax(round(c->x.sides[axis] / c->y.sides[axis]), 1);
  s.is_plain_square = filter.axes == 2 && s.height == s.width && s.stride == 1 && !s.is_dilated;

  double size = gir_size_of(c->data), outputs = s.batch * filter.batch * pixels_of(&c->y);
  double tensors[] = {outputs, elements_in(&c->x), elements_in(&filter)};
  gir_kernel *kernel =
      gir_add_kernel(d, names[pass], c->data->dtype, size * (tensors[0] + tensors[1] + tensors[2]),
                     size * tensors[pass]);
  bool is_depthwise = s.groups > 1 && s.inputs == 1;
  kernel->family = is_depthwise ? GIR_FAMILY_DEPTHWISE : GIR_FAMILY_CONV;
  kernel->flops = 2 * outputs * filter.channels * pixels_of(&filter);
  kernel->conv = s;
  kernel->library =
      strstr(d->call->kernel, "conv_depthwise") ? GIR_LIBRARY_DEFAULT : GIR_LIBRARY_CUDNN;
  kernel->is_unlike_measurements = filter.axes != 2 || s.is_dilated;
}

static bool is_dilated(const gir_described *d, size_t position) {
  return gir_integer_in(d, position, 0, 1) > 1 || gir_integer_in(d, position, 1, 1) > 1;
}

static bool are_images_alike(const gir_given *a, const gir_given *b) {
  return a && b && a->dims.count == b->dims.count;
}

enum { CUDNN, CUDNN_TRANSPOSED, CUDNN_FUSED, MIOPEN, MIOPEN_TRANSPOSED, NATIVE };

static void conv(gir_described *d) {
  static const window_form forms[] = {
      [CUDNN] = {3, 2, 4},  [CUDNN_TRANSPOSED] = {4, 2, 5},  [CUDNN_FUSED] = {3, 4, 5},
      [MIOPEN] = {4, 3, 5}, [MIOPEN_TRANSPOSED] = {5, 3, 6}, [NATIVE] = {4, 5, 6}};
  const gir_given *x = gir_tensor_at(d, 0, 3), *weight = gir_tensor_at(d, 1, 3);
  if (!are_images_alike(x, weight))
    return;
  window_form at = forms[d->rule->form];
  bool is_transposed = gir_call_mentions(d, "transpose");
  images given = images_of(x->dims), filter = images_of(weight->dims);
  images made = slide(d, given, &filter, at, is_transposed);
  made.batch = given.batch;
  made.channels = filter.channels * fmax(gir_number_at(d, at.dilation + 1U, 1), 1);
  convolution c = {is_transposed ? made : given, is_transposed ? given : made, x, weight,
                   is_dilated(d, at.dilation)};
  add_conv(d, &c, filter, is_transposed ? GIR_CONV_DATA : GIR_CONV_FORWARD);
}

/* Without its mask, only a first layer, which has few channels, is taken to spare its input's. */
static void conv_gradients(gir_described *d) {
  enum { DILATION = 6, TRANSPOSED = 7, MASK = 10, IMAGE_CHANNELS = 4 };
  const gir_given *dy = gir_tensor_at(d, 0, 3), *x = gir_tensor_at(d, 1, 3);
  const gir_given *weight = gir_tensor_at(d, 2, 3);
  if (!are_images_alike(dy, x) || !are_images_alike(x, weight))
    return;
  bool is_transposed =
      gir_number_at(d, TRANSPOSED, gir_extent_of(weight, 0) != gir_extent_of(dy, 1)) != 0;
  convolution c = {images_of((is_transposed ? dy : x)->dims),
                   images_of((is_transposed ? x : dy)->dims), x, weight, is_dilated(d, DILATION)};
  if (gir_integer_in(d, MASK, 0, gir_extent_of(x, 1) > IMAGE_CHANNELS) != 0)
    add_conv(d, &c, images_of(weight->dims), is_transposed ? GIR_CONV_FORWARD : GIR_CONV_DATA);
  if (gir_integer_in(d, MASK, 1, 1) != 0)
    add_conv(d, &c, images_of(weight->dims), GIR_CONV_WEIGHT);
}

/* Before 2022, each gradient was an op of its own, which lacks the shape of its result. That is
 * among the arguments of the op around it, and so is the call's `result`. */
static void old_conv_gradient(gir_described *d) {
  const gir_given *dy = gir_tensor_at(d, 1, 3), *other = gir_tensor_at(d, 2, 3);
  gir_dims result = d->call->result;
  if (!are_images_alike(dy, other) || result.count != dy->dims.count || gir_volume(result) == 0)
    return;
  bool is_data = d->rule->form == GIR_CONV_DATA;
  convolution c = {images_of(is_data ? result : other->dims), images_of(dy->dims), dy, other};
  add_conv(d, &c, images_of(is_data ? other->dims : result), (gir_conv_pass)d->rule->form);
}

/* The rule's `form` is the routine. `x` and `y` are the forward op's input and output. */
static gir_kernel *add_routine(gir_described *d, const gir_given *data, images x, images y,
                               double taps) {
  static const char *const names[][2] = {[GIR_IMAGE_BATCH_NORM] = {"batch_norm", "batch_norm_grad"},
                                         [GIR_IMAGE_GROUP_NORM] = {"group_norm", "group_norm_grad"},
                                         [GIR_IMAGE_MAX_POOL] = {"max_pool", "scatter_elements"},
                                         [GIR_IMAGE_AVG_POOL] = {"avg_pool", "avg_pool_grad"},
                                         [GIR_IMAGE_NEAREST] = {"resize", "resize_grad"},
                                         [GIR_IMAGE_INTERPOLATION] = {"resize", "resize_grad"}};
  bool is_gradient = gir_call_mentions(d, "backward");
  double inputs = elements_in(&x) * gir_size_of(data),
         outputs = elements_in(&y) * gir_size_of(data);
  gir_kernel *kernel = gir_add_kernel(d, names[d->rule->form][is_gradient], data->dtype,
                                      inputs + outputs, is_gradient ? inputs : outputs);
  kernel->family = GIR_FAMILY_IMAGE;
  kernel->image = (gir_image_shape){(gir_image_routine)d->rule->form,
                                    x.batch,
                                    x.channels,
                                    pixels_of(&x),
                                    pixels_of(&y),
                                    taps,
                                    .is_gradient = is_gradient,
                                    .is_channels_last = gir_given_lies_channels_last(data)};
  kernel->is_unlike_measurements = x.axes != 2;
  return kernel;
}

/* `at` is the place of the flag for training, or of the number of groups. */
static void channel_norm(gir_described *d) {
  bool is_gradient = gir_call_mentions(d, "backward");
  const gir_given *x = gir_tensor_at(d, is_gradient, 2);
  if (!x)
    return;
  images all = images_of(x->dims);
  gir_kernel *kernel = add_routine(d, x, all, all, 0);
  gir_image_shape *s = &kernel->image;
  double more = is_gradient ? kernel->bytes / 2 : 0;
  kernel->bytes += more;
  kernel->cold_bytes += more * d->call->cold_share;
  if (s->routine == GIR_IMAGE_GROUP_NORM) {
    s->groups = fmax(gir_number_at(d, (size_t)d->rule->at, fmin(all.channels, 32)), 1);
    s->is_channels_last = false;
    return;
  }
  s->is_channels_last |= s->input_pixels == 1;
  if (!is_gradient && gir_number_at(d, (size_t)d->rule->at, !strstr(d->call->kernel, "_inf")) == 0)
    s->routine = GIR_IMAGE_FROZEN_NORM;
  if (gir_call_mentions(d, "cudnn") || gir_call_mentions(d, "miopen"))
    kernel->library = GIR_LIBRARY_CUDNN;
}

/* A gradient has dy before x. Where the window is not recorded, it is taken to tile the input. */
static void pool(gir_described *d) {
  bool is_gradient = gir_call_mentions(d, "backward"),
       is_adaptive = gir_call_mentions(d, "adaptive");
  const gir_given *x = gir_tensor_at(d, is_gradient, 3), *dy = gir_tensor_at(d, 0, 3);
  if (!are_images_alike(x, dy))
    return;
  uint8_t at = 1 + is_gradient;
  images input = images_of(x->dims), window = input, output = images_of(dy->dims);
  for (size_t axis = 0; axis < input.axes; axis++)
    window.sides[axis] = fmax(gir_integer_in(d, at, axis, 1), 1);
  window_form form = {at + 1, at + 2, d->rule->form == GIR_IMAGE_MAX_POOL ? at + 3 : 0};
  if (!is_gradient)
    output = is_adaptive ? window : slide(d, input, &window, form, false);
  bool has_window = !is_adaptive && gir_call_at(d->call, at)->kind == GIR_GIVEN_INTEGERS;
  add_routine(d, x, input, output,
              has_window ? pixels_of(&window) : ceil(pixels_of(&input) / pixels_of(&output)));
}

/* The forward op has the output's sides, and the gradient the input's whole shape after them. */
static void resize(gir_described *d) {
  bool is_gradient = gir_call_mentions(d, "backward");
  const gir_given *data = gir_tensor_at(d, 0, 3), *sizes = gir_call_at(d->call, 1 + is_gradient);
  gir_dims dims = sizes->kind == GIR_GIVEN_INTEGERS ? sizes->dims : d->call->result;
  if (!data || dims.count + GIR_LEADING_AXES < data->dims.count)
    return;
  images given = images_of(data->dims), other = given;
  for (size_t axis = 0; axis < other.axes; axis++)
    other.sides[axis] = fmax((double)dims.items[dims.count - other.axes + axis], 1);
  double reach = d->rule->form == GIR_IMAGE_NEAREST ? 1 : gir_call_mentions(d, "cubic") ? 4 : 2;
  add_routine(d, data, is_gradient ? other : given, is_gradient ? given : other,
              pow(reach, (double)given.axes));
}

const gir_call_rule gir_image_call_rules[] = {
    {"cudnn_convolution", conv, .form = CUDNN},
    {"cudnn_convolution_transpose", conv, .form = CUDNN_TRANSPOSED},
    {"cudnn_convolution_relu", conv, .form = CUDNN_FUSED},
    {"miopen_convolution miopen_depthwise_convolution", conv, .form = MIOPEN},
    {"miopen_convolution_transpose", conv, .form = MIOPEN_TRANSPOSED},
    {"_conv_depthwise2d conv_depthwise3d thnn_conv_depthwise2d_forward _slow_conv2d_forward "
     "slow_conv_dilated2d slow_conv_dilated3d",
     conv, .form = NATIVE},
    {"convolution_backward _slow_conv2d_backward", conv_gradients},
    {"cudnn_convolution_backward_input", old_conv_gradient, .form = GIR_CONV_DATA},
    {"cudnn_convolution_backward_weight", old_conv_gradient, .form = GIR_CONV_WEIGHT},
    {"native_batch_norm cudnn_batch_norm miopen_batch_norm _native_batch_norm_legit "
     "native_batch_norm_backward cudnn_batch_norm_backward miopen_batch_norm_backward",
     channel_norm, 5, GIR_IMAGE_BATCH_NORM},
    {"native_group_norm", channel_norm, 6, GIR_IMAGE_GROUP_NORM},
    {"native_group_norm_backward", channel_norm, 8, GIR_IMAGE_GROUP_NORM},
    {"max_pool2d_with_indices max_pool3d_with_indices max_pool2d_with_indices_backward "
     "max_pool3d_with_indices_backward adaptive_max_pool2d adaptive_max_pool2d_backward",
     pool, .form = GIR_IMAGE_MAX_POOL},
    {"avg_pool2d avg_pool3d avg_pool2d_backward avg_pool3d_backward _adaptive_avg_pool2d "
     "_adaptive_avg_pool3d _adaptive_avg_pool2d_backward _adaptive_avg_pool3d_backward",
     pool, .form = GIR_IMAGE_AVG_POOL},
    {"upsample_nearest1d upsample_nearest2d upsample_nearest3d _upsample_nearest_exact1d "
     "_upsample_nearest_exact2d upsample_nearest1d_backward upsample_nearest2d_backward "
     "upsample_nearest3d_backward _upsample_nearest_exact2d_backward",
     resize, .form = GIR_IMAGE_NEAREST},
    {"upsample_linear1d upsample_bilinear2d upsample_trilinear3d upsample_bicubic2d "
     "_upsample_bilinear2d_aa _upsample_bicubic2d_aa upsample_linear1d_backward "
     "upsample_bilinear2d_backward upsample_trilinear3d_backward upsample_bicubic2d_backward",
     resize, .form = GIR_IMAGE_INTERPOLATION},
    {0},
};
