/* From a user's graph to the graph that a framework runs. All of this is done while the dims are
 * still symbols. Each function gives NULL if it leaves the graph as it is. */
#ifndef GIR_COST_SCENARIO_AS_RUN_H
#define GIR_COST_SCENARIO_AS_RUN_H

#include "cost/scenario/scenario.h"
#include "ir/bind.h"

/* The graph whose inputs and outputs the cost is to have, such as a language model's prefill. */
gir_status gir_choose_form(gir_graph **out, const gir_graph *graph, const gir_scenario *scenario,
                           gir_diags *diags);

/* What a step's graph depends on, beyond its scenario. */
typedef struct gir_step_variant {
  gir_recompute recompute;
  gir_dim longest_masked_window;
} gir_step_variant;

gir_step_variant gir_step_variant_at(const gir_graph *form, const gir_scenario *scenario,
                                     gir_recompute recompute, const gir_binding *bindings,
                                     size_t count);

/* The forward pass of a form, and the backward pass if it is trained. `output_dtypes` may be NULL,
 * and gets those of the forward pass, which a training step does not return. */
gir_status gir_build_step(gir_graph **out, gir_dtype *output_dtypes, const gir_graph *form,
                          const gir_scenario *scenario, gir_step_variant variant, gir_diags *diags);

/* One device's piece of a step, whose fixed batch is cut into so many micro-batches. */
gir_status gir_take_piece(gir_graph **out, const gir_graph *step, const gir_scenario *scenario,
                          const gir_strategy *strategy, int64_t batch_pieces, gir_diags *diags);

typedef struct gir_param_counts {
  gir_int128 all, trainable, active;
} gir_param_counts;

gir_status gir_count_params(gir_param_counts *out, const gir_graph *step,
                            const gir_scenario *scenario, const gir_binding *bindings, size_t count,
                            gir_diags *diags);

#endif
