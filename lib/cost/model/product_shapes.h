/* The sizes of matmuls and convolutions. They are doubles because only their products matter. */
#ifndef GIR_COST_MODEL_PRODUCT_SHAPES_H
#define GIR_COST_MODEL_PRODUCT_SHAPES_H

#include "cost/model/tiling.h"
#include "ir/dtype.h"

enum { GIR_VECTOR_BYTES = 16, GIR_LINE_BYTES = 128 }; /* Of the widest load; of a cache line. */

typedef struct gir_matmul_shape {
  gir_product product;
  gir_dtype weight_dtype; /* Not the kernel's own if the weights are quantized. */
  double result_bytes;    /* All of them. */
  /* The largest power of two that divides the bytes in a row of each operand, and of the result. */
  double operand_alignment, result_alignment;
  bool runs_along_k; /* The first operand does, in memory. In a weight's gradient it does not. */
  bool is_quantized_in_graph; /* An earlier op made the first operand 8 bits wide. */
  bool has_bias;
  bool weight_runs_along_k; /* The second operand does, as in a linear layer's forward pass. */
  bool is_grouped;          /* The batch is of experts, whose shares of the rows are uneven. */
} gir_matmul_shape;

typedef enum gir_conv_pass {
  GIR_CONV_FORWARD,
  GIR_CONV_DATA,
  GIR_CONV_WEIGHT,
  GIR_CONV_PASS_COUNT
} gir_conv_pass;

/* In the terms of the forward convolution, whichever pass this is. */
typedef struct gir_conv_shape {
  gir_conv_pass pass;
  double batch, groups;
  double inputs, outputs; /* Channels in each group. */
  double input_pixels;    /* In one channel of one image. */
  /* Of the output, and of the filter. The first of each pair covers all axes but the last. */
  double rows, columns, height, width;
  double stride;        /* The product over the axes. */
  bool is_plain_square; /* A square filter in two dimensions, without stride or dilation. */
  bool is_dilated, is_channels_last;
} gir_conv_shape;

#endif
