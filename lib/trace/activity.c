#include "trace/activity.h"

#include "support/pair_map.h"

void gir_activities_free(gir_activities *activities) {
  if (!activities)
    return;
  GIR_VEC_FREE(&activities->gpus);
  GIR_VEC_FREE(&activities->list);
  gir_interner_free(&activities->inputs);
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

/* The runtime calls by correlation, and the ops by external id. */
static bool index_calls(gir_table *calls, const gir_trace *trace, gir_event_kind kind) {
  for (uint32_t i = 0; i < trace->events.count; i++) {
    const gir_event *event = &trace->events.items[i];
    if (event->kind == kind && event->record_id &&
        !gir_table_insert(calls, gir_hash_mix(0, event->record_id), i))
      return false;
  }
  return true;
}

static uint32_t find_call(const gir_table *calls, const gir_trace *trace, uint32_t id) {
  gir_probe probe = gir_table_probe(calls, gir_hash_mix(0, id));
  for (uint32_t event; gir_table_next(&event, &probe);)
    if (trace->events.items[event].record_id == id)
      return event;
  return GIR_NONE;
}

/* False if some have no caller. */
static bool link_by_correlation(gir_trace *trace) {
  gir_table launches = {0};
  bool is_complete = true;
  gir_trace_check_memory(trace, index_calls(&launches, trace, GIR_EVENT_RUNTIME));
  for (size_t i = 0; i < trace->activities->list.count; i++) {
    gir_activity *activity = &trace->activities->list.items[i];
    activity->launch = find_call(&launches, trace, activity->correlation);
    uint32_t caller = activity->launch;
    while (caller != GIR_NONE && trace->events.items[caller].kind == GIR_EVENT_RUNTIME)
      caller = trace->events.items[caller].parent;
    activity->caller = caller;
    is_complete &= caller != GIR_NONE;
  }
  gir_table_free(&launches);
  return is_complete;
}

/* Some versions lose Triton's launches, or number the threads of runtime calls differently. Others
 * repeat the correlation as the external id, which then names no op. */
static void link_by_external_id(gir_trace *trace) {
  gir_table ops = {0};
  gir_trace_check_memory(trace, index_calls(&ops, trace, GIR_EVENT_OP));
  for (size_t i = 0; i < trace->activities->list.count; i++) {
    gir_activity *activity = &trace->activities->list.items[i];
    if (activity->caller == GIR_NONE && activity->external_id != activity->correlation)
      activity->caller = find_call(&ops, trace, activity->external_id);
  }
  gir_table_free(&ops);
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

bool gir_copy_holds_host(const gir_trace *trace, const gir_activity *activity) {
  if (activity->kind != GIR_ACTIVITY_COPY || activity->launch == GIR_NONE)
    return false;
  const char *call = gir_trace_name(trace, trace->events.items[activity->launch].name);
  return gir_runtime_role_of(call) == GIR_RUNTIME_COPY &&
         (!strstr(call, "Async") || strstr(gir_trace_name(trace, activity->name), "Pageable"));
}
