/* Elementwise work that other ops build on. A result may be one of the operands. */
#ifndef GIR_KERNELS_CUDA_ELEMENTWISE_H
#define GIR_KERNELS_CUDA_ELEMENTWISE_H

#include "kernels/cuda/generator.h"
#include "kernels/cuda/job.h"

gir_status gir_cuda_compute(gir_cuda_job *job, gir_tensors results, gir_tensors operands,
                            gir_cuda_formula formula);
/* Broadcasts and converts. */
gir_status gir_cuda_copy(gir_cuda_job *job, const gir_tensor *to, const gir_tensor *from);
/* A copy within one dtype, if the two lie along different axes and in whole, aligned vectors. */
gir_status gir_cuda_turn(bool *is_done, gir_cuda_job *job, const gir_tensor *to,
                         const gir_tensor *from);
/* With the low bytes of `bits`. */
gir_status gir_cuda_fill(gir_cuda_job *job, const gir_tensor *to, int64_t bits);

/* As unsigned integers, so that bits move unchanged and dtypes of one size share a kernel. */
gir_tensor gir_cuda_as_bits(const gir_tensor *tensor);

/* For a kernel that walks the map's tensors itself, through an AlignedSite of that width. It can if
 * the frame is aligned. */
gir_cuda_frame gir_cuda_find_sites(gir_cuda_sites *out, const gir_cuda_map *map, int64_t width);

/* An operand whose elements are their own row-major positions. */
static inline gir_tensor gir_cuda_positions(gir_dims dims) {
  return gir_tensor_dense(NULL, GIR_I64, dims);
}

/* Compiles the source, keeps the kernel and frees the buffer. */
gir_status gir_cuda_keep_code(gir_cuda_job *job, gir_buffer *source);

#endif
