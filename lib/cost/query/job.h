/* A scenario made ready on a graph and a device, so that queries can cost it again and again at
 * other values of its dims. The passes run once, while the dims are still symbols. */
#ifndef GIR_COST_QUERY_JOB_H
#define GIR_COST_QUERY_JOB_H

#include "cost/query/planner.h"
#include "cost/query/unbound.h"

/* It points into itself, and so stays where it was opened. */
typedef struct gir_job {
  gir_scenario scenario;
  const gir_target *target;
  gir_arena arena;
  gir_graph *form;
  gir_settled_dims settled;
  const gir_graph *step; /* With the scenario's own recomputation. */
  gir_dtype *output_dtypes;

  gir_dims symbols;
  gir_cost_dim *dims;    /* In their order. Their values are in the bindings. */
  gir_binding *bindings; /* Likewise. */
  size_t batch;          /* Its index among them; their count if no mesh splits one. */
  int64_t assumed_batch; /* For a graph of one sample; 0 until it is chosen. */

  gir_planner planner;
  gir_pricer pricer;
  /* For when only memory is wanted: without times, or with predicted ones to cut a pipeline by. */
  gir_target rough_target;
  gir_pricer rough_pricer;

  /* NULL, or under --step generate the job of each later token, which the caller sets and owns. */
  struct gir_job *decoder;
  gir_decoding decoding;
} gir_job;

/* Close it even after a failure. */
gir_status gir_job_open(gir_job *job, const gir_graph *graph, const gir_bindings *dims,
                        const gir_scenario *scenario, const gir_target *target, gir_diags *diags);
void gir_job_close(gir_job *job);

/* The count of dims if there is none of that name. */
size_t gir_job_find_dim(const gir_job *job, const char *name);
/* Does nothing if there is no such dim. */
void gir_job_set_dim(gir_job *job, const char *name, int64_t value);
/* The first input that has a batch, or NULL. */
const gir_type *gir_batched_input(const gir_graph *graph);
static inline bool gir_holds_tokens(const gir_type *input) {
  return input && input->rank == 2 && (input->dtype == GIR_I64 || input->dtype == GIR_I32);
}

/* Hands the bindings to the planner. */
void gir_job_bind(gir_job *job, gir_pricer *pricer);
/* A model that was exported for one sample says no more of the batch than an unbound dim does. */
bool gir_job_lacks_batch(const gir_job *job);
void gir_job_assume_batch(gir_job *job, int64_t batch);
int64_t gir_job_batch(const gir_job *job);
/* Whether a replica runs its share of the batch as several micro-batches. */
bool gir_job_splits_batch(const gir_job *job);
/* The options' strategy, with all that they leave open at its plainest. */
gir_strategy gir_job_strategy(const gir_job *job, int64_t batch);

/* These two take that strategy, and the least batch that fills its mesh if none is given. The first
 * clears *is_valid if the graph or the mesh refuses the dims. Free the step even if it fails. */
gir_status gir_job_weigh(gir_memory *out, bool *is_valid, gir_job *job, gir_weighing weighing,
                         gir_diags *diags);
gir_status gir_job_cost(gir_step_cost *out, gir_job *job, gir_diags *diags);
/* The same step with no records. If its tensors alone do not fit, it weighs only those. */
gir_status gir_job_try(gir_plan *out, gir_job *job, gir_diags *diags);

/* Fills in `decoding` for the present dims, and hands it to the planner. Does nothing without a
 * decoder. It clears *is_valid if that refuses the dims. */
gir_status gir_job_find_decoding(bool *is_valid, gir_job *job, bool with_times, gir_diags *diags);

/* The query heads of its attention, or 0 if it has none or their number is a symbol. */
int64_t gir_job_heads(const gir_job *job);

#endif
