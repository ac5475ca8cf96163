#include "cost/framework/experts.h"

#include "cost/framework/scratch.h"
#include "cost/model/streams.h"
#include "ops/language_model.h"
#include "ops/ops.h"

enum { ROWS, WEIGHT, EXPERTS };
/* The sort's copies, the weights' gather, and those that count each expert's rows and find the rows
 * of other devices. */
enum { BOOKKEEPING_KERNELS = 12 };

static bool is_of_experts(const gir_graph *graph, const gir_op *op) {
  return op->def == &gir_op_grouped_matmul && gir_graph_metadata(graph, GIR_META_MODEL_TYPE);
}

bool gir_is_first_product_of_experts(const gir_graph *graph, const gir_op *op) {
  const gir_op *source = gir_value_producer(graph, op->operands[ROWS]);
  bool is_routed = GIR_OP_IS_ONE_OF(source, &gir_op_dispatch, &gir_op_local_dispatch);
  if (op->tags->phase != GIR_PHASE_BACKWARD)
    return is_routed || GIR_OP_IS_ONE_OF(source, &gir_op_gather, &gir_op_reshape);
  return !is_routed && !gir_op_is(source, &gir_op_scatter_elements);
}

/* masked_fill, with a flag for each row. Out of place, it begins with a copy. */
static void zero_foreign_rows(gir_kernels *out, const gir_type *rows, bool in_place) {
  gir_kernel pass = gir_dense_kernel(rows, 2);
  if (!in_place)
    out->items[out->count++] = pass;
  pass.stream.indexed_elements = (double)gir_type_elements(rows);
  pass.stream.serial_loads = 3;
  out->items[out->count++] = pass;
}

void gir_dispatch_with_experts(gir_kernels *out, gir_dispatcher *dispatcher, const gir_op *op,
                               const gir_work *work) {
  const gir_graph *graph = dispatcher->layout->graph;
  gir_dispatch(out, dispatcher, op, work);
  if (!is_of_experts(graph, op))
    return;
  const gir_type *rows = gir_op_operand_type(graph, op, ROWS);
  const gir_type *result = gir_op_result_type(graph, op, 0);
  bool is_backward = op->tags->phase == GIR_PHASE_BACKWARD;
  zero_foreign_rows(out, is_backward ? rows : result, false);
  if (!gir_is_first_product_of_experts(graph, op))
    return;
  zero_foreign_rows(out, is_backward ? result : rows, !is_backward);
  for (int i = 0; !is_backward && i < BOOKKEEPING_KERNELS; i++)
    out->items[out->count++] = gir_dense_kernel(gir_op_operand_type(graph, op, EXPERTS), 2);
}

int64_t gir_scratch_with_experts(const gir_layout *layout, const gir_op *op) {
  return is_of_experts(layout->graph, op) && op->tags->phase != GIR_PHASE_BACKWARD
             ? gir_type_bytes(gir_op_result_type(layout->graph, op, 0))
             : gir_scratch_bytes(layout, op);
}
