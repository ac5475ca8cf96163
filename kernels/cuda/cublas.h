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

/* How f32 scales apply to factors of e4m3. */
typedef enum gir_gemm_scaling {
  GIR_UNSCALED,
  GIR_SCALED_BY_ROW, /* One for each row of a, and one for each column of b. */
  /* One for each 128 elements of a row of a, as [blocks, rows], and one for each 128 x 128 of b, as
   * [blocks of columns, blocks] with room for a multiple of 4 blocks. */
  GIR_SCALED_BY_BLOCK
} gir_gemm_scaling;

/* c = a b, plus c itself or a bias. c is not transposed. */
typedef struct gir_gemm {
  gir_matrices c, a, b;
  const char *bias; /* NULL, or an aligned element for each column. */
  bool adds_to_c;
  int64_t batch;
  gir_dtype dtype;
  /* Then a and b are e4m3, b alone is transposed, and all three are aligned to vectors. */
  bool has_fp8_factors;
  gir_gemm_scaling scaling;
  const char *a_scales, *b_scales;
} gir_gemm;

gir_status gir_cublas_multiply(gir_cuda_job *job, const gir_gemm *gemm);

#endif
