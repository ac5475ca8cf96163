/* How cuDNN feeds a convolution to tensor cores, which want the channels last and aligned. */
#ifndef GIR_COST_MODEL_TENSOR_CONV_H
#define GIR_COST_MODEL_TENSOR_CONV_H

#include "cost/model/kernel.h"

typedef enum gir_conv_route {
  GIR_CONV_IMPLICIT, /* A matmul that gathers the unfolded image as it goes. */
  GIR_CONV_BY_IMAGE, /* A row-major 1x1 convolution is a plain matmul for each image. */
  GIR_CONV_ON_LANES  /* With a small filter, three channels are not worth a copy. */
} gir_conv_route;

/* What goes through its workspace. */
typedef struct gir_conv_staging {
  gir_conv_route route;
  double copies; /* Kernels that transpose or pad a tensor. */
  double source_bytes,
      copy_bytes;       /* Of those tensors as they lie, and as tensor cores want them. */
  double tile_elements; /* Transposes go by square tiles, which may be mostly empty. */
  double partial_bytes; /* Parts of the weight's gradient, which are then added up. */
} gir_conv_staging;

gir_conv_staging gir_stage_conv(const gir_conv_shape *shape, gir_dtype dtype);

#endif
