#include "ops/window.h"

#include "ops/rules.h"

static gir_dim entry_or(const gir_op *op, const char *attr, size_t index, gir_dim otherwise) {
  gir_dims list = gir_op_dims(op, attr);
  return list.count ? list.items[index] : otherwise;
}

gir_window_axis gir_op_window_axis(const gir_op *op, gir_dims kernel, size_t axis) {
  return (gir_window_axis){.kernel = kernel.items[axis],
                           .pad_before = entry_or(op, "pads", axis, 0),
                           .pad_after = entry_or(op, "pads", kernel.count + axis, 0),
                           .stride = entry_or(op, "strides", axis, 1),
                           .dilation = entry_or(op, "dilations", axis, 1)};
}

gir_dim gir_window_reach(gir_context *context, gir_window_axis window) {
  gir_dim gaps = gir_dim_sub(context, window.kernel, 1);
  return gir_dim_add(context, gir_dim_mul(context, gaps, window.dilation), 1);
}

static gir_status check_length(gir_infer *in, const char *attr, size_t count) {
  gir_dims list = gir_op_dims(in->op, attr);
  if (list.count == 0 || list.count == count)
    return GIR_OK;
  return gir_infer_error(in, "%s must have %zu entries, not %zu", attr, count, list.count);
}

gir_status gir_check_padding(gir_infer *in, const char *attr, size_t count) {
  gir_dims list = gir_op_dims(in->op, attr);
  GIR_TRY(check_length(in, attr, count));
  for (size_t i = 0; i < list.count; i++) {
    gir_interval range = gir_dim_range(in->context, list.items[i]);
    if (range.max < 0 || range.min > GIR_MAX_EXTENT_ATTR)
      return gir_infer_error(in, "%s must lie between 0 and %" PRId64 ", but is %s", attr,
                             GIR_MAX_EXTENT_ATTR, gir_dims_text(in->context, list));
  }
  return GIR_OK;
}

gir_status gir_check_window(gir_infer *in, const gir_type *x, gir_dims kernel) {
  if (kernel.count == 0 || x->rank != GIR_LEADING_AXES + kernel.count)
    return gir_infer_error(in, "%s must have a batch, channels and one axis for each of kernel %s",
                           gir_type_text(in->context, x), gir_dims_text(in->context, kernel));
  GIR_TRY(check_length(in, "strides", kernel.count));
  GIR_TRY(check_length(in, "dilations", kernel.count));
  GIR_TRY(gir_check_padding(in, "pads", 2 * kernel.count));
  for (size_t axis = 0; axis < kernel.count; axis++) {
    gir_window_axis window = gir_op_window_axis(in->op, kernel, axis);
    GIR_TRY(gir_check_positive(in, "strides", window.stride));
    GIR_TRY(gir_check_positive(in, "dilations", window.dilation));
    if (gir_dim_is_static(window.kernel))
      GIR_TRY(gir_check_positive(in, "the kernel's extents", window.kernel));
  }
  return GIR_OK;
}

static gir_dim count_windows(gir_context *context, gir_window_axis window, gir_dim extent,
                             bool round_up) {
  gir_dim reach = gir_window_reach(context, window);
  gir_dim end = gir_dim_add(context, extent, window.pad_before);
  gir_dim slack = gir_dim_sub(context, gir_dim_add(context, end, window.pad_after), reach);
  if (!round_up)
    return gir_dim_add(context, gir_dim_div(context, slack, window.stride), 1);
  gir_dim count = gir_dim_add(context, gir_dim_ceil_div(context, slack, window.stride), 1);
  if (gir_dim_known_at_least(context, reach, gir_dim_add(context, window.pad_after, window.stride)))
    return count;
  /* No window may start in the padding after the input. */
  return gir_dim_min(context, count, gir_dim_ceil_div(context, end, window.stride));
}

gir_status gir_infer_windows(gir_shape *out, gir_infer *in, const gir_type *x, gir_dims kernel,
                             bool round_up) {
  GIR_TRY(gir_check_window(in, x, kernel));
  *out = gir_type_shape(x);
  for (size_t axis = 0; axis < kernel.count; axis++) {
    gir_window_axis window = gir_op_window_axis(in->op, kernel, axis);
    gir_dim *extent = &out->dims[GIR_LEADING_AXES + axis];
    *extent = count_windows(in->context, window, *extent, round_up);
    if (gir_infer_known_below(in, *extent, 1))
      return gir_infer_error(in, "a window of %s is larger than axis %zu of %s with its pads",
                             gir_dim_text(in->context, gir_window_reach(in->context, window)),
                             GIR_LEADING_AXES + axis, gir_type_text(in->context, x));
  }
  return GIR_OK;
}
