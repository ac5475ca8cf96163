/* Convolutions of f32 images that have a faster way than unfolding. */
#ifndef GIR_KERNELS_CPU_CONV2D_H
#define GIR_KERNELS_CPU_CONV2D_H

#include "kernels/cpu/window.h"

/* Row-major f32 tensors with two spatial axes, and no negative padding. */
typedef struct gir_conv2d {
  const gir_tensor *planes, *weights, *features;
  const float *bias; /* May be NULL. */
  const gir_window *window;
} gir_conv2d;

/* Winograd's F(2x2, 3x3) needs 16 products for each tile of four outputs, and not 36. Its factors
 * are only 1 and 1/2, so it is about as exact as a plain sum. It suits a 3x3 window with enough
 * channels and tiles to repay its transforms. */
bool gir_winograd_suits(const gir_conv2d *conv);
gir_status gir_winograd_convolve(const gir_conv2d *conv, const gir_job *job);

/* For filters that each see one channel. */
bool gir_depthwise_suits(const gir_conv2d *conv);
gir_status gir_depthwise_convolve(const gir_conv2d *conv, const gir_job *job);

#endif
