/* All that the reports on a trace's time read. */
#ifndef GIR_PROFILE_TRACE_COST_H
#define GIR_PROFILE_TRACE_COST_H

#include "cost/scenario/scenario.h"
#include "profile/price.h"
#include "profile/ranks.h"
#include "profile/tally.h"
#include "support/path.h"

#include <gir/profile.h>

/* Why one step is longer than another. */
typedef struct gir_excess {
  gir_step_tally other; /* The step that is not the report's own. */
  gir_time_change main;
} gir_excess;

struct gir_trace_cost {
  gir_cost_options *options;
  gir_timed_ranks ranks; /* Empty unless it is of a folder. The rest is of the chosen rank. */
  gir_excess over_usual_rank;
  gir_recording recording;
  gir_recorded_step step;
  gir_step_tally tally;
  gir_priced_step priced;
  bool is_step_chosen;          /* By the user. */
  const gir_step_span *slowest; /* NULL unless a whole step is much slower. */
  gir_excess in_slowest;
  size_t whole_steps;
  double mean_step_us; /* Over the whole steps. */
  gir_assumed assumed;
};

#endif
