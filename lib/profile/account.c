/* Gives each moment of a step to one part, and each wait of the GPU its cause.
 *
 * A synchronisation costs the host its lead over the GPU. So the short waits that follow one are
 * charged to it, up to the time for which it held the host. A long wait has a cause of its own,
 * and so has the time that the host would need with no synchronisation at all. */
#include "profile/step.h"
#include "support/text.h"
#include "trace/origin.h"

enum {
  SLOW_CALL_NS = 100000,    /* A runtime call that takes longer is named, as cudaMalloc is. */
  LAUNCH_LATENCY_NS = 50000 /* A kernel on an idle GPU starts sooner than this after its launch. */
};

/* Calls of one kind, by time, with a cursor that only moves on. */
typedef struct call_list {
  GIR_VEC(uint32_t) events;
  size_t next;
} call_list;

typedef struct accountant {
  gir_recorded_step *step;
  const gir_trace *trace;
  const gir_event *events;
  GIR_VEC(bool) launches; /* By thread. Only the threads that do can keep the GPU waiting. */
  call_list loaders, syncs;
  int64_t lost_lead;
  int64_t slack; /* What is left of the step beyond the host's own work. */
  const char *lost_at;
  uint32_t next_op;
  gir_buffer text;
  bool is_short_of_memory;
} accountant;

static bool is_launcher(const accountant *a, const gir_event *event) {
  return event->thread < a->launches.count && a->launches.items[event->thread];
}

static void find_launchers(accountant *a) {
  for (size_t i = 0; i < a->step->work.count; i++) {
    const gir_activity *ran = &a->step->work.items[i].ran;
    uint32_t calls[] = {ran->launch, ran->caller};
    for (size_t j = 0; j < GIR_COUNT_OF(calls); j++) {
      if (calls[j] == GIR_NONE)
        continue;
      size_t thread = a->events[calls[j]].thread;
      if (GIR_VEC_EXTEND(&a->launches, thread + 1))
        a->launches.items[thread] = true;
      else
        a->is_short_of_memory = true;
    }
  }
}

static const char *name_of(const accountant *a, uint32_t event) {
  return gir_trace_name(a->trace, a->events[event].name);
}

/* A synchronisation that ended just before the step still bears on it. */
static bool bears_on_step(const accountant *a, const gir_event *event) {
  return gir_event_end(event) >= a->step->span.start - GIR_LONG_WAIT_NS &&
         event->time < a->step->span.end && is_launcher(a, event);
}

static int by_index(const void *first, const void *second) {
  uint32_t a = *(const uint32_t *)first, b = *(const uint32_t *)second;
  return (a > b) - (a < b);
}

static void find_blocking_calls(accountant *a) {
  uint32_t end = gir_first_event_from(a->trace, a->step->span.end);
  for (uint32_t i = 0; i < end; i++) {
    const gir_event *event = &a->events[i];
    if (event->kind == GIR_EVENT_RETURN || !bears_on_step(a, event))
      continue;
    if (gir_is_loader_call(a->trace, event))
      a->is_short_of_memory |= !GIR_VEC_PUSH(&a->loaders.events, i);
    else if (event->kind == GIR_EVENT_RUNTIME &&
             gir_runtime_role_of(name_of(a, i)) == GIR_RUNTIME_SYNC)
      a->is_short_of_memory |= !GIR_VEC_PUSH(&a->syncs.events, i);
  }
  for (size_t i = 0; i < a->trace->activities->list.count; i++) {
    const gir_activity *copy = &a->trace->activities->list.items[i];
    if (gir_copy_holds_host(a->trace, copy) && bears_on_step(a, &a->events[copy->launch]))
      a->is_short_of_memory |= !GIR_VEC_PUSH(&a->syncs.events, copy->launch);
  }
  if (a->syncs.events.count > 0)
    qsort(a->syncs.events.items, a->syncs.events.count, sizeof(uint32_t), by_index);
}

static int64_t find_slack(const accountant *a) {
  gir_step_span span = a->step->span;
  if (span.host_start == INT64_MIN)
    return gir_span_duration(span);
  int64_t own = span.host_end - span.host_start;
  for (size_t i = 0; i < a->syncs.events.count && own > 0; i++) {
    const gir_event *sync = &a->events[a->syncs.events.items[i]];
    own -= sync->time >= span.host_start && sync->time < span.host_end ? sync->duration : 0;
  }
  return gir_max_i64(gir_span_duration(span) - gir_max_i64(own, 0), 0);
}

/* The outermost operator around a call, which is the one that the user wrote, or else the call. */
static uint32_t written_call(const accountant *a, uint32_t event) {
  uint32_t found = event;
  for (size_t depth = 0; event != GIR_NONE && depth < GIR_MAX_ANCESTORS; depth++) {
    found = a->events[event].is_operator ? event : found;
    event = a->events[event].parent;
  }
  return found;
}

static const char *keep_place(accountant *a) {
  const char *place = gir_intern(&a->step->texts, gir_buffer_c_string(&a->text), a->text.size);
  a->is_short_of_memory |= !place || a->text.failed;
  a->text.size = 0;
  return place ? place : "";
}

static bool is_landmark(const accountant *a, const gir_event *event) {
  return event->kind != GIR_EVENT_RETURN && is_launcher(a, event) &&
         !gir_event_starts_with(a->trace, event, "ProfilerStep#");
}

/* Its name in "<built-in method item of Tensor object at 0x7f>", or else nothing. */
static gir_text built_in_name(const char *frame) {
  const char *name = gir_after_prefix(frame, "<built-in function ");
  name = name ? name : gir_after_prefix(frame, "<built-in method ");
  return name ? (gir_text){name, strcspn(name, " >")} : gir_text_of("");
}

/* A runtime call or a built-in function says little alone, so it comes with its caller. */
static const char *place_in(accountant *a, uint32_t event) {
  const gir_event *call = &a->events[event];
  uint32_t outer = written_call(a, event);
  gir_text inner = built_in_name(name_of(a, event));
  if (inner.size > 0 && call->parent != GIR_NONE && is_landmark(a, &a->events[call->parent]))
    outer = call->parent;
  else if (call->kind == GIR_EVENT_RUNTIME)
    inner = gir_text_of(name_of(a, event));
  gir_buffer_format(&a->text, "in %s", name_of(a, outer));
  if (outer != event && inner.size > 0)
    gir_buffer_format(&a->text, " (%.*s)", GIR_TEXT_ARGS(inner));
  return keep_place(a);
}

/* From `event` on, backwards or forwards. */
static uint32_t nearest_landmark(const accountant *a, uint32_t event, int direction) {
  for (size_t i = 0; i < GIR_MAX_ANCESTORS && event < a->trace->events.count; i++) {
    if (is_landmark(a, &a->events[event]))
      return event;
    event += (uint32_t)direction;
  }
  return GIR_NONE;
}

static uint32_t call_that_fills(const accountant *a, uint32_t event, int64_t from, int64_t to) {
  for (size_t depth = 0; event != GIR_NONE && depth < GIR_MAX_ANCESTORS; depth++) {
    const gir_event *call = &a->events[event];
    if (is_landmark(a, call) &&
        gir_min_i64(gir_event_end(call), to) - gir_max_i64(call->time, from) > (to - from) / 2)
      return event;
    event = call->parent;
  }
  return GIR_NONE;
}

/* What the host was doing for most of a wait. */
static const char *place_of_host(accountant *a, int64_t from, int64_t to) {
  if (to - from < SLOW_CALL_NS)
    return "";
  uint32_t later = gir_first_event_from(a->trace, from + (to - from) / 2);
  uint32_t before = nearest_landmark(a, later - 1, -1), after = nearest_landmark(a, later, 1);
  uint32_t around = call_that_fills(a, before, from, to);
  bool is_runtime = around != GIR_NONE && a->events[around].kind == GIR_EVENT_RUNTIME;
  if (to - from < GIR_LONG_WAIT_NS &&
      !(is_runtime && gir_runtime_role_of(name_of(a, around)) != GIR_RUNTIME_LAUNCH))
    return "";
  if (around != GIR_NONE)
    return place_in(a, around);
  int64_t hole_start = before == GIR_NONE ? from : gir_event_end(&a->events[before]);
  int64_t hole_end = after == GIR_NONE ? to : a->events[after].time;
  if (hole_end - hole_start < (to - from) / 2)
    return "in ops that launch nothing";
  gir_buffer_string(&a->text, "in Python");
  if (before != GIR_NONE)
    gir_buffer_format(&a->text, " after %s", name_of(a, written_call(a, before)));
  else if (after != GIR_NONE)
    gir_buffer_format(&a->text, " before %s", name_of(a, after));
  return keep_place(a);
}

static void add_wait(accountant *a, int64_t from, int64_t to, gir_spent cause, const char *place) {
  if (to <= from)
    return;
  a->step->parts[cause] += to - from;
  gir_recorded_wait wait = {from, to - from, cause, place, a->next_op};
  a->is_short_of_memory |= !GIR_VEC_PUSH(&a->step->waits, wait);
}

static void charge_running_host(accountant *a, int64_t from, int64_t to) {
  if (to <= from)
    return;
  const char *place = place_of_host(a, from, to);
  int64_t charged = *place ? 0 : gir_min_i64(to - from, gir_min_i64(a->lost_lead, a->slack));
  a->slack -= charged;
  a->lost_lead -= charged;
  add_wait(a, from, from + charged, GIR_SPENT_SYNC, a->lost_at);
  add_wait(a, from + charged, to, a->step->is_host_only ? GIR_SPENT_BETWEEN_OPS : GIR_SPENT_HOST,
           place);
}

static void charge_outside_loader(accountant *a, int64_t from, int64_t to) {
  for (call_list *syncs = &a->syncs; syncs->next < syncs->events.count; syncs->next++) {
    uint32_t index = syncs->events.items[syncs->next];
    const gir_event *sync = &a->events[index];
    if (sync->time >= to)
      break;
    int64_t start = gir_max_i64(from, sync->time);
    int64_t end = gir_max_i64(start, gir_min_i64(to, gir_event_end(sync)));
    const char *place = place_in(a, index);
    charge_running_host(a, from, start);
    add_wait(a, start, end, GIR_SPENT_SYNC, place);
    from = end;
    if (gir_event_end(sync) > to)
      break;
    /* While the GPU was idle, the host had no lead to lose. */
    int64_t lead = sync->duration - (end - start);
    a->lost_at = lead >= a->lost_lead ? place : a->lost_at;
    a->lost_lead = gir_add_times(a->lost_lead, lead);
  }
  charge_running_host(a, from, to);
}

static void charge_host(accountant *a, int64_t from, int64_t to) {
  for (call_list *loaders = &a->loaders; loaders->next < loaders->events.count; loaders->next++) {
    const gir_event *loader = &a->events[loaders->events.items[loaders->next]];
    if (loader->time >= to)
      break;
    int64_t start = gir_max_i64(from, loader->time);
    int64_t end = gir_max_i64(start, gir_min_i64(to, gir_event_end(loader)));
    charge_outside_loader(a, from, start);
    add_wait(a, start, end, GIR_SPENT_LOADER, "");
    from = end;
    if (gir_event_end(loader) > to)
      break;
  }
  charge_outside_loader(a, from, to);
}

/* When the host had handed it over. A graph's launch hands over all of its kernels at once. */
static int64_t handover_time(const accountant *a, const gir_activity *next,
                             const gir_activity *last) {
  if (next->launch == GIR_NONE)
    return next->caller == GIR_NONE ? next->launch_time : gir_event_end(&a->events[next->caller]);
  return last && last->launch == next->launch ? INT64_MIN : gir_event_end(&a->events[next->launch]);
}

static void charge_gap(accountant *a, int64_t from, int64_t to, int64_t handed_over) {
  int64_t late_until = handed_over <= from                    ? from
                       : handed_over < to - LAUNCH_LATENCY_NS ? handed_over
                                                              : to;
  if (late_until > from)
    charge_host(a, from, late_until);
  add_wait(a, late_until, to, GIR_SPENT_QUEUED, "");
}

/* Each of the busy parts is what it adds to the union of those before it. Work of the neighbouring
 * steps counts too, where it runs within this one. */
static void sweep(accountant *a) {
  gir_recorded_step *step = a->step;
  gir_step_span span = step->span;
  int64_t reach[] = {span.start, span.start, span.start}, covered[GIR_COUNT_OF(reach)] = {0};
  const gir_activity *last = NULL;
  size_t work = 0;
  int64_t final_handover = INT64_MAX;
  for (size_t i = 0; i < a->trace->activities->list.count; i++) {
    const gir_activity *activity = &a->trace->activities->list.items[i];
    if (activity->gpu != step->gpu.index)
      continue;
    a->next_op = gir_span_launched(span, activity) ? step->work.items[work++].op : GIR_NONE;
    if (activity->time >= span.end) {
      final_handover = handover_time(a, activity, last);
      break;
    }
    if (activity->time > reach[GIR_SPENT_COPIES])
      charge_gap(a, reach[GIR_SPENT_COPIES], activity->time, handover_time(a, activity, last));
    int64_t end = gir_min_i64(gir_activity_end(activity), span.end);
    for (size_t part = gir_part_of_activity(activity); part < GIR_COUNT_OF(reach); part++) {
      covered[part] += gir_max_i64(end - gir_max_i64(activity->time, reach[part]), 0);
      reach[part] = gir_max_i64(reach[part], end);
    }
    last = activity;
  }
  a->next_op = GIR_NONE;
  charge_gap(a, reach[GIR_SPENT_COPIES], span.end, final_handover);
  for (size_t part = 0; part < GIR_COUNT_OF(reach); part++)
    step->parts[part] = covered[part] - (part ? covered[part - 1] : 0);
}

bool gir_account_for_step(gir_recorded_step *step) {
  accountant a = {step, step->trace, step->trace->events.items, .lost_at = ""};
  find_launchers(&a);
  find_blocking_calls(&a);
  a.slack = find_slack(&a);
  sweep(&a);
  GIR_VEC_FREE(&a.launches);
  GIR_VEC_FREE(&a.loaders.events);
  GIR_VEC_FREE(&a.syncs.events);
  gir_buffer_free(&a.text);
  return !a.is_short_of_memory;
}
