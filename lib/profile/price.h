/* What the kernel model says of a recorded step: how long each op should have taken, why it did
 * not, and how the step would go on another GPU. */
#ifndef GIR_PROFILE_PRICE_H
#define GIR_PROFILE_PRICE_H

#include "cost/scenario/scenario.h"
#include "profile/step.h"

typedef enum gir_cause {
  GIR_CAUSE_NONE,
  GIR_CAUSE_UNALIGNED,
  GIR_CAUSE_NO_TF32,
  GIR_CAUSE_FALLBACK_ATTENTION,
  GIR_CAUSE_NCHW,
  GIR_CAUSE_UNFUSED_OPTIMIZER,
  GIR_CAUSE_PAGEABLE,
  GIR_CAUSE_COUNT
} gir_cause;

typedef struct gir_cause_words {
  const char *name, *remedy;
} gir_cause_words;

extern const gir_cause_words gir_causes[GIR_CAUSE_COUNT];

/* The prediction leaves out what is unpriced. */
typedef struct gir_priced_time {
  double measured_us, predicted_us, unpriced_us;
} gir_priced_time;

/* Sums over some calls. */
typedef struct gir_price {
  int64_t calls;
  double measured_us, predicted_us, unpriced_us; /* As above. */
  gir_priced_time copies;                        /* The part of those in copies and memsets. */
  /* What could be won: against the op done right if there is a cause, and otherwise against the
   * prediction, in calls that took longer than its likely range. */
  double gain_us;
} gir_price;

/* All calls of one name. */
typedef struct gir_priced_op {
  const char *name;
  gir_price price;
  gir_cause cause;    /* That of the largest part of its gain. */
  const char *shapes; /* Of the calls with the largest saving, or else the longest; may be "". */
} gir_priced_op;

typedef struct gir_replayed_step {
  const char *device;
  double time_us, kernels_us;
  double unprofiled_us; /* An estimate of the step in a run without the profiler. */
} gir_replayed_step;

typedef struct gir_priced_step {
  gir_arena arena;
  double step_us;       /* As recorded. */
  double unprofiled_us; /* An estimate of it in a run without the profiler. */
  double overhead_us;   /* What the profiler added to each op. */
  gir_price total;
  GIR_VEC(gir_priced_op) ops; /* By gain, and then by measured time. */
  gir_priced_op *by_op;       /* Each of the step's ops alone, without shapes. */
  gir_price by_cause[GIR_CAUSE_COUNT];
  GIR_VEC(gir_replayed_step) replays; /* The fastest first. There is at least one. */
  bool is_replayed;                   /* Otherwise that one is the step as recorded. */
} gir_priced_step;

/* A smaller difference is within the error of the estimate. */
static inline bool gir_profiler_matters(double step_us, double unprofiled_us) {
  return unprofiled_us < 0.95 * step_us;
}

/* Of the options, it reads the device, the launch and the cluster. The result borrows names from
 * the step's trace. Free it after a failure too. */
gir_status gir_price_step(gir_priced_step *out, gir_assumed *assumed, const gir_recorded_step *step,
                          const gir_options *options, gir_diags *diags);
void gir_priced_step_free(gir_priced_step *priced);

#endif
