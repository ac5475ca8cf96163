/* The options of large training runs: narrow products, hybrid sharding and offloading. */
#ifndef GIR_COST_SCENARIO_AT_SCALE_H
#define GIR_COST_SCENARIO_AT_SCALE_H

#include "cost/scenario/scenario.h"

/* What each GPU is taken to get of its host: PCIe 4.0 x16 in each direction, and its share of the
 * memory's bandwidth, which bounds an optimizer that runs there. */
enum { GIR_HOST_LINK_GB_PER_S = 25, GIR_HOST_MEMORY_GB_PER_S = 40 };

/* Fills in their defaults, refuses contradictions, and adds what they assume to the list. */
gir_status gir_resolve_training_at_scale(gir_scenario *scenario, gir_assumed *assumed,
                                         gir_diags *diags);

/* The most of so many replicas that are within --shard-group, and divide them. */
int64_t gir_count_shards(const gir_options *options, int64_t replicas);

#endif
