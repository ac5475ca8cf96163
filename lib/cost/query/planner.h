/* Costing strategies for one graph. A planner keeps what it made for the last strategy, so the next
 * is cheap as far as it agrees: on the piece and the recomputation, then on the
 * micro-batch, then on the pipeline. */
#ifndef GIR_COST_QUERY_PLANNER_H
#define GIR_COST_QUERY_PLANNER_H

#include "cost/result/step.h"
#include "cost/scenario/as_run.h"
#include "cost/schedule/folding/folding.h"

typedef struct gir_built_step {
  gir_step_variant variant;
  gir_graph *graph; /* NULL if it is the form itself. */
} gir_built_step;

/* Set the first group, zero the rest, and call gir_planner_rebind. */
typedef struct gir_planner {
  const gir_graph *form;
  const gir_scenario *scenario;
  gir_binding *bindings; /* The planner's own, as it binds the batch to each micro-batch. */
  size_t binding_count;
  gir_binding *batch;  /* Among them; NULL if the batch is no symbol, or there is no mesh. */
  int64_t fixed_batch; /* Then, its size. */
  const gir_decoding *decoding; /* May be NULL. */
  int64_t key_heads, gpus_per_node;

  gir_pricer *pricer;
  GIR_VEC(gir_built_step) steps;
  gir_strategy last; /* What the rest was made for. */
  gir_graph *piece;
  const gir_graph *step_of_piece; /* NULL if there is no piece yet. */
  gir_folding folding;            /* Of the piece, for profiles without times. */
  bool has_tried_folding;
  /* NULL, or a planner of the folded form, whose profiles stand in for this one's. */
  struct gir_planner *stand_in;
  int64_t stand_in_lead; /* How many more of them unfolded than did not. */
  gir_profile *profile;
  const gir_folding *folding_of_profile; /* NULL unless that is the stand-in's. */
  gir_cuts cuts;
} gir_planner;

void gir_planner_free(gir_planner *planner);
/* To be called when a binding has changed, or tasks are to have other times. */
void gir_planner_rebind(gir_planner *planner, gir_pricer *pricer);

/* Whether one device has the same graph under both, but for recomputation. */
bool gir_share_piece(const gir_strategy *a, const gir_strategy *b);
/* The option's, or else all-to-all where the group is in one node and has a key head for each. */
gir_context_method gir_choose_context_method(const gir_planner *planner, const gir_degrees *mesh);

/* The whole model's step, while its dims are symbols. `output_dtypes` is as for gir_build_step. */
gir_status gir_planner_step(const gir_graph **out, gir_dtype *output_dtypes, gir_planner *planner,
                            gir_recompute recompute, gir_diags *diags);
/* A graph with the planner's bindings, and with the strategy's micro-batch as its batch. */
gir_status gir_planner_bind(gir_graph **out, gir_planner *planner, const gir_graph *graph,
                            const gir_strategy *strategy, gir_diags *diags);
/* Unless `is_valid` is NULL, dims that the graph refuses are no error, and only clear that. */
gir_status gir_planner_profile(bool *is_valid, gir_planner *planner, const gir_strategy *strategy,
                               gir_diags *diags);

/* A usage error unless the strategy can divide the batch. */
gir_status gir_check_batch(const gir_planner *planner, const gir_strategy *strategy, int64_t batch,
                           gir_diags *diags);
/* Makes the profile and the cuts. */
gir_status gir_planner_cut(gir_planner *planner, const gir_strategy *strategy, int64_t batch,
                           gir_diags *diags);

/* The plan's time is infinite unless there are cutoffs, and it passes them and fits. One that
 * is too slow for them has only its tensors weighed. */
gir_status gir_planner_evaluate(gir_plan *out, gir_planner *planner, const gir_strategy *strategy,
                                int64_t batch, const gir_cutoffs *cutoffs, gir_weighing weighing,
                                gir_diags *diags);
/* The step takes the profile and the cuts over. Free it even after a failure. */
gir_status gir_planner_cost(gir_step_cost *out, gir_planner *planner, const gir_strategy *strategy,
                            int64_t batch, gir_diags *diags);

#endif
