/* One batch of matrix products in cuBLASLt, described in row-major terms. */
#ifndef GIR_KERNELS_CUDA_CUBLAS_H
#define GIR_KERNELS_CUDA_CUBLAS_H

#include "kernels/cuda/job.h"

/* Matrices whose rows, or if transposed whose columns, are contiguous and `leading` apart. */
typedef struct gir_matrices {
  char *data;
  int64_t rows, columns, leading, batch_step;
  bool is_transposed;
} gir_matrices;

/* c = a b, plus c itself or a bias. c is not transposed. */
typedef struct gir_gemm {
  gir_matrices c, a, b;
  const char *bias; /* NULL, or an aligned element for each column. */
  bool adds_to_c;
  int64_t batch;
  gir_dtype dtype;
} gir_gemm;

gir_status gir_cublas_multiply(gir_cuda_job *job, const gir_gemm *gemm);

#endif
