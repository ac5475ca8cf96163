/* The strategies that a search may try, and what those that it has tried say of the rest. */
#ifndef GIR_COST_QUERY_CANDIDATES_H
#define GIR_COST_QUERY_CANDIDATES_H

#include "cost/query/search.h"

/* A strategy whose interleaving and ZeRO stage are still open. */
typedef struct gir_candidate {
  gir_strategy strategy;
  /* No plan of it is faster, or has a lower peak. */
  double least_us, least_bytes;
  bool is_closed; /* It has been tried, or ruled out. */
} gir_candidate;

typedef GIR_VEC(gir_candidate) gir_candidates;

/* Those that share a piece are together, in the order of their micro-batches. A piece comes before
 * those that it gives bounds for. False if memory is short. */
bool gir_list_candidates(gir_candidates *out, gir_search_space space, int64_t devices,
                         int64_t batch);

static inline const gir_options *gir_space_options(gir_search_space space) {
  return &space.planner->scenario->options;
}
static inline const gir_target *gir_space_target(gir_search_space space) {
  return space.planner->pricer->target;
}
/* Whether the options and the model allow that degree of an axis, among so many devices. */
bool gir_allows_degree(gir_search_space space, gir_parallel_axis axis, int64_t degree,
                       int64_t devices);
bool gir_allows_zero(const gir_scenario *scenario, const gir_strategy *strategy);
bool gir_allows_recompute(const gir_options *options, gir_recompute recompute);

/* bounds.c */

/* Sums over some layers, for one micro-batch. */
typedef struct gir_layer_sums {
  double busy_us, by_part[GIR_PART_COUNT];
  double kept_bytes; /* From the forward pass to the backward. */
} gir_layer_sums;

/* What the planner's profile says of a whole model. */
typedef struct gir_evidence {
  gir_strategy strategy;
  gir_layer_sums sums;
  int64_t layers;
  double exchanges, exchanged_bytes; /* Of the experts' rows. */
  gir_exchange_shape deepep;         /* One of those, if DeepEP carried it. */
} gir_evidence;

gir_evidence gir_gather_evidence(const gir_planner *planner, const gir_strategy *strategy);
/* Raises the bounds of the candidates that are no better in some way. */
void gir_bound_by_profile(gir_candidates all, const gir_evidence *known, gir_search_space space,
                          int64_t batch);
/* Likewise, from the least peak among all the plans of a strategy. */
void gir_bound_by_peak(gir_candidates all, const gir_strategy *known, const gir_usage *peak,
                       gir_search_space space, int64_t batch);
int64_t gir_most_chunks(const gir_strategy *strategy, int64_t layers, int64_t batch);
/* With the planner's profile and cuts. */
double gir_least_time_as_cut_us(const gir_planner *planner, const gir_strategy *strategy,
                                int64_t batch);

#endif
