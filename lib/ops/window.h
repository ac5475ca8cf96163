/* The sliding window of a convolution or a pool. */
#ifndef GIR_OPS_WINDOW_H
#define GIR_OPS_WINDOW_H

#include "ir/infer.h"

/* Axes before the spatial ones: batch and channels, or a weight's two kinds of channel. */
enum { GIR_LEADING_AXES = 2 };

#define GIR_WINDOW_SPECS                                                                           \
  {"strides", GIR_ATTR_INTS}, {"pads", GIR_ATTR_DIMS}, { "dilations", GIR_ATTR_INTS }

typedef struct gir_window_axis {
  gir_dim kernel, pad_before, pad_after;
  int64_t stride, dilation;
} gir_window_axis;

/* One spatial axis of an op's window, with the defaults of empty lists filled in. */
gir_window_axis gir_op_window_axis(const gir_op *op, gir_dims kernel, size_t axis);
/* From the window's first element to its last. */
gir_dim gir_window_reach(gir_context *context, gir_window_axis window);

/* Checks the window's attributes against the input `x`. */
gir_status gir_check_window(gir_infer *in, const gir_type *x, gir_dims kernel);
/* A list attribute that is empty or has `count` entries, none negative or huge. */
gir_status gir_check_padding(gir_infer *in, const char *attr, size_t count);
/* The shape of `x` with each spatial extent replaced by the number of windows on it. */
gir_status gir_infer_windows(gir_shape *out, gir_infer *in, const gir_type *x, gir_dims kernel,
                             bool round_up);

#endif
