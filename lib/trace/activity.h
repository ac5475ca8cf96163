/* What a Chrome trace says of time, beyond the host's calls: the GPUs, what ran on them, and the
 * inputs of each op. A trace that is read for its memory has none of this. */
#ifndef GIR_TRACE_ACTIVITY_H
#define GIR_TRACE_ACTIVITY_H

#include "support/pair_map.h"
#include "trace/trace.h"

/* A wait that is longer is a stall, and no matter of the cost of launches. */
enum { GIR_LONG_WAIT_NS = 1000000 };

typedef struct gir_recorded_gpu {
  int64_t index;
  const char *name;               /* "NVIDIA H100 80GB HBM3", or "" if not told. */
  int64_t bytes, multiprocessors; /* 0 if not told. */
  int64_t compute_major, compute_minor;
} gir_recorded_gpu;

typedef enum gir_activity_kind {
  GIR_ACTIVITY_KERNEL,
  GIR_ACTIVITY_COLLECTIVE, /* A kernel of NCCL or its like. */
  GIR_ACTIVITY_COPY,
  GIR_ACTIVITY_FILL /* A memset. */
} gir_activity_kind;

/* One thing that a GPU did. Times are in ns, on the clock of the host's events. */
typedef struct gir_activity {
  int64_t time, duration;
  union {
    int64_t bytes;  /* Of a copy or a fill. */
    int64_t blocks; /* In a kernel's grid. Either is 0 if not told. */
  };
  int64_t launch_time; /* When the host asked for it; estimated if it has no launch. */
  uint32_t name;
  uint32_t inputs;                   /* Of a collective. */
  uint32_t correlation, external_id; /* What the file calls its launch and its op, or 0. */
  uint32_t launch;                   /* The runtime call that launched it: an event, or GIR_NONE. */
  uint32_t caller;                   /* The innermost call around that: an event, or GIR_NONE. */
  uint32_t stream;
  uint16_t gpu; /* Its index. */
  uint8_t kind;
} gir_activity;

typedef struct gir_activities {
  GIR_VEC(gir_recorded_gpu) gpus;
  GIR_VEC(gir_activity) list; /* By time, once linked. */
  gir_interner inputs;        /* See gir_recorded_inputs. */
  gir_pair_map overruns; /* By the time and name of a kernel that was cut off: its recorded us. */
  int64_t world_size;    /* 0 if not told. */
  bool has_record_ids;   /* Otherwise an op's `record_id` is its external id. */
} gir_activities;

void gir_activities_free(gir_activities *activities);

static inline bool gir_trace_ran_on_gpu(const gir_trace *trace) {
  return trace->activities && trace->activities->list.count > 0;
}
static inline bool gir_activity_is_kernel(const gir_activity *activity) {
  return activity->kind < GIR_ACTIVITY_COPY;
}
static inline int64_t gir_activity_end(const gir_activity *activity) {
  return activity->time + activity->duration;
}

/* What the `inputs` of an op or a collective stand for: a JSON object with those that the file has
 * of "Input Dims", "Input type", "Input Strides", "Concrete Inputs", "Collective name", "In msg
 * nelems", "Out msg nelems", "Group size", "Process Group Name" and "dtype". They are as written,
 * so they need a lenient reader. Equal text has an equal number. */
static inline const char *gir_recorded_inputs(const gir_trace *trace, uint32_t inputs) {
  return inputs ? trace->activities->inputs.entries.items[inputs - 1] : "{}";
}

/* Sorts them, and finds what launched each. The events must be sorted and nested. */
void gir_trace_link_activities(gir_trace *trace);

typedef enum gir_runtime_role {
  GIR_RUNTIME_OTHER,
  GIR_RUNTIME_LAUNCH, /* Of a kernel. */
  GIR_RUNTIME_GRAPH_LAUNCH,
  GIR_RUNTIME_COPY,
  GIR_RUNTIME_SYNC /* It waits for the GPU. */
} gir_runtime_role;

/* Of a call of CUDA's or HIP's API. */
gir_runtime_role gir_runtime_role_of(const char *name);
bool gir_is_from_graph(const gir_trace *trace, const gir_activity *activity);
/* Whether it is a copy whose call waits for the GPU, as one of pageable memory does. */
bool gir_copy_holds_host(const gir_trace *trace, const gir_activity *activity);

#endif
