/* What the files that launch the tuned templates share. */
#ifndef GIR_KERNELS_CUDA_TILED_LAUNCH_H
#define GIR_KERNELS_CUDA_TILED_LAUNCH_H

#include "kernels/cuda/elementwise.h"
#include "kernels/cuda/tiled/tiled.h"

enum {
  ANY_BLOCKS = 0, /* As a launch bound, it leaves the registers to the compiler. */
  STREAMING_BLOCKS = 4
};

/* Before sm_90, the same kernels need more registers, and would spill within such a bound. */
static inline int tight_bound(const gir_cuda *gpu, int blocks) {
  return gpu->architecture >= 90 ? blocks : ANY_BLOCKS;
}

typedef struct gir_tiled_kernel {
  const char *params_type;
  void *params;
  int64_t threads;
  int blocks; /* That must fit on an SM. */
  size_t shared_bytes;
} gir_tiled_kernel;
#define GIR_TILED(type, params, threads, blocks)                                                   \
  ((gir_tiled_kernel){#type, (type *){params}, threads, blocks})

/* The format names a function template, with its arguments. */
gir_status gir_tiled_launch(gir_cuda_job *job, gir_tiled_kernel kernel, const char *format, ...)
    GIR_PRINTF(3, 4);

static inline int64_t per_vector(const gir_tensor *t) {
  return GIR_CUDA_VECTOR_BYTES / gir_dtype_size(t->dtype);
}

/* The most elements, up to a vector, of which a line of that length is a multiple. */
static inline int64_t widest_chunk(const gir_tensor *t, int64_t length) {
  return gir_min_i64(per_vector(t), length & -length);
}

static inline bool has_short_indices(int64_t rows, int64_t columns) {
  return rows > 0 && rows <= INT32_MAX / 2 && columns > 0 && columns < GIR_CUDA_LONGEST_ROW;
}

/* These five accept NULL, for a tensor that is absent. */
static inline bool is_absent_or_plain(const gir_tensor *t, gir_dtype dtype) {
  return !t || gir_cuda_is_plain(t, dtype);
}
static inline bool is_plain_float(const gir_tensor *t) {
  return !t || (gir_dtype_is_float(t->dtype) && gir_cuda_is_plain(t, t->dtype));
}
/* Whether it is plain or, with `is_last`, would be so with its channels as the last axis. */
static inline bool lies_as(const gir_tensor *t, gir_dtype dtype, bool is_last) {
  if (!t || !is_last)
    return is_absent_or_plain(t, dtype);
  gir_tensor moved = gir_tensor_move_axis(t, t->rank > 1, t->rank - 1);
  return gir_cuda_is_plain(&moved, dtype);
}
static inline char *data_of(const gir_tensor *t) { return t ? t->data : NULL; }
static inline const char *type_of(const gir_tensor *t) {
  return t ? gir_dtype_name(t->dtype) : "absent";
}

/* Whether a norm's weights, its statistics and their gradients are as the templates need them. */
bool gir_has_plain_weights(const gir_row_op *norm);
/* Finds dscale and dbias of a plain norm whose weights are the columns'. */
gir_status gir_tiled_weight_gradients(gir_cuda_job *job, const gir_row_op *norm);
/* Finds dbias and dscale from their partial sums, each f32[parts, weights]. */
gir_status gir_tiled_total_weights(gir_cuda_job *job, const gir_row_op *norm,
                                   const gir_tensor partials[2]);

#endif
