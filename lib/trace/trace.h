/* A recording of a PyTorch program, in one form for every file format: events in order, the tensors
 * that they touch, and the allocations that both refer to. */
#ifndef GIR_TRACE_TRACE_H
#define GIR_TRACE_TRACE_H

#include "support/diag.h"
#include "support/intern.h"
#include "support/text.h"
#include "trace/shortage.h"

#include <gir/trace.h>

/* An absent index. */
#define GIR_NONE UINT32_MAX
/* Bounds on what a file may say, which leave room to add and subtract without a check. */
#define GIR_MAX_TRACE_TIME (INT64_C(1) << 61)
#define GIR_MAX_TRACE_BYTES (INT64_C(1) << 60)
enum { GIR_MAX_TRACE_DEVICES = 1024, GIR_MAX_TRACE_ITEMS = INT32_MAX };

typedef enum gir_trace_format {
  GIR_TRACE_EVENTS = 1,
  GIR_TRACE_CHROME = 2,
  GIR_TRACE_EXECUTION = 4,
  GIR_TRACE_JOINED = GIR_TRACE_CHROME | GIR_TRACE_EXECUTION,
  GIR_TRACE_SNAPSHOT = 8
} gir_trace_format;

typedef enum gir_event_kind {
  GIR_EVENT_OP, /* A named range of the user's too. */
  GIR_EVENT_MODULE,
  GIR_EVENT_OPTIMIZER,
  GIR_EVENT_RUNTIME, /* A call of the GPU's API, whose `record_id` is its correlation. */
  GIR_EVENT_FRAME,   /* A call of Python that is long enough to explain a stall. */
  GIR_EVENT_RETURN,  /* The end of its parent, with that op's outputs. */
  GIR_EVENT_ALLOC,
  GIR_EVENT_FREE,
  GIR_EVENT_HELD /* A block that is alive when the recording ends. */
} gir_event_kind;

typedef struct gir_event {
  int64_t time; /* In ns. */
  union {
    struct { /* A call. */
      int64_t duration;
      union {
        struct {
          uint32_t first_use, use_count;
        };
        struct {             /* In a trace with activities. Either may be 0, for none. */
          uint32_t inputs;   /* See gir_recorded_inputs. */
          uint32_t sequence; /* Autograd's sequence number, plus one. */
        };
      };
      uint32_t record_id; /* What a Chrome trace and an execution trace both call it, or 0. */
      uint32_t node;      /* In the execution trace. */
    };
    struct { /* A block. */
      int64_t bytes;
      uint64_t address; /* 0 if the file has none. */
      uint32_t allocation;
      uint32_t level;
    };
  };
  uint32_t name; /* A block may have one too: the line that allocated it. */
  uint32_t parent;
  uint32_t thread; /* In a snapshot, the stream. */
  uint16_t device;
  uint8_t kind;
  bool is_operator : 1; /* It has a schema, which tells what it writes. */
  bool is_backward : 1;
  bool is_range : 1; /* It is from record_function. Only a trace with activities tells. */
} gir_event;

/* What the allocator itself reported after an event. */
typedef struct gir_level {
  int64_t allocated, reserved;
} gir_level;

/* Interned. */
typedef struct gir_trace_shape {
  uint32_t dtype; /* A name, as PyTorch spells it. */
  uint32_t rank;
  int64_t sizes[];
} gir_trace_shape;

typedef enum gir_use_role {
  GIR_USE_INPUT,
  GIR_USE_OUTPUT,
  GIR_USE_PARAMETER,
  GIR_USE_GRADIENT,
  GIR_USE_STATE
} gir_use_role;

/* A tensor whose TensorImpl is not known to be its own, and so joins nothing. */
#define GIR_ANONYMOUS UINT64_MAX

/* One sight of a tensor. */
typedef struct gir_use {
  uint64_t impl, address;
  int64_t bytes; /* What its storage must hold, going by the shape. */
  const gir_trace_shape *shape;
  uint32_t allocation;
  uint32_t name; /* Of a parameter or a state. */
  uint32_t argument;
  uint16_t device;
  uint8_t role;
  bool is_written : 1;
  bool is_new : 1; /* Its storage is known to have been made during the recording. */
} gir_use;

/* Its id is its index plus one. */
typedef struct gir_allocation {
  uint64_t address;
  int64_t bytes;
  uint32_t tensor;
  uint32_t alloc_event, free_event, first_event, last_event;
  uint32_t use, use_event; /* The sight that describes it best. */
  uint16_t device;
  bool is_preexisting; /* It counts as allocated before the recording. */
} gir_allocation;

typedef struct gir_trace_device {
  const char *name;
  int64_t capacity;       /* 0 if unknown. */
  int64_t failed_request; /* The size that last ran out of memory, or 0. */
  /* Snapshots only. */
  bool has_segments;
  int64_t segments, reserved_at_end, allocated_at_end;
  gir_shortage shortage;
} gir_trace_device;

/* By name. */
typedef struct gir_name_tally {
  int64_t ops, kernels, kernel_ns;
} gir_name_tally;

struct gir_trace {
  gir_arena arena;
  const char *file;
  gir_trace_format format;
  int64_t rank;    /* -1 if unknown. */
  bool has_shapes; /* The profiler ran with record_shapes, and so kept TensorImpls from reuse. */
  bool is_cut_off; /* The Chrome trace ends too soon. */

  gir_interner names, shapes; /* The name 0 is "". */
  GIR_VEC(gir_trace_device) devices;
  GIR_VEC(gir_event) events;
  GIR_VEC(gir_use) uses;
  GIR_VEC(gir_level) levels;
  GIR_VEC(gir_name_tally) tallies;
  struct gir_execution *execution;   /* May be NULL. */
  struct gir_activities *activities; /* NULL unless it is read for its time. */
  const char *exhausted;             /* The limit that a reader ran into, or NULL. */

  GIR_VEC(gir_allocation) allocations;
  size_t tensor_count;
  struct gir_dataflow *dataflow; /* NULL if the format gives no categories. */
  struct gir_timeline *timeline;
};

/* NULL if memory is short. */
gir_trace *gir_trace_new(const char *file);

/* These keep a failure in the trace, and give a harmless value, so that a reader checks once. */
static inline bool gir_trace_check_memory(gir_trace *trace, bool succeeded) {
  if (!succeeded && !trace->exhausted)
    trace->exhausted = "out of memory";
  return succeeded;
}
bool gir_trace_has_room(gir_trace *trace, size_t count); /* For one more than `count`. */
uint32_t gir_trace_intern(gir_trace *trace, gir_text name);
uint16_t gir_trace_device_named(gir_trace *trace, gir_text name);
const gir_trace_shape *gir_trace_shape_of(gir_trace *trace, uint32_t dtype, const int64_t *sizes,
                                          size_t rank);
uint32_t gir_trace_add_level(gir_trace *trace, gir_level level);
void gir_trace_add_event(gir_trace *trace, const gir_event *event);
void gir_trace_add_use(gir_trace *trace, const gir_use *use);
void gir_trace_tally(gir_trace *trace, uint32_t name, gir_name_tally more);
gir_status gir_trace_status(const gir_trace *trace, gir_diags *diags);

static inline const char *gir_trace_name(const gir_trace *trace, uint32_t name) {
  return trace->names.entries.items[name];
}
static inline bool gir_event_is_block(const gir_event *event) {
  return event->kind >= GIR_EVENT_ALLOC;
}
static inline int64_t gir_event_end(const gir_event *call) { return call->time + call->duration; }
static inline bool gir_event_starts_with(const gir_trace *trace, const gir_event *event,
                                         const char *prefix) {
  return strncmp(gir_trace_name(trace, event->name), prefix, strlen(prefix)) == 0;
}
/* The range that PyTorch puts around an optimizer's update. */
static inline bool gir_event_is_update(const gir_trace *trace, const gir_event *event) {
  return event->kind == GIR_EVENT_OP && gir_event_starts_with(trace, event, "Optimizer.step#");
}
/* A range in which torch.compile's code runs, which allocates and launches without ops. */
static inline bool gir_is_compiled_range(const char *name) {
  return gir_after_prefix(name, "CompiledFunction") ||
         gir_after_prefix(name, "## Call CompiledFxGraph");
}
static inline bool gir_event_is_compiled(const gir_trace *trace, const gir_event *event) {
  return event->kind == GIR_EVENT_OP && gir_is_compiled_range(gir_trace_name(trace, event->name));
}
static inline bool gir_device_is_host(const char *name) { return strncmp(name, "cpu", 3) == 0; }
/* An execution trace alone has only an order. */
static inline bool gir_trace_has_clock(const gir_trace *trace) {
  return trace->format != GIR_TRACE_EXECUTION;
}
static inline bool gir_trace_has_tensors(const gir_trace *trace) {
  return trace->format & (GIR_TRACE_EVENTS | GIR_TRACE_EXECUTION);
}

#define GIR_FOR_EACH_USE(use, trace, event)                                                        \
  for (gir_use *use = gir_first_use(trace, event); use; use = gir_next_use(trace, event, use))

static inline gir_use *gir_first_use(const gir_trace *trace, const gir_event *event) {
  bool has_uses = !gir_event_is_block(event) && event->use_count > 0;
  return has_uses ? &trace->uses.items[event->first_use] : NULL;
}
static inline gir_use *gir_next_use(const gir_trace *trace, const gir_event *event, gir_use *use) {
  return use + 1 < trace->uses.items + event->first_use + event->use_count ? use + 1 : NULL;
}

/* Bytes in one element of a dtype, as PyTorch names it. */
int64_t gir_torch_dtype_size(gir_text name);

#endif
