/* The options of large training runs: narrow products, hybrid sharding and offloading. */
#ifndef GIR_COST_SCENARIO_AT_SCALE_H
#define GIR_COST_SCENARIO_AT_SCALE_H

#include "cost/scenario/scenario.h"

/* What each GPU is taken to get of its host: PCIe 4.0 x16 in each direction, and its share of the
 * memory's bandwidth, which bounds an optimizer that runs there. */
enum { GIR_HOST_LINK_GB_PER_S = 25, GIR_HOST_MEMORY_GB_PER_S = 40 };

/* Fills in their defaults, refuses contradictions, and adds what they assume to the list. */
gir_status gir_resolve_training_at_scale(gir_scenario *scenario, gir_assumed *assumed,
                                         const gir_graph *graph, gir_diags *diags);

gir_expert_exchange gir_expert_exchange_of(const gir_scenario *scenario);
/* Whether that runs beside other work. `gpu` may be NULL; the last is for a mesh with tp or cp. */
bool gir_overlaps_ep(const gir_scenario *scenario, const gir_gpu *gpu, bool splits_layers);

/* That, for a strategy. */
static inline bool gir_hides_exchanges(const gir_scenario *scenario, const gir_gpu *gpu,
                                       const gir_strategy *s) {
  return s->mesh.of[GIR_EP] > 1 && s->recompute != GIR_RECOMPUTE_FULL &&
         gir_overlaps_ep(scenario, gpu, s->mesh.of[GIR_TP] * s->mesh.of[GIR_CP] > 1);
}

/* Whether a narrow product's weight is stored only as its quantized copies, which the distributed
 * optimizer then makes from the master weights. */
bool gir_has_only_narrow_weights(const gir_scenario *scenario, gir_zero_stage zero);

/* The most of so many replicas that are within --shard-group, and divide them. */
int64_t gir_count_shards(const gir_options *options, int64_t replicas);

#endif
