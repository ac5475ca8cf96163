#include "cost/framework/scratch.h"

#include "analysis/formats.h"
#include "cost/model/recurrence.h"
#include "ops/ops.h"
#include "passes/training/sdpa.h"

/* Every backend sums the gradient of q in f32, and has a sum for each query. Those of shared heads
 * are first made for each query head. */
static int64_t attention_gradient_bytes(const gir_graph *graph, const gir_op *op) {
  enum { Q, K, V, LOG_SUM_EXP = 4, HEADS = 1 };
  const gir_type *q = gir_op_operand_type(graph, op, Q), *k = gir_op_operand_type(graph, op, K);
  int64_t bytes = gir_dtype_bytes(GIR_F32, gir_type_elements(q)) +
                  gir_type_bytes(gir_op_operand_type(graph, op, LOG_SUM_EXP));
  if (q->dims[HEADS] > k->dims[HEADS] && k->dims[HEADS] > 0)
    bytes += q->dims[HEADS] / k->dims[HEADS] *
             (gir_type_bytes(k) + gir_type_bytes(gir_op_operand_type(graph, op, V)));
  return bytes;
}

/* A sum down long columns, such as a bias's gradient, is cut among enough blocks to fill the GPU.
 * ATen's Reduce.cuh then reserves a warp's worth of f32 for each of their partial sums. */
static int64_t partial_sums_bytes(const gir_layout *layout, const gir_op *op) {
  enum { WARP = 32, VECTOR = 4, WARPS = 4, RESIDENT_BLOCKS = 132 * 16 /* Of an H100. */ };
  enum { FEWEST_VALUES = 16, MOST_VALUES = 256 }; /* For each thread. */
  const gir_type *x = gir_op_operand_type(layout->graph, op, 0);
  gir_dims axes = gir_op_dims(op, "dims");
  int64_t columns = gir_type_elements(gir_op_result_type(layout->graph, op, 0));
  for (size_t i = 0; i < axes.count; i++) {
    size_t axis = gir_axis(axes.items[i], x->rank);
    if (x->dims[axis] > 1 && layout->values[op->operands[0]].steps[axis] <= 1)
      return 0;
  }
  if (columns < 2)
    return 0;
  int64_t lanes = columns % VECTOR ? WARP : WARP * VECTOR, grid = gir_ceil_div(columns, lanes);
  int64_t values = gir_type_elements(x) / columns / WARPS;
  if (values < MOST_VALUES || grid > RESIDENT_BLOCKS)
    return 0;
  int64_t blocks = gir_max_i64(
      gir_min_i64(gir_ceil_div(RESIDENT_BLOCKS, grid), gir_ceil_div(values, FEWEST_VALUES)),
      gir_ceil_div(values, MOST_VALUES));
  return blocks > 1 ? gir_dtype_bytes(GIR_F32, columns * blocks * lanes) : 0;
}

/* A norm's kernels read only row-major rows: x, and in the gradient dy too. */
static int64_t contiguous_copies_bytes(const gir_layout *layout, const gir_op *op,
                                       size_t operands) {
  int64_t bytes = 0;
  for (size_t i = 0; i < operands; i++)
    if (!gir_is_contiguous(layout, op->operands[i], false))
      bytes += gir_type_bytes(gir_op_operand_type(layout->graph, op, i));
  return bytes;
}

/* With many tokens, an embedding's gradient is first summed in f32, in runs of up to ten alike. */
static int64_t embedding_gradient_bytes(const gir_layout *layout, const gir_op *op) {
  enum { INDICES = 1, FEW_TOKENS = 3072, RUN = 10 };
  const gir_type *terms = gir_op_operand_type(layout->graph, op, INDICES);
  const gir_placement *indices = &layout->values[op->operands[INDICES]];
  if (terms->rank != 2 || terms->dims[0] <= FEW_TOKENS || indices->steps[1] != 0 ||
      !layout->storages[indices->storage].is_input)
    return 0;
  int64_t rows = gir_min_i64(terms->dims[0], gir_op_result_type(layout->graph, op, 0)->dims[0]);
  return gir_dtype_bytes(GIR_F32, (terms->dims[0] / RUN + rows) * terms->dims[1]);
}

int64_t gir_scratch_bytes(const gir_layout *layout, const gir_op *op) {
  const gir_graph *graph = layout->graph;
  if (op->def == &gir_op_attention_grad)
    return attention_gradient_bytes(graph, op);
  if (op->def->kernel == GIR_KERNEL_RECURRENCE)
    return gir_recurrence_scratch_bytes(graph, op);
  if (op->def == &gir_op_reduce_sum || op->def == &gir_op_reduce_mean)
    return partial_sums_bytes(layout, op);
  if (op->def == &gir_op_layer_norm || op->def == &gir_op_layer_norm_grad)
    return contiguous_copies_bytes(layout, op, op->def == &gir_op_layer_norm ? 1 : 2);
  if (op->def == &gir_op_scatter_elements && op->tags->phase == GIR_PHASE_BACKWARD)
    return embedding_gradient_bytes(layout, op);
  if (op->def == &gir_op_softmax_grad && !gir_op_bool(op, "log"))
    return gir_type_bytes(gir_op_result_type(graph, op, 0)); /* dy * y */
  return gir_is_sdpa_softmax(op) ? gir_type_elements(gir_op_result_type(graph, op, 0)) : 0;
}
