/* A stream runs its kernels in turn. One that is recorded as outlasting the next has a wrong end,
 * and would swamp every sum, so it is cut off where the next starts. */
#ifndef GIR_TRACE_OVERRUNS_H
#define GIR_TRACE_OVERRUNS_H

#include "support/pair_map.h"
#include "trace/chrome_event.h"

typedef struct gir_last_kernel {
  int64_t time, end, correlation;
  uint32_t name, activity;
} gir_last_kernel;

/* Start from zero. */
typedef struct gir_overruns {
  gir_pair_map streams; /* An index of `last`, plus one. */
  GIR_VEC(gir_last_kernel) last;
  size_t count;
  gir_last_kernel longest;
} gir_overruns;

/* Call it for each kernel, just after the trace has kept it as a tally or an activity. */
void gir_clip_overrun(gir_overruns *o, gir_trace *trace, const gir_chrome_event *kernel,
                      uint32_t name);
/* Warns if any was clipped, and frees the rest. */
void gir_overruns_finish(gir_overruns *o, const gir_trace *trace, gir_location where,
                         gir_diags *diags);

#endif
