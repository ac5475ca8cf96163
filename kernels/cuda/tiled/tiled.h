/* Kernels for dense, aligned tensors, which NVRTC compiles for each dtype and each shape of tile.
 * They run near the memory's limit. Each function here sets *is_done, or else launches nothing and
 * leaves the op to a general kernel. */
#ifndef GIR_KERNELS_CUDA_TILED_TILED_H
#define GIR_KERNELS_CUDA_TILED_TILED_H

#include "kernels/cuda/job.h"

typedef enum gir_row_kernel {
  GIR_ROW_SOFTMAX,
  GIR_ROW_SOFTMAX_GRAD,
  GIR_ROW_NORM,
  GIR_ROW_NORM_GRAD,
  GIR_ROW_NORM_GRADS, /* With those of the weights. Callers leave this choice to gir_tiled_rows, */
  GIR_ROW_PLANE_SLOPES, /* and this one too. */
  GIR_ROW_SUM,
  GIR_ROW_CUMSUM,
  GIR_ROW_TOP_K
} gir_row_kernel;

/* What the kernel does not use is left zero. */
typedef struct gir_row_op {
  gir_row_kernel kernel;
  gir_axes columns; /* Of x. */
  const gir_tensor *result, *x, *dy;

  bool is_logarithmic;

  const gir_tensor *scale, *bias, *mean, *rstd, *dscale, *dbias;
  bool is_centred, is_by_channel; /* Whether a weight is a channel's, rather than a column's. */
  int64_t groups;                 /* 0 if a row is one channel of every sample. */
  float eps;

  int64_t divisor; /* Of a sum. */

  const gir_tensor *positions;
  int64_t k;
} gir_row_op;

gir_status gir_tiled_rows(bool *is_done, gir_cuda_job *job, const gir_row_op *op);

/* A batch norm or a group norm, or a gradient of one, in two passes. It takes channels-last
 * tensors. */
gir_status gir_tiled_channel_norm(bool *is_done, gir_cuda_job *job, const gir_row_op *norm);
/* Sums over axes that are not the innermost, and divides. */
gir_status gir_tiled_column_sums(bool *is_done, gir_cuda_job *job, const gir_tensor *result,
                                 const gir_tensor *x, gir_axes summed, int64_t divisor);

/* Any pool, or the gradient of an average. */
gir_status gir_tiled_pool(bool *is_done, gir_cuda_job *job, const gir_cuda_window_axis *axes);
/* With a constant, and in any dtype. */
gir_status gir_tiled_pad(bool *is_done, gir_cuda_job *job);

typedef enum gir_pick_action {
  GIR_PICK_GATHER,
  GIR_PICK_OVERWRITE,
  GIR_PICK_COMBINE
} gir_pick_action;

/* The three have one shape. An index moves the data's element along the axis. */
typedef struct gir_axis_picks {
  gir_tensor data, indices, packed;
  gir_cuda_axis axis;
  size_t axis_number;
} gir_axis_picks;

/* It combines only by adding, and only to data of f32. */
gir_status gir_tiled_picks(bool *is_done, gir_cuda_job *job, gir_pick_action action,
                           const gir_axis_picks *picks);
/* All of a scatter_elements that adds whole slices, as an embedding's gradient does. */
gir_status gir_tiled_add_slices(bool *is_done, gir_cuda_job *job);

#endif
