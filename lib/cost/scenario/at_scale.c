#include "cost/scenario/at_scale.h"

#include "cost/model/constants.h"
#include "ops/ops.h"

#include <inttypes.h>

int64_t gir_count_shards(const gir_options *options, int64_t replicas) {
  int64_t shards = options->shard_group ? gir_min_i64(options->shard_group, replicas) : replicas;
  while (replicas % shards != 0)
    shards--;
  return shards;
}

static gir_status check_shard_group(const gir_options *o, gir_diags *diags) {
  if (!o->shard_group || o->plan)
    return GIR_OK;
  int64_t replicas = gir_max_i64(o->mesh.of[GIR_DP], 1) * gir_max_i64(o->mesh.of[GIR_CP], 1);
  if (o->zero == GIR_ZERO_OFF)
    return gir_usage_error(diags, "--shard-group needs something to shard; add --zero 1, 2 or 3");
  if (replicas % o->shard_group != 0)
    return gir_usage_error(diags,
                           "--shard-group %" PRId64 " does not divide the %" PRId64 " replicas",
                           o->shard_group, replicas);
  return GIR_OK;
}

/* Narrow products would leave a tensor group waiting for its links, so NVIDIA's recipes that have
 * them also turn this on. */
static gir_status resolve_tp_overlap(gir_scenario *scenario, gir_assumed *assumed,
                                     gir_diags *diags) {
  gir_options *o = &scenario->options;
  bool can_overlap = scenario->framework->overlap && (o->plan || o->mesh.of[GIR_TP] > 1);
  if (o->tp_overlap == GIR_TP_OVERLAP_ON && !can_overlap)
    return gir_usage_error(diags,
                           "--tp-overlap needs --framework megatron and --mesh tp=2 or more");
  if (o->tp_overlap == GIR_TP_OVERLAP_ON && !o->plan && !o->sequence_parallel) {
    o->sequence_parallel = true;
    gir_assume(assumed, "Sequence parallelism is on, because --tp-overlap needs it.");
  }
  if (o->given.tp_overlap || !can_overlap || !o->train)
    return GIR_OK;
  o->tp_overlap = o->matmul ? GIR_TP_OVERLAP_ON : GIR_TP_OVERLAP_OFF;
  gir_assume_minor(
      assumed,
      "Under sequence parallelism, tensor-parallel collectives %s their matmuls (--tp-overlap).",
      o->matmul ? "overlap" : "do not overlap");
  return GIR_OK;
}

static bool has_op(const gir_graph *graph, const gir_op_def *def) {
  GIR_FOR_EACH_OP (op, graph)
    if (gir_op_is(op, def))
      return true;
  return false;
}

/* NULL, or what keeps Megatron-LM from running one micro-batch's forward pass beside another's
 * backward pass. */
static const char *ep_overlap_lacks(const gir_options *o, const gir_graph *graph) {
  int64_t pp = o->mesh.of[GIR_PP];
  if (o->interleave < 2 && (pp > 1 || (!pp && o->plan)))
    return "--interleave 2 or more, or pp=1";
  if (o->checkpoint || o->recompute == GIR_RECOMPUTE_FULL)
    return "less recomputation than full";
  return has_op(graph, &gir_op_selective_scan) ? "a model without Mamba layers" : NULL;
}

static gir_status resolve_tuning(gir_scenario *scenario, const gir_graph *graph, gir_diags *diags) {
  const gir_options *o = &scenario->options;
  bool is_tuned = scenario->framework->is_tuned;
  bool has_ep = scenario->has_experts && (o->mesh.of[GIR_EP] ? o->mesh.of[GIR_EP] > 1 : o->plan);
  if (o->precision_aware && !(is_tuned && o->mixed_precision))
    return gir_usage_error(diags,
                           "--precision-aware needs --framework megatron and --mixed-precision");
  if ((o->ep_overlap || o->ep_exchange) && !(is_tuned && has_ep))
    return gir_usage_error(
        diags, "--ep-%s needs --framework megatron, a mixture of experts and --mesh ep=2 or more",
        o->ep_overlap ? "overlap" : "exchange");
  const char *lack = is_tuned && has_ep ? ep_overlap_lacks(o, graph) : "";
  if (lack && o->ep_overlap)
    return gir_usage_error(diags, "--ep-overlap needs %s", lack);
  scenario->may_overlap_ep = !lack;
  return GIR_OK;
}

/* Before Blackwell, tp and cp need the kernels to start in the order of their launches, and this
 * overlap needs the opposite; Megatron-LM warns against the two together. */
bool gir_overlaps_ep(const gir_scenario *scenario, const gir_gpu *gpu, bool splits_layers) {
  const gir_options *o = &scenario->options;
  if (o->given.ep_overlap)
    return o->ep_overlap;
  return scenario->may_overlap_ep && o->interleave > 1 &&
         !(splits_layers && gpu && gir_nvidia_version(gpu) < GIR_BLACKWELL);
}

gir_expert_exchange gir_expert_exchange_of(const gir_scenario *scenario) {
  const gir_options *o = &scenario->options;
  return scenario->framework->is_tuned && o->train && !o->given.ep_exchange
             ? GIR_BY_DEEPEP_ACROSS_NODES
             : (gir_expert_exchange)o->ep_exchange;
}

bool gir_has_only_narrow_weights(const gir_scenario *scenario, gir_zero_stage zero) {
  const gir_options *o = &scenario->options;
  return scenario->framework->is_tuned && zero == GIR_ZERO_1 && o->mixed_precision &&
         !o->offload_optimizer && (o->matmul == GIR_RECIPE_FP8 || o->matmul == GIR_RECIPE_MXFP8);
}

gir_status gir_resolve_training_at_scale(gir_scenario *scenario, gir_assumed *assumed,
                                         const gir_graph *graph, gir_diags *diags) {
  const gir_options *o = &scenario->options;
  scenario->has_experts = o->train && has_op(graph, &gir_op_grouped_matmul);
  if (o->lacks_model && (o->matmul || o->offload_optimizer))
    return gir_usage_error(diags, "--%s is for predictions, and gir has no model of this device",
                           o->matmul ? "matmul" : "offload-optimizer");
  if (!gir_has_zero_stage(scenario->framework, o->zero))
    return gir_usage_error(diags, "%s has no --zero %u", scenario->framework->title, o->zero);
  if (o->matmul)
    gir_assume(assumed, "Linear layers and experts are quantized as Transformer Engine does it. "
                        "The head, routers and attention are not (--matmul).");
  if (o->offload_optimizer)
    gir_assume(assumed,
               "Each GPU has %d GB/s to its host and %d GB/s of the host's memory, which is large "
               "enough (--offload-optimizer).",
               GIR_HOST_LINK_GB_PER_S, GIR_HOST_MEMORY_GB_PER_S);
  GIR_TRY(resolve_tp_overlap(scenario, assumed, diags));
  GIR_TRY(resolve_tuning(scenario, graph, diags));
  return check_shard_group(o, diags);
}
