#include "passes/scatter.h"

#include "ops/ops.h"

bool gir_op_is_scatter(const gir_op *op) {
  return gir_op_is(op, &gir_op_slice_scatter) || gir_op_is(op, &gir_op_slice_reshape_scatter);
}

size_t gir_concat_axis(const gir_graph *graph, const gir_op *op) {
  return gir_axis(gir_op_dim(op, "dim"), gir_op_operand_type(graph, op, 0)->rank);
}

bool gir_find_dynamic_dim(gir_dynamic_dim *out, const gir_graph *graph, const gir_op *op) {
  size_t first_axis = gir_concat_axis(graph, op);
  for (size_t i = 0; i < op->operand_count; i++) {
    const gir_type *type = gir_op_operand_type(graph, op, i);
    for (size_t axis = first_axis; axis < type->rank; axis++) {
      gir_dim extent = gir_view_span(graph->context, gir_op_view(op, i), type, axis).extent;
      if (!gir_dim_is_static(extent)) {
        *out = (gir_dynamic_dim){i, axis, extent};
        return true;
      }
    }
  }
  return false;
}
