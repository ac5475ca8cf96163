/* One step of a recorded program: what ran on the GPU, the op behind each kernel, and where the
 * step's time went. Times are in ns, on the trace's clock. */
#ifndef GIR_PROFILE_STEP_H
#define GIR_PROFILE_STEP_H

#include "trace/activity.h"

typedef enum gir_step_marks {
  GIR_MARKS_PROFILER,  /* ProfilerStep ranges. */
  GIR_MARKS_OPTIMIZER, /* A step ends with the optimizer's update. */
  GIR_MARKS_NONE       /* The whole trace is one step. */
} gir_step_marks;

/* A step lasts from the moment at which both the host and the GPU were done with the one before,
 * until both are done with it. */
typedef struct gir_step_span {
  int64_t number; /* The profiler's, or counted from 0. */
  int64_t start, end;
  int64_t host_start, host_end;
  bool is_whole; /* The recording has all of it. */
} gir_step_span;

typedef enum gir_recorded_phase {
  GIR_RECORDED_FORWARD, /* All that is neither of the others. */
  GIR_RECORDED_BACKWARD,
  GIR_RECORDED_OPTIMIZER,
  GIR_RECORDED_PHASES
} gir_recorded_phase;

/* The innermost op around one or more launches. Outside any op, and in a CUDA graph, each kernel
 * stands for itself and has no event. */
typedef struct gir_recorded_op {
  const char *name;
  const char *module; /* "Block_0/Linear_1", or "". A backward op has its forward op's. */
  gir_recorded_phase phase;
  uint32_t event;      /* May be GIR_NONE. Its `node` is the execution trace's, if there is one. */
  uint32_t first_work; /* The rest follow by `next_of_op`. */
  int64_t measured;    /* The sum over its work. */
} gir_recorded_op;

typedef struct gir_recorded_work {
  gir_activity ran;
  uint32_t op, next_of_op; /* The latter may be GIR_NONE. */
} gir_recorded_work;

/* Each moment of a step belongs to the first of these that applies. */
typedef enum gir_spent {
  GIR_SPENT_COMPUTE,
  GIR_SPENT_COMMUNICATION,
  GIR_SPENT_COPIES, /* Fills too. */
  GIR_SPENT_LOADER, /* From here on, the GPU is idle. */
  GIR_SPENT_SYNC,
  GIR_SPENT_HOST,
  GIR_SPENT_QUEUED,      /* The next kernel had been launched already. */
  GIR_SPENT_BETWEEN_OPS, /* The host's own, in a trace that has no GPU to wait for it. */
  GIR_SPENT_KINDS
} gir_spent;

/* A stretch in which the GPU is idle for one cause. */
typedef struct gir_recorded_wait {
  int64_t time, duration;
  gir_spent cause;
  const char *place; /* "in aten::item", or "" for a wait too short to have one. */
  uint32_t next_op;  /* The op that ends it, or GIR_NONE. */
} gir_recorded_wait;

typedef struct gir_recorded_step {
  gir_arena arena;
  gir_interner texts; /* Modules and places. */
  const gir_trace *trace;
  gir_recorded_gpu gpu;
  /* The trace has no GPU events, so the host's outermost operators stand in for kernels. */
  bool is_host_only;
  gir_step_span span;
  /* The host's calls, on all threads, by time: ops, ranges, modules and runtime calls. */
  uint32_t first_event, end_event;
  GIR_VEC(gir_recorded_work) work;  /* What those launched on this GPU, by time. */
  GIR_VEC(gir_recorded_op) ops;     /* By the time of their first work. */
  int64_t measured;                 /* The sum over the work. */
  int64_t parts[GIR_SPENT_KINDS];   /* They add up to the span. */
  GIR_VEC(gir_recorded_wait) waits; /* By time. */
} gir_recorded_step;

/* A trace that was read for its time, and cut into steps. */
typedef struct gir_recording {
  gir_trace *trace;
  gir_recorded_gpu gpu; /* The busiest. */
  size_t gpu_count;     /* Of those that ran anything. */
  bool is_host_only;
  gir_step_marks marks;
  GIR_VEC(gir_step_span) spans; /* At least one. */
  size_t typical;
} gir_recording;

/* `joined_path` is NULL, or the other of a Chrome trace and an execution trace. Free the recording
 * after a failure too. */
gir_status gir_recording_read(gir_recording *out, const char *path, const char *joined_path,
                              gir_diags *diags);
void gir_recording_free(gir_recording *recording);

/* The span with that number or, for -1, the typical one. */
gir_status gir_find_span(size_t *out, const gir_recording *recording, int64_t number,
                         gir_diags *diags);
/* The first span that had not ended on the host at that time, or their count. */
size_t gir_span_at(const gir_recording *recording, int64_t time);

/* It borrows the recording's trace. Free it after a failure too. */
gir_status gir_recording_step(gir_recorded_step *out, const gir_recording *recording, size_t span,
                              gir_diags *diags);
void gir_recorded_step_free(gir_recorded_step *step);

/* Fills in the parts and the waits of a step that has its work. False if memory is short. */
bool gir_account_for_step(gir_recorded_step *step);

/* The first of the trace's events that starts at `time` or later. */
uint32_t gir_first_event_from(const gir_trace *trace, int64_t time);
bool gir_is_backward_call(const gir_trace *trace, const gir_event *event);
bool gir_is_loader_call(const gir_trace *trace, const gir_event *event);

static inline double gir_microseconds(int64_t nanoseconds) { return (double)nanoseconds / 1000; }
static inline int64_t gir_span_duration(gir_step_span span) { return span.end - span.start; }
static inline bool gir_span_launched(gir_step_span span, const gir_activity *activity) {
  return activity->launch_time >= span.host_start && activity->launch_time < span.host_end;
}
static inline gir_spent gir_part_of_activity(const gir_activity *activity) {
  return activity->kind == GIR_ACTIVITY_KERNEL       ? GIR_SPENT_COMPUTE
         : activity->kind == GIR_ACTIVITY_COLLECTIVE ? GIR_SPENT_COMMUNICATION
                                                     : GIR_SPENT_COPIES;
}
static inline gir_spent gir_longest_part(const int64_t *parts, gir_spent first, gir_spent end) {
  gir_spent longest = first;
  for (gir_spent part = first; part < end; part++)
    longest = parts[part] > parts[longest] ? part : longest;
  return longest;
}
/* A file can give sums that do not fit. */
static inline int64_t gir_add_times(int64_t a, int64_t b) {
  return gir_min_i64(a + b, GIR_MAX_TRACE_TIME);
}
static inline int64_t gir_idle_time(const int64_t *parts) {
  int64_t idle = 0;
  for (gir_spent part = GIR_SPENT_LOADER; part < GIR_SPENT_KINDS; part++)
    idle += parts[part];
  return idle;
}

#endif
