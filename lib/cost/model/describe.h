/* From an op of a static graph to the kernel that runs it. */
#ifndef GIR_COST_MODEL_DESCRIBE_H
#define GIR_COST_MODEL_DESCRIBE_H

#include "analysis/layout.h"
#include "cost/model/kernel.h"

/* Sets the family and the shape for one or more kinds of kernel. The kernel comes as a plain pass
 * over memory, with the op's counts and the dtype of its first operand. An op with nothing to
 * compute, such as a product of empty matrices, stays that. */
typedef void gir_describer(gir_kernel *kernel, const gir_layout *layout, const gir_op *op);

static inline double gir_last_extent(const gir_type *type) {
  return (double)type->dims[type->rank - 1];
}

/* In streams.c. */
gir_describer gir_describe_map, gir_describe_copies, gir_describe_random, gir_describe_reduction,
    gir_describe_scan, gir_describe_sort, gir_describe_gather, gir_describe_scatter,
    gir_describe_pad, gir_describe_softmax, gir_describe_row_norm;
/* In products.c. */
gir_describer gir_describe_matmul, gir_describe_attention;
/* In images.c. */
gir_describer gir_describe_conv, gir_describe_channel_norm, gir_describe_window;
/* In sparse.c. */
gir_describer gir_describe_pick_keys, gir_describe_sparse_attention;
/* In recurrence.c. */
gir_describer gir_describe_causal_conv, gir_describe_recurrence;

/* Of a matrix in the last two axes, as gir_matmul_shape has it. */
double gir_matrix_alignment(gir_dims dims, const int64_t *steps, double element_bytes);

static inline double gir_volume(gir_dims dims) {
  double volume = 1;
  for (size_t axis = 0; axis < dims.count; axis++)
    volume *= (double)dims.items[axis];
  return volume;
}

#endif
