#include "cost/framework/experts.h"

#include "cost/devices/collectives.h"
#include "cost/framework/scratch.h"
#include "cost/model/describe.h"
#include "cost/model/streams.h"
#include "ops/language_model.h"
#include "ops/ops.h"

#include <math.h>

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

const gir_type *gir_outer_rows(const gir_graph *graph, const gir_op *op) {
  return gir_is_first_product_of_experts(graph, op) != (op->tags->phase == GIR_PHASE_BACKWARD)
             ? gir_op_operand_type(graph, op, ROWS)
             : gir_op_result_type(graph, op, 0);
}

/* The op that a product's list of experts comes from: a sort, a dispatch, or else the router's. */
static const gir_op *origin_of_experts(const gir_graph *graph, const gir_op *product) {
  const gir_op *op = gir_value_producer(graph, product->operands[EXPERTS]);
  while (op && (op->def->alias || GIR_OP_IS_ONE_OF(op, &gir_op_mod, &gir_op_hold)))
    op = gir_value_producer(graph, op->operands[0]);
  return op;
}

void gir_sort_rows(gir_kernels *out, const gir_graph *graph, const gir_op *op, bool fuses_sum) {
  enum { SORT_LAUNCHES = 4 };
  if (!graph->mesh || !gir_op_is(op, &gir_op_grouped_matmul))
    return;
  const gir_op *origin = origin_of_experts(graph, op);
  if (gir_op_is(origin, &gir_op_top_k) && gir_op_operand_type(graph, origin, 0)->rank == 1)
    return;
  bool is_first = gir_is_first_product_of_experts(graph, op);
  bool is_backward = op->tags->phase == GIR_PHASE_BACKWARD;
  if (is_first && !is_backward) {
    gir_kernel sort = gir_dense_kernel(gir_op_operand_type(graph, op, EXPERTS), 4);
    sort.stream.extra_launches = SORT_LAUNCHES - 1;
    out->items[out->count++] = sort;
  }
  /* The copy that repeats a token for its picks has put a device's own rows in order. */
  bool moves_rows = gir_op_is(origin, &gir_op_dispatch)
                        ? gir_op_operand_type(graph, op, WEIGHT)->dims[0] > 1
                        : !is_first && !fuses_sum;
  if (moves_rows)
    out->items[out->count++] = gir_dense_kernel(gir_outer_rows(graph, op), 2);
}

bool gir_uses_deepep(gir_expert_exchange choice, const gir_gpu *gpu, int64_t devices) {
  return choice == GIR_BY_DEEPEP_ACROSS_NODES
             ? gpu && gir_group_with_stride(gpu, devices, 1).per_node < devices
             : choice == GIR_BY_DEEPEP && devices > 1;
}

gir_exchange_shape gir_deepep_shape(const gir_gpu *gpu, const gir_graph *graph, const gir_op *op) {
  const gir_op *list = gir_value_producer(graph, op->operands[1]);
  const gir_type *picked = gir_op_is(list, &gir_op_reshape) ? gir_op_operand_type(graph, list, 0)
                                                            : gir_op_operand_type(graph, op, 1);
  double picks = picked->rank > 1 ? gir_last_extent(picked) : 1;
  double rows = (double)gir_type_elements(picked);
  gir_collective_shape all = gir_collective_shape_of(graph, op);
  return (gir_exchange_shape){GIR_EXCHANGE_NORMAL,
                              gir_collective_group(gpu, &all),
                              .tokens = rows / picks,
                              .row_bytes = all.bytes / fmax(rows, 1),
                              .experts = (double)gir_op_dim(op, "count"),
                              .picks = picks,
                              .is_combine = gir_op_is(op, &gir_op_combine)};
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
  gir_sort_rows(out, graph, op, false);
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
