/* The product of f32 or f64 matrices on one thread. It reads a where it lies, and packs b a block
 * at a time while it fetches the next. Unlike a BLAS, it can keep b packed for a later product. */
#ifndef GIR_KERNELS_CPU_GEMM_H
#define GIR_KERNELS_CPU_GEMM_H

#include "kernels/common/product.h"
#include "kernels/cpu/scratch.h"

/* Every processor's tiles divide this many columns. */
enum { GIR_GEMM_COLUMNS = 48 };

/* Whether all four have one float dtype, the rows of a and c are dense, as are the rows or the
 * columns of b, and a row of the addend is dense or repeats one element. */
bool gir_gemm_takes(const gir_product *product);
/* False if memory is short. `kept` may be NULL, or else has room for b, with its columns rounded up
 * to a multiple of GIR_GEMM_COLUMNS. */
bool gir_cpu_gemm(gir_scratch *scratch, const gir_product *product, const gir_kept *kept);

/* The instructions that it uses on this processor, such as "AVX2". */
const char *gir_cpu_gemm_instructions(void);

static inline gir_tensor gir_matrix(const void *data, gir_dtype dtype, int64_t rows,
                                    int64_t columns) {
  return gir_tensor_dense(data, dtype, GIR_DIMS(rows, columns));
}
static inline gir_tensor gir_transposed(gir_tensor matrix) {
  return gir_tensor_move_axis(&matrix, 0, 1);
}
static inline bool gir_has_dense_rows(const gir_tensor *m, gir_dtype dtype) {
  return m->dtype == dtype && (m->steps[1] == 1 || m->dims[1] == 1);
}
/* Rows or columns. */
static inline bool gir_has_dense_lines(const gir_tensor *m, gir_dtype dtype) {
  return m->dtype == dtype && (m->steps[0] == 1 || m->steps[1] == 1);
}
/* At most so many rows and columns, from that corner. */
static inline gir_tensor gir_matrix_part(const gir_tensor *m, int64_t row, int64_t column,
                                         int64_t rows, int64_t columns) {
  gir_tensor band = gir_tensor_narrow(m, 0, row, gir_min_i64(rows, m->dims[0] - row));
  return gir_tensor_narrow(&band, 1, column, gir_min_i64(columns, m->dims[1] - column));
}

#endif
