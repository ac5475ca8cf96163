#include "cost/scenario/at_scale.h"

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
  if (o->given.tp_overlap || !can_overlap || !o->train)
    return GIR_OK;
  o->tp_overlap = o->matmul ? GIR_TP_OVERLAP_ON : GIR_TP_OVERLAP_OFF;
  gir_assume(assumed,
             "Under sequence parallelism, tp's collectives %s their own products (--tp-overlap).",
             o->matmul ? "run in pieces beside" : "do not run beside");
  return GIR_OK;
}

gir_status gir_resolve_training_at_scale(gir_scenario *scenario, gir_assumed *assumed,
                                         gir_diags *diags) {
  const gir_options *o = &scenario->options;
  if (o->lacks_model && (o->matmul || o->offload_optimizer))
    return gir_usage_error(diags, "--%s is for predictions, and gir has no model of this device",
                           o->matmul ? "matmul" : "offload-optimizer");
  if (o->matmul)
    gir_assume(assumed, "Linear layers and experts are quantized as Transformer Engine does it. "
                        "The head, routers and attention are not (--matmul).");
  if (o->offload_optimizer)
    gir_assume(assumed,
               "Each GPU has %d GB/s to its host and %d GB/s of the host's memory, which is large "
               "enough (--offload-optimizer).",
               GIR_HOST_LINK_GB_PER_S, GIR_HOST_MEMORY_GB_PER_S);
  GIR_TRY(resolve_tp_overlap(scenario, assumed, diags));
  return check_shard_group(o, diags);
}
