#include "trace/activity.h"

#include "trace/origin.h"

/* By the GPU's clock, a kernel can start before its launch. */
enum { CLOCK_SKEW_NS = 1000000 };

void gir_activities_free(gir_activities *activities) {
  if (!activities)
    return;
  GIR_VEC_FREE(&activities->gpus);
  GIR_VEC_FREE(&activities->list);
  gir_interner_free(&activities->inputs);
  gir_pair_map_free(&activities->overruns);
  free(activities);
}

gir_runtime_role gir_runtime_role_of(const char *name) {
  if (strstr(name, "GraphLaunch"))
    return GIR_RUNTIME_GRAPH_LAUNCH;
  if (strstr(name, "Launch") && strstr(name, "Kernel"))
    return GIR_RUNTIME_LAUNCH;
  if (strstr(name, "Synchronize") || strcmp(name, "cudaFree") == 0 || strcmp(name, "hipFree") == 0)
    return GIR_RUNTIME_SYNC;
  return strstr(name, "Memcpy") ? GIR_RUNTIME_COPY : GIR_RUNTIME_OTHER;
}

static int by_time(const void *first, const void *second) {
  const gir_activity *a = first, *b = second;
  int64_t keys[][2] = {{a->time, b->time},
                       {a->correlation, b->correlation},
                       {a->stream, b->stream},
                       {a->duration, b->duration},
                       {a->name, b->name}};
  for (size_t i = 0; i < GIR_COUNT_OF(keys); i++)
    if (keys[i][0] != keys[i][1])
      return keys[i][0] < keys[i][1] ? -1 : 1;
  return 0;
}

/* The calls of one kind, by their ids and then by time. */
typedef GIR_VEC(uint32_t) call_index;

static int by_id(const void *first, const void *second, void *context) {
  const gir_event *events = context;
  uint32_t a = *(const uint32_t *)first, b = *(const uint32_t *)second;
  if (events[a].record_id != events[b].record_id)
    return events[a].record_id < events[b].record_id ? -1 : 1;
  return a < b ? -1 : 1;
}

static call_index index_calls(gir_trace *trace, gir_event_kind kind) {
  call_index calls = {0};
  for (uint32_t i = 0; i < trace->events.count; i++)
    if (trace->events.items[i].kind == kind && trace->events.items[i].record_id)
      gir_trace_check_memory(trace, GIR_VEC_PUSH(&calls, i));
  if (calls.count > 0)
    qsort_r(calls.items, calls.count, sizeof *calls.items, by_id, trace->events.items);
  return calls;
}

/* Ids come again in a file that several recordings were joined into, so this is the last call
 * before the activity, or else the first after it. */
static uint32_t find_call(const call_index *calls, const gir_trace *trace, uint32_t id,
                          int64_t time) {
  const gir_event *events = trace->events.items;
  size_t low = 0, high = calls->count;
  while (low < high) {
    size_t middle = (low + high) / 2;
    const gir_event *call = &events[calls->items[middle]];
    if (call->record_id < id || (call->record_id == id && call->time <= time + CLOCK_SKEW_NS))
      low = middle + 1;
    else
      high = middle;
  }
  if (low > 0 && events[calls->items[low - 1]].record_id == id)
    return calls->items[low - 1];
  return low < calls->count && events[calls->items[low]].record_id == id ? calls->items[low]
                                                                         : GIR_NONE;
}

/* False if some have no caller. */
static bool link_by_correlation(gir_trace *trace) {
  call_index launches = index_calls(trace, GIR_EVENT_RUNTIME);
  bool is_complete = true;
  for (size_t i = 0; i < trace->activities->list.count; i++) {
    gir_activity *activity = &trace->activities->list.items[i];
    activity->launch = find_call(&launches, trace, activity->correlation, activity->time);
    uint32_t caller = activity->launch;
    for (int depth = 0; caller != GIR_NONE && trace->events.items[caller].kind == GIR_EVENT_RUNTIME;
         depth++)
      caller = depth < GIR_MAX_ANCESTORS ? trace->events.items[caller].parent : GIR_NONE;
    activity->caller = caller;
    is_complete &= caller != GIR_NONE;
  }
  GIR_VEC_FREE(&launches);
  return is_complete;
}

/* Some versions lose Triton's launches, or number the threads of runtime calls differently. Others
 * repeat the correlation as the external id, which then names no op. */
static void link_by_external_id(gir_trace *trace) {
  call_index ops = index_calls(trace, GIR_EVENT_OP);
  for (size_t i = 0; i < trace->activities->list.count; i++) {
    gir_activity *activity = &trace->activities->list.items[i];
    if (activity->caller == GIR_NONE && activity->external_id != activity->correlation)
      activity->caller = find_call(&ops, trace, activity->external_id, activity->time);
  }
  GIR_VEC_FREE(&ops);
}

static uint32_t known_source(const gir_activity *activity) {
  return activity->launch != GIR_NONE ? activity->launch : activity->caller;
}

/* What a stream ran before its first recorded launch was asked for before the recording. Other work
 * without a launch is taken to have started at once. */
static void time_launches(gir_trace *trace) {
  gir_pair_map first_known = {0}; /* By GPU and stream: an activity's index plus one. */
  gir_activity *list = trace->activities->list.items;
  uint32_t count = (uint32_t)trace->activities->list.count;
  for (uint32_t i = 0; i < count; i++) {
    uint32_t *first = gir_pair_map_at(&first_known, list[i].gpu, list[i].stream);
    if (gir_trace_check_memory(trace, first) && !*first && known_source(&list[i]) != GIR_NONE)
      *first = i + 1;
  }
  for (uint32_t i = 0; i < count; i++) {
    uint32_t source = known_source(&list[i]);
    list[i].launch_time = source != GIR_NONE ? trace->events.items[source].time
                          : i < gir_pair_map_get(&first_known, list[i].gpu, list[i].stream)
                              ? -GIR_MAX_TRACE_TIME
                              : list[i].time;
  }
  gir_pair_map_free(&first_known);
}

void gir_trace_link_activities(gir_trace *trace) {
  gir_activities *activities = trace->activities;
  if (activities->list.count == 0)
    return;
  qsort(activities->list.items, activities->list.count, sizeof(gir_activity), by_time);
  if (!link_by_correlation(trace) && !activities->has_record_ids)
    link_by_external_id(trace);
  time_launches(trace);
}

bool gir_is_from_graph(const gir_trace *trace, const gir_activity *activity) {
  return activity->launch != GIR_NONE &&
         gir_runtime_role_of(gir_trace_name(trace, trace->events.items[activity->launch].name)) ==
             GIR_RUNTIME_GRAPH_LAUNCH;
}

bool gir_copy_holds_host(const gir_trace *trace, const gir_activity *activity) {
  if (activity->kind != GIR_ACTIVITY_COPY || activity->launch == GIR_NONE)
    return false;
  const char *call = gir_trace_name(trace, trace->events.items[activity->launch].name);
  return gir_runtime_role_of(call) == GIR_RUNTIME_COPY &&
         (!strstr(call, "Async") || strstr(gir_trace_name(trace, activity->name), "Pageable"));
}
