/* What the profiler itself costs the host. */
#ifndef GIR_PROFILE_OVERHEAD_H
#define GIR_PROFILE_OVERHEAD_H

#include "profile/step.h"

typedef struct gir_profiler_cost {
  const gir_recorded_step *step;
  double op_us;         /* For each op that it recorded; 0 if the step does not show it. */
  uint32_t *ops_before; /* By event of the step, and one more. */
} gir_profiler_cost;

/* False if memory is short. */
bool gir_find_profiler_cost(gir_profiler_cost *out, gir_arena *arena,
                            const gir_recorded_step *step);
/* Of the step's ops that began from one time until before another. */
double gir_profiler_cost_us(const gir_profiler_cost *overhead, int64_t from, int64_t to);

#endif
