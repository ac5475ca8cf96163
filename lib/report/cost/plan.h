/* The parts of the reports that tell of a mesh. The cost is distributed. */
#ifndef GIR_REPORT_COST_PLAN_H
#define GIR_REPORT_COST_PLAN_H

#include "cost/result/result.h"
#include "support/json_writer.h"

/* What a search found, which comes before all else. Nothing if there was none. */
void gir_report_plan_search(gir_buffer *out, const gir_cost *cost, bool details);
/* ", mesh dp=4,tp=2", and the other choices that the options do not describe. */
void gir_report_plan_subject(gir_buffer *out, const gir_cost *cost);
/* In place of the totals and the memory. */
void gir_report_plan(gir_buffer *out, const gir_cost *cost, bool details);
/* The members "plan" and, after a search, "search". */
void gir_report_plan_json(gir_json_writer *json, const gir_cost *cost);

/* The flags that ask for this plan, in place of --plan and with what the search assumed. */
void gir_append_plan_flags(gir_buffer *out, const gir_cost *cost, const gir_plan *plan);

/* launch.c: the flags of the framework's own script, for the cost's plan. False if it has none. */
bool gir_append_launch_flags(gir_buffer *out, const gir_cost *cost);
void gir_report_launch(gir_buffer *out, const gir_cost *cost, bool details);

/* Whether the groups along an axis reach beyond a node or a rack. */
bool gir_axis_crosses_network(const gir_cost *cost, const gir_degrees *mesh,
                              gir_parallel_axis axis);

/* A run of --tokens at a plan's pace. A figure is 0 if its option is not given. */
typedef struct gir_training_run {
  double days, gpu_hours, dollars;
  double dollars_per_billion; /* Tokens, or else samples. */
} gir_training_run;

gir_training_run gir_training_run_of(const gir_cost *cost, const gir_plan *plan);

static inline double gir_samples_per_second(const gir_plan *plan) {
  return plan->time_us > 0 ? (double)plan->batch * 1e6 / plan->time_us : 0;
}

#endif
