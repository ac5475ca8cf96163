/* torch.compile in its default mode. Inductor generates kernels for all that lies between the calls
 * of libraries, and frees each tensor after its last reader. */
#include "passes/compile/compile.h"
#include "cost/framework/pytorch.h"
#include "cost/framework/scratch.h"
#include "ops/ops.h"
#include "passes/model/model.h"
#include "passes/training/training.h"

/* What eager code hands to the compiled backward pass stays until that returns. */
static void mark_borrowed(bool *by_storage, gir_layout *layout, const gir_op *op, bool is_whole) {
  const gir_graph *graph = layout->graph;
  for (size_t i = 0; i < op->operand_count; i++) {
    uint32_t index = layout->values[op->operands[i]].storage;
    gir_storage *storage = &layout->storages[index];
    const gir_op *producer = gir_value_producer(graph, storage->owner);
    bool is_handed_in = op->tags->phase == GIR_PHASE_BACKWARD && gir_op_is_compiled(graph, op) &&
                        producer && !gir_op_is_compiled(graph, producer);
    by_storage[index] |= is_handed_in || gir_is_returned_logits(graph, op, op->operands[i]);
    if (is_handed_in && is_whole && storage->last < graph->ops.count)
      storage->last = (uint32_t)graph->ops.count - 1;
  }
}

/* A pool saves a byte for each result: the place of the maximum in its window. */
static void shrink_indices(gir_layout *layout, const gir_op *pool) {
  gir_storage *indices = &layout->storages[layout->values[pool->first_result + 1].storage];
  if (indices->last < layout->graph->ops.count &&
      layout->graph->ops.items[indices->last].tags->phase == GIR_PHASE_BACKWARD)
    indices->bytes = gir_type_elements(gir_op_result_type(layout->graph, pool, 1));
}

static bool fuse(gir_fused_ops *fused, bool splits_layers) {
  gir_layout *layout = fused->layout;
  const gir_graph *graph = layout->graph;
  uint32_t *regions = GIR_ARENA_NEW(fused->arena, uint32_t, graph->ops.count);
  bool *is_borrowed = GIR_ARENA_NEW(fused->arena, bool, layout->storage_count);
  if (!regions || !is_borrowed)
    return false;
  gir_find_regions(regions, graph, splits_layers, gir_op_is_generated);
  if (!gir_fuse_regions(fused, regions))
    return false;
  GIR_FOR_EACH_OP (op, graph) {
    mark_borrowed(is_borrowed, layout, op, !splits_layers);
    if (gir_op_is(op, &gir_op_max_pool) && op->result_count > 1)
      shrink_indices(layout, op);
  }
  gir_overwrite_dead_operands(fused, is_borrowed);
  return true;
}

/* The rules of GraphLowering.decide_layout_opt. Channels last is slower for some kinds of
 * convolution. Training avoids it if there is one of those; inference weighs their FLOPs by how
 * Inductor found the time of each kind to change. */
static bool prefers_channels_last(const gir_graph *graph) {
  enum { GROUPED, SMALL, NARROWING, PLAIN, SMALL_CHANNELS = 64, MOST_OPS_FOR_EACH = 300 };
  static const double time_ratios[] = {1.358, 0.783, 0.725, 0.823};
  double flops = 0, weighted_flops = 0;
  size_t count = 0, forward_ops = 0;
  bool has_slow_kind = false, all_are_small = true;
  GIR_FOR_EACH_OP (op, graph) {
    if (op->tags->phase != GIR_PHASE_FORWARD)
      break;
    forward_ops++;
    if (!GIR_OP_IS_ONE_OF(op, &gir_op_conv, &gir_op_conv_transpose))
      continue;
    const gir_dim *w = gir_op_operand_type(graph, op, 1)->dims;
    bool is_grouped = gir_op_dim(op, "groups") > 1 && w[1] > 1;
    bool is_small = w[0] <= SMALL_CHANNELS && w[1] <= SMALL_CHANNELS;
    bool narrows = w[0] <= w[1] / 2 && w[2] > 1;
    double own = (double)op->def->count(graph, op).matmul_flops;
    flops += own;
    weighted_flops += own * time_ratios[is_grouped ? GROUPED
                                        : is_small ? SMALL
                                        : narrows  ? NARROWING
                                                   : PLAIN];
    has_slow_kind |= is_grouped || narrows;
    all_are_small &= is_small;
    count++;
  }
  if (forward_ops >= MOST_OPS_FOR_EACH * count)
    return false;
  return forward_ops == graph->ops.count ? weighted_flops <= flops
                                         : !has_slow_kind && !all_are_small;
}

const gir_framework gir_framework_compile = {
    .name = "compile",
    .title = "torch.compile",
    .assumption = "The model compiles for fixed shapes, in the default mode and without graph "
                  "breaks. The time and memory of compiling it are not counted.",
    .launcher = {"torchtitan", gir_torchtitan_flags, "--compile.enable"},
    .optimizer = GIR_ADAMW,
    .uses_sdpa = true,
    .token_pause_us = GIR_TOKEN_PAUSE_US,
    .traces_masks = true,
    .step_passes = gir_compile_passes,
    .prefers_channels_last = prefers_channels_last,
    .fuse = fuse,
    .scratch = gir_scratch_bytes,
    .dispatch = gir_dispatch,
    .replication = GIR_PYTORCH_REPLICATION,
};
