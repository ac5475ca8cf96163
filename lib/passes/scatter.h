/* What concat, slice_scatter and slice_reshape_scatter have in common. */
#ifndef GIR_PASSES_SCATTER_H
#define GIR_PASSES_SCATTER_H

#include "ir/op_def.h"

bool gir_op_is_scatter(const gir_op *op);

/* The op's `dim`, counted from the front. */
size_t gir_concat_axis(const gir_graph *graph, const gir_op *op);

/* Where a split would need an offset that is not static. */
typedef struct gir_dynamic_dim {
  size_t operand, axis;
  gir_dim extent;
} gir_dynamic_dim;

/* False if every view is static from `dim` on. */
bool gir_find_dynamic_dim(gir_dynamic_dim *out, const gir_graph *graph, const gir_op *op);

#endif
