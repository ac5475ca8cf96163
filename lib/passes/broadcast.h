/* Which operands give a broadcast its shape. A set of axes has a bit for each, from the back. */
#ifndef GIR_PASSES_BROADCAST_H
#define GIR_PASSES_BROADCAST_H

#include "ir/graph.h"

static inline uint32_t gir_all_axes(const gir_type *type) {
  return (UINT32_C(1) << type->rank) - 1;
}

/* The axes on which dims that broadcast to `result` already have its extent. */
static inline uint32_t gir_axes_spanned(gir_dims dims, const gir_type *result) {
  uint32_t axes = 0;
  for (size_t back = 0; back < dims.count; back++)
    if (dims.items[dims.count - 1 - back] == result->dims[result->rank - 1 - back])
      axes |= UINT32_C(1) << back;
  return axes;
}

/* The same for an operand under its view. */
static inline uint32_t gir_axes_spanned_by_operand(const gir_graph *graph, const gir_op *op,
                                                   size_t operand) {
  gir_shape shape = gir_view_shape(graph->context, gir_op_view(op, operand),
                                   gir_op_operand_type(graph, op, operand));
  return gir_axes_spanned(gir_shape_dims(&shape), gir_op_result_type(graph, op, 0));
}

#endif
