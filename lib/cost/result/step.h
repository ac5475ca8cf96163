/* What a simulated step comes to: briefly, to compare plans, or in full, for the reports. */
#ifndef GIR_COST_RESULT_STEP_H
#define GIR_COST_RESULT_STEP_H

#include "cost/result/records.h"
#include "cost/schedule/schedule.h"
#include "cost/simulator/contents.h"

/* A strategy, and what a step takes under it. */
typedef struct gir_plan {
  gir_strategy strategy;
  int64_t batch;
  size_t slowest_stage, fullest_stage;
  gir_memory memory;                        /* Of the fullest. */
  double time_us, parts_us[GIR_PART_COUNT]; /* Of the slowest. */
  gir_host_waits host_waits;                /* These count towards compute and the update. */
} gir_plan;

/* The two fill in the memory and the times. */
gir_status gir_weigh_plan(gir_plan *plan, const gir_schedule *schedule, const gir_pricer *pricer,
                          gir_weighing weighing, gir_diags *diags);
gir_status gir_time_plan(gir_plan *plan, const gir_schedule *schedule, gir_diags *diags);

static inline double gir_exposed_us(const double parts_us[GIR_PART_COUNT]) {
  return parts_us[GIR_PART_TENSOR_PARALLEL] + parts_us[GIR_PART_CONTEXT_PARALLEL] +
         parts_us[GIR_PART_EXPERT_PARALLEL] + parts_us[GIR_PART_PIPELINE_SENDS] +
         parts_us[GIR_PART_DATA_PARALLEL];
}

typedef struct gir_stage_cost {
  const char *first, *last; /* The names of its layers. */
  size_t layer_count;
  double micro_batch_us;
  gir_wide saved_bytes; /* By its micro-batches in flight. */
  gir_usage peak;
} gir_stage_cost;

typedef struct gir_step_cost {
  gir_plan plan;
  gir_totals totals;
  gir_stage_cost *stages;
  gir_peak_contents peak; /* Of the fullest stage. */
  gir_records records;    /* Of one device's piece of every layer, for one micro-batch. */
  gir_profile *profile;
  gir_cuts cuts;
  gir_schedule schedule;
} gir_step_cost;

/* Fills in a step that has its plan's strategy and batch, its profile and its cuts. */
gir_status gir_cost_step(gir_step_cost *step, gir_pricer *pricer, const gir_decoding *decoding,
                         gir_diags *diags);
/* Leaves it zeroed. It is safe after a failure. */
void gir_step_cost_free(gir_step_cost *step);

/* The stage that runs an op of the profile's graph. */
size_t gir_stage_of_op(const gir_step_cost *step, const gir_op *op);

#endif
