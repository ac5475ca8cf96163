/* The inner loops of the matrix product, for one dtype and one set of instructions. */
#ifndef GIR_KERNELS_CPU_GEMM_KERNELS_H
#define GIR_KERNELS_CPU_GEMM_KERNELS_H

#include "kernels/common/product.h"

/* A panel is a strip of b, so many vectors wide, with its rows one after another and padded with
 * zeros. A thin one, of at most half a vector, has its columns one after another. */
enum { GIR_PANEL_VECTORS = 3, GIR_CACHE_LINE = 64, GIR_WIDEST_VECTOR = 64 };

/* Rows of a times a panel, with the sums in registers. Pitches are in elements. */
typedef struct gir_gemm_tile {
  const char *a, *panel, *addend; /* The addend may be NULL. */
  const char *ahead; /* The start of `depth` elements to bring into the cache meanwhile. */
  char *c;
  int64_t a_pitch, addend_pitch, addend_step, c_pitch;
  int64_t rows, columns, depth;
} gir_gemm_tile;

typedef struct gir_gemm_kernels {
  const char *instructions;
  int64_t rows, columns; /* Of a whole tile. */
  void (*multiply)(const gir_gemm_tile *tile);
  /* Copies b into panels that are `panel_depth` rows apart. */
  void (*pack)(void *panels, int64_t panel_depth, const gir_tensor *b);
  /* Adds the product of a single row to c. */
  void (*add_row)(const gir_product *product);
} gir_gemm_kernels;

/* For f32 or f64, with the widest vectors that the processor has, up to so many bytes. */
const gir_gemm_kernels *gir_gemm_kernels_for(gir_dtype dtype, int most_bytes);

#endif
