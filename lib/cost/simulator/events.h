/* What the simulator runs: events on the streams of a device, grouped into routines.
 *
 * A routine is stored once, however often it is called. It carries a summary of its effect on the
 * clock and on memory, so a call takes constant time unless someone wants to see inside it. */
#ifndef GIR_COST_SIMULATOR_EVENTS_H
#define GIR_COST_SIMULATOR_EVENTS_H

#include "cost/model/prediction.h"
#include "ir/graph.h"

/* A gir_int128 that an arena can hold. */
typedef gir_int128 gir_wide __attribute__((aligned(8)));

/* A product that stops growing long before a sum of such could overflow. */
gir_wide gir_wide_times(gir_wide value, int64_t count);

typedef enum gir_memory_use {
  GIR_USE_PARAMETERS, /* With the weights that are not trained. */
  GIR_USE_GRADIENTS,
  GIR_USE_OPTIMIZER_STATE,
  GIR_USE_INPUTS,
  GIR_USE_ACTIVATIONS,
  GIR_USE_TEMPORARIES,
  GIR_USE_COUNT
} gir_memory_use;

/* As a JSON key: "optimizer_state". */
const char *gir_memory_use_name(gir_memory_use use);

/* The side streams carry collectives beside the kernels, and take turns on one link. */
typedef enum gir_stream_id {
  GIR_MAIN_STREAM,
  GIR_GATHER_STREAM,
  GIR_REDUCE_STREAM,
  GIR_STREAM_COUNT
} gir_stream_id;

/* What an op takes from the allocator beside its results, and gives back as it ends. */
typedef struct gir_scratch {
  int64_t bytes;
  int64_t workspace_bytes; /* If these cannot be had, cuDNN picks a kernel that does without. */
} gir_scratch;

/* A tensor or a flat buffer. One is alive several times over while micro-batches are in flight. */
typedef struct gir_alloc {
  const char *name, *suffix; /* It is shown as the two joined: "fc.weight" and ".exp_avg". */
  const gir_type *shape;     /* NULL for a flat buffer. */
  const gir_op *producer;    /* NULL unless an op of the graph fills it. */
  gir_wide bytes;
  gir_dtype dtype;
  gir_memory_use use;
  uint32_t id;          /* Those of one schedule are numbered from 0. */
  gir_stream_id stream; /* Whose pools it comes from. */
  gir_scratch scratch;  /* Its producer's, if it is the last result. */
} gir_alloc;

typedef struct gir_usage {
  gir_wide bytes, by_use[GIR_USE_COUNT];
} gir_usage;

/* `sign` is 1 to allocate, and -1 to free. */
static inline void gir_usage_count(gir_usage *usage, const gir_alloc *tensor, int sign) {
  usage->bytes += sign * tensor->bytes;
  usage->by_use[tensor->use] += sign * tensor->bytes;
}

/* What a device spends a step on. Communication counts as far as nothing hides it. */
typedef enum gir_step_part {
  GIR_PART_COMPUTE,
  GIR_PART_TENSOR_PARALLEL,
  GIR_PART_CONTEXT_PARALLEL,
  GIR_PART_EXPERT_PARALLEL,
  GIR_PART_PIPELINE_SENDS,
  GIR_PART_DATA_PARALLEL,
  GIR_PART_BUBBLE,
  GIR_PART_UPDATE,
  GIR_PART_COUNT
} gir_step_part;

/* Where a measurement is expected to fall. Zeros for a time that was measured. */
typedef struct gir_time_range {
  double low_us, high_us;
} gir_time_range;

/* Errors on one GPU have common causes, so they are taken to add up rather than to cancel. */
static inline void gir_range_add(gir_time_range *sum, gir_time_range more, double times) {
  sum->low_us += times * more.low_us;
  sum->high_us += times * more.high_us;
}

/* What the host spends on launching some kernels. */
typedef struct gir_launch_time {
  double host_us;  /* On all of them. */
  double ready_us; /* Until the device can run them without a gap. */
  double first_us; /* More, if they open a step. */
  double trail_us; /* After the last launch, until its call returns. */
} gir_launch_time;

typedef enum gir_time_source {
  GIR_TIME_KNOWN,    /* Measured as far as `measured_us` goes, and else predicted. */
  GIR_TIME_SCALED,   /* Its bytes at the measured rate of another kernel. */
  GIR_TIME_LEFT_OUT, /* An opaque op, or one that could not be measured. */
  GIR_TIME_STAND_IN  /* The sum that stands for a loss costs nothing; it keeps the outputs alive. */
} gir_time_source;

/* The kernels of one op, or a collective. A view is a task that launches nothing. */
typedef struct gir_task {
  const gir_op *op;         /* NULL for what the schedule adds to the graph's ops. */
  const char *kind, *scope; /* "matmul" in "layers.3.mlp". */
  gir_wide flops, matmul_flops, bytes_moved;
  int64_t kernels; /* That it launches. If it launches any, 0 stands for 1. */
  double time_us;
  double measured_us; /* The part of the time that a real device gave. */
  double hidden_us;   /* The part of a collective's time in which other kernels can run. */
  gir_time_range range;
  gir_launch_time launch;
  gir_phase phase;
  gir_step_part part;
  gir_bound bound;
  gir_time_source source;
  bool launches;
} gir_task;

static inline int64_t gir_task_kernels(const gir_task *task) {
  return task->launches ? gir_max_i64(task->kernels, 1) : 0;
}

static inline double gir_task_exposed_us(const gir_task *task) {
  return task->time_us - task->hidden_us;
}

/* Of its exposed time. */
static inline double gir_task_measured_us(const gir_task *task) {
  return task->measured_us > task->hidden_us ? task->measured_us - task->hidden_us : 0;
}

static inline bool gir_task_is_timed(const gir_task *task) {
  return task->source <= GIR_TIME_SCALED;
}

/* Along a pipeline, whose last stage is followed by its first. */
typedef enum gir_direction { GIR_TO_NEXT, GIR_TO_PREVIOUS, GIR_DIRECTION_COUNT } gir_direction;

typedef enum gir_event_type {
  GIR_DO_TASK,
  GIR_DO_ALLOCATE,
  GIR_DO_FREE,
  GIR_DO_CALL,
  GIR_DO_WAIT,    /* The main stream waits for all that is on a side stream. */
  GIR_DO_SYNC,    /* The host waits for the main stream, as it does to read a value. */
  GIR_DO_SEND,    /* A task, whose end a neighbouring stage waits for. */
  GIR_DO_RECEIVE, /* Waits for the oldest send in that direction that has not been received. */
  GIR_DO_BARRIER  /* Waits for every stage. */
} gir_event_type;

typedef struct gir_routine gir_routine;

typedef struct gir_schedule_event {
  gir_event_type type;
  union {
    gir_stream_id stream;
    gir_direction direction;
    gir_step_part part; /* What the wait at a barrier counts as. */
    bool is_steady;     /* This call is the steady state; see gir_schedule. */
  };
  union {
    const gir_task *task;
    const gir_alloc *allocation;
    const gir_routine *routine;
    double pause_us; /* What the host does after a sync, before it goes back to launching. */
  };
  int64_t count; /* Of calls. */
} gir_schedule_event;

/* Sums over tasks, which do not depend on when they run. */
typedef struct gir_workload {
  gir_wide flops, matmul_flops, bytes_moved, kernels;
  gir_wide tasks; /* Those that launch any. */
  /* These are of exposed time, which is what the tasks take from the main stream. */
  double busy_us, by_phase[GIR_PHASE_COUNT], by_part[GIR_PART_COUNT], by_bound[GIR_BOUND_COUNT];
  gir_time_range range;
  double hidden_us;
  double measured_us; /* Of `busy_us`. */
  double longest_us;  /* Of one task. It is a maximum, and not a sum. */
} gir_workload;

/* How long a device waits for its host. A wait counts for the kernel that follows it, and is as
 * uncertain as that. */
typedef struct gir_host_waits {
  double by_phase[GIR_PHASE_COUNT];
  gir_time_range range;
} gir_host_waits;

static inline void gir_host_waits_add(gir_host_waits *sum, const gir_host_waits *more,
                                      double times) {
  for (gir_phase phase = 0; phase < GIR_PHASE_COUNT; phase++)
    sum->by_phase[phase] += times * more->by_phase[phase];
  gir_range_add(&sum->range, more->range, times);
}

static inline void gir_count_host_wait(gir_host_waits *sum, const gir_task *task, double wait_us) {
  sum->by_phase[task->phase] += wait_us;
  if (wait_us > 0 && task->time_us > 0)
    gir_range_add(&sum->range, task->range, wait_us / task->time_us);
}

struct gir_routine {
  const gir_schedule_event *events;
  size_t event_count;
  gir_workload work;
  gir_usage net, peak; /* Both are relative to the memory at its start. */
  /* It waits for nothing but the host, so `launch` tells exactly what it does to any clock. */
  bool is_self_contained;
  gir_launch_time launch;
  gir_host_waits ready; /* The waits that make up its `ready_us`. */
  const gir_task *last_kernel;
};

/* How long it takes at the least, each time that it is repeated. */
static inline double gir_routine_pace_us(const gir_routine *routine) {
  return routine->work.busy_us > routine->launch.host_us ? routine->work.busy_us
                                                         : routine->launch.host_us;
}

/* Where the parts of a program start, in its events. Before its passes, it only allocates what
 * stays from step to step. */
typedef struct gir_program_marks {
  size_t passes, end;
} gir_program_marks;

/* One step: a program for one device of each pipeline stage. */
typedef struct gir_schedule {
  gir_arena arena; /* Owns what was emitted for this schedule alone. */
  const gir_routine **programs;
  gir_program_marks *marks; /* By stage. */
  size_t stage_count, allocation_count;
  /* Each program has one steady call, which it repeats this often; or none, if this is 0. They
   * stay in step if all are repeated less, so a long step need not be simulated in full. */
  int64_t steady_rounds;
} gir_schedule;

/* Routines call each other no deeper than this. */
enum { GIR_MAX_ROUTINE_DEPTH = 8 };

#endif
