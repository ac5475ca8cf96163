/* A recorded step with other kernel times, under the same launches, streams and waits. */
#ifndef GIR_PROFILE_REPLAY_H
#define GIR_PROFILE_REPLAY_H

#include "profile/overhead.h"

/* A call in which the host waited for the GPU, or for room in its queue. */
typedef struct gir_host_wait {
  int64_t start, end;
  bool is_for_room;
} gir_host_wait;

/* What each piece of work waited for, as far as the record shows. */
typedef struct gir_replay {
  gir_arena arena;
  const gir_recorded_step *step;
  gir_profiler_cost overhead;
  GIR_VEC(gir_host_wait) waits; /* In order, and apart. */
  struct gir_replayed_work *work;
  uint32_t *by_end;
  double *resumed; /* By wait: when it ends in the run at hand. */
} gir_replay;

bool gir_launch_waited_for_room(const gir_trace *trace, const gir_activity *activity);

/* False if memory is short. Free it after that too. */
bool gir_replay_init(gir_replay *out, const gir_recorded_step *step);
void gir_replay_free(gir_replay *replay);

/* The step if each piece of work took `scales` times as long. With all of 1, it is as recorded. */
double gir_replay_us(gir_replay *replay, const double *scales);
/* The same if the profiler had not slowed the host. */
double gir_replay_unprofiled_us(gir_replay *replay, const double *scales);
/* The same as a CUDA graph: with no host, and this gap between kernels. */
double gir_replay_without_host_us(gir_replay *replay, const double *scales, double gap_us);

#endif
