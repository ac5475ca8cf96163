/* Hugging Face's nanotron: eager PyTorch with flash-attn's kernels for attention, norms and the
 * rotary embedding, a loss that is split over tp, and f32 gradients beside autograd's own. */
#include "cost/framework/fusion/liger.h"
#include "cost/framework/pytorch.h"
#include "ops/ops.h"
#include "passes/model/model.h"
#include "passes/passes.h"
#include "passes/recognize/recognize.h"

static bool is_gradient_of_loss(const gir_graph *graph, const gir_op *op) {
  (void)graph;
  return op->tags->phase == GIR_PHASE_BACKWARD && gir_op_is_of_loss(op) &&
         !gir_op_has_trait(op, GIR_COLLECTIVE);
}

/* The loss has two copies of the logits in f32 for a moment. It keeps one, and turns that into
 * their gradient in place, with no one-hot tensor. */
static bool fuse(gir_fused_ops *fused) {
  const gir_layout *layout = fused->layout;
  const gir_graph *graph = layout->graph;
  uint32_t *regions = GIR_ARENA_NEW(fused->arena, uint32_t, graph->ops.count);
  if (!regions || !gir_fuse_rotations(fused))
    return false;
  gir_find_regions(regions, graph, true, is_gradient_of_loss);
  if (!gir_fuse_regions(fused, regions))
    return false;
  GIR_FOR_EACH_OP (op, graph)
    if (is_gradient_of_loss(graph, op) && gir_op_is(op, &gir_op_scatter_elements))
      layout->storages[layout->values[op->first_result].storage].bytes = 0;
  return true;
}

/* Its model widens the logits before it returns, so the loss does not hold the narrow ones. */
static void release_logits(gir_layout *layout, const gir_op *cast) {
  gir_storage *logits = &layout->storages[layout->values[cast->operands[0]].storage];
  if (gir_op_is(gir_value_producer(layout->graph, logits->owner), &gir_op_matmul))
    logits->last = (uint32_t)gir_op_index(layout->graph, cast);
}

/* FlashAttention has the batch first, and the linear layers the sequence. So with several samples,
 * the next layer saves a copy of the result that attention saves. */
static void save_twice(gir_layout *layout, const gir_op *attention) {
  gir_storage *result = &layout->storages[layout->values[attention->first_result].storage];
  if (gir_op_result_type(layout->graph, attention, 0)->dims[0] > 1)
    result->bytes *= 2;
}

static gir_status hold(gir_layout *layout, gir_diags *diags) {
  GIR_TRY(gir_hold_as_python_does(layout, diags));
  GIR_FOR_EACH_OP (op, layout->graph) {
    if (gir_op_is(op, &gir_op_attention))
      save_twice(layout, op);
    else if (op->tags->phase == GIR_PHASE_FORWARD && gir_op_is_of_loss(op) &&
             gir_op_is(op, &gir_op_cast))
      release_logits(layout, op);
  }
  return GIR_OK;
}

static const gir_pass_def *const fusions[] = {&gir_pass_recognize, NULL};

static const gir_update_kernel before_update[] = {
    {"zero_gradients", .gradients = 1},
    {"gradient_norm", .gradients = 1, .flops = 2},
    {"clip_gradients", .gradients = 2, .flops = 1},
    {0},
};

const gir_framework gir_framework_nanotron = {
    .name = "nanotron",
    .title = "nanotron",
    .optimizer = GIR_ADAMW_FUSED,
    .is_for_training = true,
    .calls_flash_attention = true,
    .packs_sequences = true,
    .passes = fusions,
    .rerun = GIR_RERUN_WHOLE_LAYER,
    .fuse_by_hand = fuse,
    .hold = hold,
    .dispatch = gir_dispatch,
    .replication =
        {
            [GIR_ZERO_OFF] = {.has_f32_gradients = true, .has_buckets = true},
            [GIR_ZERO_1] = {.has_f32_gradients = true, .shards_state = true},
        },
    .accumulates_after_pass = true,
    .before_update = before_update,
    .dealing = GIR_DEAL_BY_WEIGHTS,
};
