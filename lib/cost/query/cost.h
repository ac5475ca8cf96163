/* From a request to a result. In order, a cost on one device
 *
 *   1. resolves the options into a scenario (scenario/),
 *   2. opens a job, which runs the framework's passes while the dims are symbols (job.h),
 *   3. binds the dims and chooses a strategy, as often as the queries need (queries.h),
 *   4. emits each step's events and simulates them (schedule/, simulator/), and
 *   5. gathers what the reports read (result/). */
#ifndef GIR_COST_QUERY_COST_H
#define GIR_COST_QUERY_COST_H

#include "cost/result/result.h"
#include "ir/bind.h"

typedef struct gir_cost_request {
  const gir_graph *graph;
  const gir_bindings *dims; /* May be NULL. */
  const gir_cost_options *options;
  bool is_one_of_many;    /* As a row of a ranking, it needs no generation and no advice. */
  const size_t *only_row; /* Of a sweep, if the graph holds for that value alone. May be NULL. */
  size_t
      assumed_dims; /* So many of the last dims are not the user's, but the graph rests on them. */
  /* A trial gets only its step's plan. Its graph may be that of a folding. */
  bool is_trial;
  const struct gir_folding *folding;
} gir_cost_request;

gir_status gir_cost_on_target(gir_cost **out, const gir_cost_request *request,
                              const gir_target *target, gir_diags *diags);

/* On the GPU that the options name; of several, on the best, with a row for each. */
gir_status gir_predict_cost(gir_cost **out, const gir_cost_request *request, gir_diags *diags);

#endif
