/* The sizes of the kernels that work on images, other than convolutions. */
#ifndef GIR_COST_MODEL_IMAGE_SHAPES_H
#define GIR_COST_MODEL_IMAGE_SHAPES_H

#include <stdbool.h>

typedef enum gir_image_routine {
  GIR_IMAGE_BATCH_NORM,  /* By the batch's own statistics. */
  GIR_IMAGE_FROZEN_NORM, /* A batch norm by running statistics. Its gradient is the other's. */
  GIR_IMAGE_GROUP_NORM,
  GIR_IMAGE_MAX_POOL,
  GIR_IMAGE_AVG_POOL,
  GIR_IMAGE_NEAREST,
  GIR_IMAGE_INTERPOLATION
} gir_image_routine;

/* In the terms of the forward op, for its gradient too. */
typedef struct gir_image_shape {
  gir_image_routine routine;
  double batch, channels;
  double input_pixels, output_pixels; /* In one channel of one image. */
  double taps;                        /* The inputs that make one output. */
  double groups;                      /* Of a group norm. */
  bool is_gradient, is_channels_last;
} gir_image_shape;

#endif
