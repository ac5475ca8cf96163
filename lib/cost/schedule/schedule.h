/* From a profile and a strategy to the events of one step. A step on one device is a pipeline of
 * one stage, with one micro-batch and one replica. */
#ifndef GIR_COST_SCHEDULE_SCHEDULE_H
#define GIR_COST_SCHEDULE_SCHEDULE_H

#include "cost/schedule/cuts.h"
#include "cost/schedule/decoding.h"

/* A search has no use for a plan that overflows the device or is too slow. The schedule ends at the
 * first stage that shows this, and can then only be weighed. */
typedef struct gir_cutoffs {
  bool at_overflow;
  double busy_us;
} gir_cutoffs;

typedef struct gir_schedule_terms {
  const gir_profile *profile;
  const gir_cuts *cuts;
  const gir_strategy *strategy;
  int64_t micro_batches; /* With several chunks, a multiple of the stages. */
  gir_pricer *pricer;
  const gir_decoding *decoding; /* NULL unless tokens follow the step. */
  const gir_cutoffs *cutoffs;   /* May be NULL. */
} gir_schedule_terms;

/* The params that one device of a stage stores. */
typedef struct gir_stored_params {
  gir_wide count, bytes;
} gir_stored_params;

/* `stored` is by stage, and may be NULL. The profile must outlive the schedule. Free the schedule's
 * arena, even after a failure. */
gir_status gir_emit_schedule(gir_schedule *out, gir_stored_params *stored,
                             const gir_schedule_terms *terms, gir_diags *diags);

/* The micro-batches whose activations a chunk holds when its stage has run furthest ahead. */
int64_t gir_count_in_flight(const gir_schedule_terms *terms, size_t stage, size_t chunk);

#endif
