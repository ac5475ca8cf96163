/* Finding the fastest strategies that fit. */
#ifndef GIR_COST_QUERY_SEARCH_H
#define GIR_COST_QUERY_SEARCH_H

#include "cost/query/planner.h"
#include "cost/result/result.h"

/* The global batch: `fixed`, and `per_device` for each device. */
typedef struct gir_batch_rule {
  int64_t fixed, per_device;
} gir_batch_rule;

static inline int64_t gir_batch_on(gir_batch_rule rule, int64_t devices) {
  return rule.fixed + rule.per_device * devices;
}

/* The planner's options fix some choices. A search makes the rest, and passes over what the graph
 * refuses. */
typedef struct gir_search_space {
  gir_planner *planner;
  int64_t heads;   /* Frameworks refuse a tp that does not divide them. 0 if there are none. */
  int64_t experts; /* A number that those of every mixture are a multiple of, or 0 for none. */
  int64_t length;  /* The tokens of a sample that cp could split, or 0. */
} gir_search_space;

gir_status gir_rank_plans(gir_ranking *out, gir_search_space space, int64_t devices, int64_t batch,
                          gir_diags *diags);
/* Whether the options allow it, and the allocator has room for it. `cutoffs` may be NULL. */
bool gir_plan_fits(gir_plan *out, gir_search_space space, const gir_strategy *strategy,
                   int64_t batch, const gir_cutoffs *cutoffs);
/* The same plan with the lowest ZeRO stage that fits and ties with it. False if that is its own. */
bool gir_find_simpler_plan(gir_plan *out, gir_search_space space, const gir_plan *best);
/* 0 if no number of devices would do. */
int64_t gir_fewest_devices(gir_search_space space, gir_batch_rule batch);

#endif
