#include "trace/trace.h"

#include "trace/activity.h"
#include "trace/dataflow.h"
#include "trace/execution.h"
#include "trace/timeline.h"

enum { MAX_SHAPE_RANK = 64 };

static bool check_limit(gir_trace *trace, bool holds, const char *limit) {
  if (!holds && !trace->exhausted)
    trace->exhausted = limit;
  return holds;
}

gir_status gir_trace_status(const gir_trace *trace, gir_diags *diags) {
  if (trace->exhausted)
    return gir_error(diags, GIR_IN_FILE(trace->file), "%s", trace->exhausted);
  return GIR_OK;
}

gir_trace *gir_trace_new(const char *file) {
  gir_trace *trace = calloc(1, sizeof *trace);
  if (!trace)
    return NULL;
  trace->rank = -1;
  trace->file = gir_arena_string(&trace->arena, gir_text_of(file));
  if (trace->file && gir_intern(&trace->names, "", 0))
    return trace;
  gir_trace_free(trace);
  return NULL;
}

void gir_trace_free(gir_trace *trace) {
  if (!trace)
    return;
  gir_timeline_free(trace->timeline);
  gir_dataflow_free(trace->dataflow);
  gir_activities_free(trace->activities);
  gir_execution_free(trace->execution);
  GIR_VEC_FREE(&trace->allocations);
  GIR_VEC_FREE(&trace->tallies);
  GIR_VEC_FREE(&trace->levels);
  GIR_VEC_FREE(&trace->uses);
  GIR_VEC_FREE(&trace->events);
  GIR_VEC_FREE(&trace->devices);
  gir_interner_free(&trace->shapes);
  gir_interner_free(&trace->names);
  gir_arena_free(&trace->arena);
  free(trace);
}

uint32_t gir_trace_intern(gir_trace *trace, gir_text name) {
  const void *interned = gir_intern(&trace->names, name.data, name.size);
  return gir_trace_check_memory(trace, interned) ? gir_intern_id(interned) : 0;
}

uint16_t gir_trace_device_named(gir_trace *trace, gir_text name) {
  const char *interned = gir_trace_name(trace, gir_trace_intern(trace, name));
  size_t index = 0;
  while (index < trace->devices.count && trace->devices.items[index].name != interned)
    index++;
  if (index == trace->devices.count &&
      !(check_limit(trace, index < GIR_MAX_TRACE_DEVICES, "a trace may have 1,024 devices") &&
        gir_trace_check_memory(trace, GIR_VEC_PUSH(&trace->devices, (gir_trace_device){interned}))))
    return 0;
  return (uint16_t)index;
}

const gir_trace_shape *gir_trace_shape_of(gir_trace *trace, uint32_t dtype, const int64_t *sizes,
                                          size_t rank) {
  struct {
    uint32_t dtype, rank;
    int64_t sizes[MAX_SHAPE_RANK];
  } key;
  if (rank > MAX_SHAPE_RANK)
    return NULL;
  key.dtype = dtype;
  key.rank = (uint32_t)rank;
  for (size_t i = 0; i < rank; i++)
    key.sizes[i] = sizes[i];
  const gir_trace_shape *shape =
      gir_intern(&trace->shapes, &key, sizeof *shape + rank * sizeof *sizes);
  gir_trace_check_memory(trace, shape);
  return shape;
}

bool gir_trace_has_room(gir_trace *trace, size_t count) {
  return check_limit(trace, count < GIR_MAX_TRACE_ITEMS,
                     "a trace may have 2^31 events, and as many uses of tensors");
}

uint32_t gir_trace_add_level(gir_trace *trace, gir_level level) {
  bool is_added = gir_trace_has_room(trace, trace->levels.count) &&
                  gir_trace_check_memory(trace, GIR_VEC_PUSH(&trace->levels, level));
  return is_added ? (uint32_t)trace->levels.count - 1 : GIR_NONE;
}

void gir_trace_add_event(gir_trace *trace, const gir_event *event) {
  if (gir_trace_has_room(trace, trace->events.count))
    gir_trace_check_memory(trace, GIR_VEC_PUSH(&trace->events, *event));
}

void gir_trace_add_use(gir_trace *trace, const gir_use *use) {
  if (gir_trace_has_room(trace, trace->uses.count))
    gir_trace_check_memory(trace, GIR_VEC_PUSH(&trace->uses, *use));
}

void gir_trace_tally(gir_trace *trace, uint32_t name, gir_name_tally more) {
  if (!gir_trace_check_memory(trace, GIR_VEC_EXTEND(&trace->tallies, (size_t)name + 1)))
    return;
  gir_name_tally *tally = &trace->tallies.items[name];
  tally->ops += more.ops;
  tally->kernels += more.kernels;
  tally->kernel_ns =
      gir_min_i64(gir_max_i64(tally->kernel_ns + more.kernel_ns, 0), GIR_MAX_TRACE_TIME);
}

/* The name has the width in bits: float32, complex128, float8_e4m3fn. The others take a byte. */
int64_t gir_torch_dtype_size(gir_text name) {
  int64_t bits = 0;
  for (size_t i = 0; i < name.size && bits < 1000; i++) {
    if (name.data[i] >= '0' && name.data[i] <= '9')
      bits = bits * 10 + (name.data[i] - '0');
    else if (bits > 0)
      break;
  }
  return gir_max_i64(bits / 8, 1);
}
