/* The questions that loop over a job's dims or strategies. */
#ifndef GIR_COST_QUERY_QUERIES_H
#define GIR_COST_QUERY_QUERIES_H

#include "cost/query/cost.h"
#include "cost/query/job.h"

/* Several jobs are steps of one model, such as its prefill and its decode, and need the memory of
 * the largest. The rest follow the first one's dims. */
typedef struct gir_jobs {
  gir_job *items;
  size_t count;
} gir_jobs;

/* Raises the memory that is needed to that of the jobs after the first, at the first one's dims. It
 * clears *is_valid if one refuses those. */
gir_status gir_weigh_followers(gir_memory *memory, bool *is_valid, gir_jobs jobs,
                               gir_weighing weighing, gir_diags *diags);

/* Finds the largest value of a dim with which they fit, and leaves the dim at the limit's value. It
 * takes memory to grow with the dim, and steps over values that the graph refuses, such as those
 * that a reshape cannot divide. If the memory at the present value is `known`, the search starts
 * there, and may stop up to 1% short. */
gir_status gir_find_limit(gir_limit *out, gir_jobs jobs, const char *dim, const gir_memory *known,
                          gir_diags *diags);

/* Finds the fastest strategies that fit on the scenario's devices, and costs the best. */
gir_status gir_search_plans(gir_cost *cost, gir_job *job, gir_diags *diags);

/* Answers for a server, with a job that it opens. Close that even after a failure. */
gir_status gir_serve(gir_cost *cost, gir_job *job, const gir_cost_request *request,
                     gir_diags *diags);

/* Opens a job for another step of the scenario's language model. Close it even after a failure. */
gir_status gir_open_generation_step(gir_job *job, gir_model_step step, const gir_graph *graph,
                                    const gir_cost *cost, gir_diags *diags);
/* Sets the cost's `generation`, if it is of one inference of such a model. It may change the dims
 * of the cost's own jobs. A failure is only a warning. */
void gir_cost_generation(gir_cost *cost, gir_jobs own, const gir_graph *graph, gir_diags *diags);

/* Sets the cost's `advice`, if its one step does not fit. */
void gir_advise(gir_cost *cost, const gir_job *job, const gir_cost_request *request);

/* The positions that a model was trained for, or 0 if that is not known. */
int64_t gir_trained_context(const gir_graph *graph);

/* Adds what is assumed or left out, and shows only once the step is costed. */
void gir_note_omissions(gir_cost *cost, const gir_job *job, gir_diags *diags);

#endif
