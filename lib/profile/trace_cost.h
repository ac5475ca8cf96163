/* All that the reports on a trace's time read. */
#ifndef GIR_PROFILE_TRACE_COST_H
#define GIR_PROFILE_TRACE_COST_H

#include "cost/scenario/scenario.h"
#include "profile/price.h"
#include "profile/ranks.h"
#include "profile/tally.h"
#include "support/path.h"

/* Why one step is longer than another. */
typedef struct gir_excess {
  gir_step_tally other; /* The step that is not the report's own. */
  gir_time_change main;
} gir_excess;

/* Of the step's kernels that were cut off at the next on their stream, the longest as recorded. */
typedef struct gir_overrun {
  const gir_recorded_work *work; /* NULL if there is none. */
  double recorded_us;
} gir_overrun;

typedef struct gir_trace_cost {
  gir_cost_options *options;
  gir_timed_ranks ranks; /* Empty unless it is of a folder. The rest is of the chosen rank. */
  gir_excess over_usual_rank;
  gir_recording recording;
  gir_recorded_step step;
  gir_step_tally tally;
  gir_priced_step priced;
  gir_overrun overrun;
  bool is_step_chosen;          /* By the user. */
  const gir_step_span *slowest; /* NULL unless a whole step is much slower. */
  gir_excess in_slowest;
  size_t whole_steps;
  double mean_step_us; /* Over the whole steps. */
  gir_assumed assumed;
} gir_trace_cost;

/* Whether it is a trace, or a folder of them, rather than a model. "-" is standard input, of which
 * this consumes nothing. */
bool gir_path_is_trace(const char *path);

/* Reads a Chrome trace, or a folder with one for each rank. `joined_path` is NULL, or the execution
 * trace of the same run. `options` may be NULL, and one that is only for models is a usage error.
 */
gir_status gir_trace_cost_read(gir_trace_cost **out, const char *path, const char *joined_path,
                               const gir_cost_options *options, gir_diags *diags);
void gir_trace_cost_free(gir_trace_cost *cost);

/* The step, on the device that the options name, or else as it was recorded. */
double gir_trace_cost_time_us(const gir_trace_cost *cost);

#endif
