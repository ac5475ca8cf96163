/* Matrix products of any dtypes and strides, on one thread. */
#ifndef GIR_KERNELS_CPU_MULTIPLY_H
#define GIR_KERNELS_CPU_MULTIPLY_H

#include "kernels/cpu/elements.h"
#include "kernels/cpu/gemm.h"

/* Of single matrices, in the lane of c. False if memory is short. */
bool gir_cpu_multiply(gir_scratch *scratch, const gir_product *product);
/* The exact i32 product, without an addend, of f32 matrices that hold integers of at most 255 in
 * size. c's rows are dense. */
bool gir_cpu_multiply_bytes(gir_scratch *scratch, const gir_product *product);
typedef bool gir_multiplier(gir_scratch *scratch, const gir_product *product);

/* About how long such a product takes. */
static inline double gir_product_nanoseconds(int64_t m, int64_t n, int64_t k) {
  return 100 + 0.02 * (double)m * (double)n * (double)k + 0.1 * (double)(m + n) * (double)k;
}

#endif
