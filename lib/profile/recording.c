/* Reads a trace for its time, cuts it into steps, and picks a typical one. */
#include "profile/step.h"
#include "support/file.h"
#include "support/pair_map.h"
#include "support/quantile.h"
#include "support/text.h"
#include "trace/analyse.h"
#include "trace/read.h"

uint32_t gir_first_event_from(const gir_trace *trace, int64_t time) {
  size_t low = 0, high = trace->events.count;
  while (low < high) {
    size_t middle = (low + high) / 2;
    if (trace->events.items[middle].time < time)
      low = middle + 1;
    else
      high = middle;
  }
  return (uint32_t)low;
}

bool gir_is_backward_call(const gir_trace *trace, const gir_event *event) {
  return event->kind == GIR_EVENT_OP && !event->is_operator &&
         (event->is_backward || gir_event_starts_with(trace, event, "autograd::engine::") ||
          gir_event_starts_with(trace, event, "torch::autograd::"));
}

/* PyTorch's own range, Lightning's, and what people call theirs. */
bool gir_is_loader_call(const gir_trace *trace, const gir_event *event) {
  static const char *const words[] = {"dataload",  "data_load",  "data load",  "datapipe",
                                      "load_data", "load_batch", "next_batch", "get_batch"};
  if (event->kind != GIR_EVENT_OP || event->is_operator || gir_is_backward_call(trace, event))
    return false;
  for (size_t i = 0; i < GIR_COUNT_OF(words); i++)
    if (strcasestr(gir_trace_name(trace, event->name), words[i]))
      return true;
  return false;
}

/* The outermost operators, but for the data loader's. */
static void let_ops_stand_in(gir_trace *trace) {
  bool *is_covered = calloc(trace->events.count + 1, sizeof *is_covered);
  for (uint32_t i = 0; gir_trace_check_memory(trace, is_covered) && i < trace->events.count; i++) {
    const gir_event *event = &trace->events.items[i];
    bool is_inside = event->parent != GIR_NONE && is_covered[event->parent];
    bool is_collective = gir_event_starts_with(trace, event, "gloo:");
    bool works = event->kind == GIR_EVENT_OP && (event->is_operator || is_collective);
    is_covered[i] = is_inside || works || gir_is_loader_call(trace, event);
    gir_activity stand_in = {.time = event->time,
                             .duration = event->duration,
                             .launch_time = event->time,
                             .name = event->name,
                             .launch = GIR_NONE,
                             .caller = i,
                             .stream = event->thread,
                             .kind = is_collective ? GIR_ACTIVITY_COLLECTIVE : GIR_ACTIVITY_KERNEL};
    if (works && !is_inside)
      gir_trace_check_memory(trace, GIR_VEC_PUSH(&trace->activities->list, stand_in));
  }
  free(is_covered);
}

static void choose_gpu(gir_recording *recording) {
  const gir_activities *activities = recording->trace->activities;
  double busy[GIR_MAX_TRACE_DEVICES] = {0};
  size_t busiest = 0;
  /* Collectives are left out, since a GPU that waits for the others spends its time in them. */
  for (size_t i = 0; i < activities->list.count; i++) {
    const gir_activity *activity = &activities->list.items[i];
    busy[activity->gpu] +=
        1 + (activity->kind == GIR_ACTIVITY_COLLECTIVE ? 0 : (double)activity->duration);
  }
  for (size_t i = 0; i < GIR_MAX_TRACE_DEVICES; i++) {
    recording->gpu_count += busy[i] > 0 && !recording->is_host_only;
    busiest = busy[i] > busy[busiest] ? i : busiest;
  }
  /* ROCm counts the CPUs too when it numbers a kernel's device, so there may be no match. */
  recording->gpu = (gir_recorded_gpu){.name = ""};
  for (size_t i = 0; i < activities->gpus.count; i++)
    if (i == 0 || activities->gpus.items[i].index == (int64_t)busiest)
      recording->gpu = activities->gpus.items[i];
  recording->gpu.index = (int64_t)busiest;
}

static void add_span(gir_recording *recording, int64_t number, int64_t start, int64_t end) {
  gir_step_span span = {number < 0 ? (int64_t)recording->spans.count : number, start, end, start,
                        end};
  gir_trace_check_memory(recording->trace, GIR_VEC_PUSH(&recording->spans, span));
}

static void cut_at_marks(gir_recording *recording) {
  const gir_trace *trace = recording->trace;
  for (size_t i = 0; i < trace->events.count; i++) {
    const gir_event *event = &trace->events.items[i];
    const char *number = gir_after_prefix(gir_trace_name(trace, event->name), "ProfilerStep#");
    if (!number || event->kind != GIR_EVENT_OP)
      continue;
    gir_step_span *last =
        recording->spans.count ? &recording->spans.items[recording->spans.count - 1] : NULL;
    /* In a file that several processes were merged into, each step is there several times. */
    if (last && event->time < last->start + gir_span_duration(*last) / 2)
      continue;
    if (last && event->time < last->end)
      last->end = last->host_end = event->time;
    add_span(recording, gir_text_to_count(gir_text_of(number)), event->time, gir_event_end(event));
  }
}

/* Several optimizers may follow one backward pass. */
static void cut_at_updates(gir_recording *recording) {
  const gir_trace *trace = recording->trace;
  bool is_due = false;
  int64_t start = INT64_MAX;
  for (size_t i = 0; i < trace->events.count; i++) {
    const gir_event *event = &trace->events.items[i];
    start = event->kind == GIR_EVENT_FRAME ? start : gir_min_i64(start, event->time);
    is_due = is_due || gir_is_backward_call(trace, event);
    if (!gir_event_is_update(trace, event))
      continue;
    gir_step_span *last =
        recording->spans.count ? &recording->spans.items[recording->spans.count - 1] : NULL;
    if (is_due && (!last || event->time >= last->end))
      add_span(recording, -1, last ? last->end : start, gir_event_end(event));
    else if (last)
      last->end = last->host_end = gir_max_i64(last->end, gir_event_end(event));
    is_due = false;
  }
}

static void take_whole_trace(gir_recording *recording) {
  const gir_trace *trace = recording->trace;
  int64_t start = trace->activities->list.items[0].time, end = start;
  for (size_t i = 0; i < trace->events.count; i++) {
    /* The outer frames of Python include the profiler's own start and end. */
    if (trace->events.items[i].kind == GIR_EVENT_FRAME)
      continue;
    start = gir_min_i64(start, trace->events.items[i].time);
    end = gir_max_i64(end, gir_event_end(&trace->events.items[i]));
  }
  add_span(recording, -1, start, end);
  if (!trace->exhausted)
    recording->spans.items[0] = (gir_step_span){0, start, end, INT64_MIN, INT64_MAX};
}

static void cut(gir_recording *recording) {
  cut_at_marks(recording);
  if (recording->spans.count > 0)
    return;
  recording->marks = GIR_MARKS_OPTIMIZER;
  cut_at_updates(recording);
  if (recording->spans.count > 1)
    return;
  recording->marks = GIR_MARKS_NONE;
  recording->spans.count = 0;
  take_whole_trace(recording);
}

/* What the recording has of one step. */
typedef struct census {
  int64_t work, launches, lost_launches;
  int64_t gpu_end, earlier_gpu_end; /* The latter is of what was launched since the step before. */
} census;

size_t gir_span_at(const gir_recording *recording, int64_t time) {
  size_t low = 0, high = recording->spans.count;
  while (low < high) {
    size_t middle = (low + high) / 2;
    if (recording->spans.items[middle].host_end <= time)
      low = middle + 1;
    else
      high = middle;
  }
  return low;
}

/* A call of the runtime may hold the driver's. */
static uint32_t outer_call(const gir_trace *trace, uint32_t event) {
  uint32_t parent = trace->events.items[event].parent;
  return parent != GIR_NONE && trace->events.items[parent].kind == GIR_EVENT_RUNTIME ? parent
                                                                                     : event;
}

static void count_work(census *steps, bool *has_run, const gir_recording *recording) {
  const gir_activities *activities = recording->trace->activities;
  for (size_t i = 0; i < recording->spans.count; i++)
    steps[i].gpu_end = steps[i].earlier_gpu_end = INT64_MIN;
  for (size_t i = 0; i < activities->list.count; i++) {
    const gir_activity *activity = &activities->list.items[i];
    if (activity->launch != GIR_NONE)
      has_run[outer_call(recording->trace, activity->launch)] = true;
    size_t at = gir_span_at(recording, activity->launch_time);
    if (activity->gpu != recording->gpu.index || at == recording->spans.count)
      continue;
    bool is_own = gir_span_launched(recording->spans.items[at], activity);
    int64_t *end = is_own ? &steps[at].gpu_end : &steps[at].earlier_gpu_end;
    *end = gir_max_i64(*end, gir_activity_end(activity));
    steps[at].work += is_own;
  }
}

static void count_launches(census *steps, const bool *has_run, const gir_recording *recording) {
  const gir_trace *trace = recording->trace;
  for (size_t i = 0; i < trace->events.count && !recording->is_host_only; i++) {
    const gir_event *event = &trace->events.items[i];
    if (event->kind != GIR_EVENT_RUNTIME ||
        gir_runtime_role_of(gir_trace_name(trace, event->name)) != GIR_RUNTIME_LAUNCH)
      continue;
    size_t at = gir_span_at(recording, event->time);
    if (at < recording->spans.count && event->time >= recording->spans.items[at].host_start) {
      steps[at].launches++;
      steps[at].lost_launches += !has_run[outer_call(trace, (uint32_t)i)];
    }
  }
}

/* Kernels from before the recording are not in it. They show as a long wait of the first recorded
 * work, or of a synchronisation before that. */
static int64_t end_of_unrecorded_work(const gir_trace *trace) {
  const gir_activity *first = trace->activities->list.items;
  const gir_event *events = trace->events.items;
  int64_t end = INT64_MIN;
  if (first->launch != GIR_NONE &&
      first->time - gir_event_end(&events[first->launch]) > GIR_LONG_WAIT_NS)
    return first->time;
  if (gir_copy_holds_host(trace, first) && first->time - first->launch_time > GIR_LONG_WAIT_NS)
    return first->time;
  for (size_t i = 0; i < trace->events.count && events[i].time < first->time; i++)
    if (events[i].kind == GIR_EVENT_RUNTIME && events[i].duration > GIR_LONG_WAIT_NS &&
        gir_runtime_role_of(gir_trace_name(trace, events[i].name)) == GIR_RUNTIME_SYNC)
      end = gir_min_i64(gir_event_end(&events[i]), first->time);
  return end;
}

/* A host that does not wait for the GPU runs ahead of it, and its ranges then end too soon. */
static void wait_for_gpu(gir_recording *recording, const census *steps) {
  int64_t done = end_of_unrecorded_work(recording->trace);
  for (size_t i = 0; i < recording->spans.count; i++) {
    gir_step_span *span = &recording->spans.items[i];
    span->start = gir_max_i64(span->start, gir_max_i64(done, steps[i].earlier_gpu_end));
    done = span->end = gir_max_i64(span->start, gir_max_i64(span->end, steps[i].gpu_end));
  }
}

/* PyTorch writes one thread's events after another's, so a file that is cut off is complete only up
 * to the last launch of the thread that it has least of. The first event's is the main thread. */
static int64_t complete_until(gir_trace *trace) {
  if (!trace->is_cut_off)
    return INT64_MAX;
  gir_pair_map last_work = {0}; /* By thread: an activity's index plus one. */
  const gir_activity *list = trace->activities->list.items;
  if (trace->events.count > 0)
    gir_trace_check_memory(trace, gir_pair_map_at(&last_work, trace->events.items[0].thread, 0));
  for (uint32_t i = 0; i < trace->activities->list.count; i++) {
    if (list[i].caller == GIR_NONE)
      continue;
    uint32_t *last = gir_pair_map_at(&last_work, trace->events.items[list[i].caller].thread, 0);
    if (gir_trace_check_memory(trace, last))
      *last = i + 1;
  }
  int64_t until = list[trace->activities->list.count - 1].launch_time;
  for (size_t i = 0; i < last_work.entries.count; i++) {
    uint32_t last = last_work.entries.items[i].value;
    until = gir_min_i64(until, last ? list[last - 1].launch_time : INT64_MIN);
  }
  gir_pair_map_free(&last_work);
  return until;
}

/* The profiler leaves an almost empty step at its end, and loses the kernels that run after that.
 */
static void find_whole_steps(gir_recording *recording, const census *steps, double *scratch) {
  size_t count = recording->spans.count, worked = 0;
  int64_t horizon = complete_until(recording->trace);
  for (size_t i = 0; i < count; i++) {
    if (steps[i].work > 0)
      scratch[worked++] = (double)steps[i].work;
  }
  gir_sort_doubles(scratch, worked);
  for (size_t i = 0; i < count && worked > 0; i++) {
    gir_step_span *span = &recording->spans.items[i];
    bool has_lost = steps[i].lost_launches * 50 > steps[i].launches || span->host_end > horizon;
    span->is_whole = !has_lost && (double)steps[i].work * 4 >= scratch[worked / 2];
    /* Kernels that are missing must not count as time in which the GPU was idle. */
    if (has_lost && steps[i].work > 0)
      span->end = gir_max_i64(span->start, steps[i].gpu_end);
  }
}

/* The median of the whole steps. Of two, it is the shorter, since a first step is slow. */
static void choose_step(gir_recording *recording, const census *steps, double *scratch) {
  const gir_step_span *spans = recording->spans.items;
  size_t whole = 0;
  for (size_t i = 0; i < recording->spans.count; i++) {
    if (spans[i].is_whole)
      scratch[whole++] = (double)gir_span_duration(spans[i]);
    if (steps[i].work > steps[recording->typical].work)
      recording->typical = i;
  }
  gir_sort_doubles(scratch, whole);
  for (size_t i = 0; i < recording->spans.count; i++)
    if (spans[i].is_whole && (double)gir_span_duration(spans[i]) == scratch[(whole - 1) / 2])
      recording->typical = i;
}

/* False if no step launched anything. */
static bool survey_steps(gir_recording *recording) {
  gir_trace *trace = recording->trace;
  census *steps = calloc(recording->spans.count + 1, sizeof *steps);
  double *scratch = calloc(recording->spans.count + 1, sizeof *scratch);
  bool *has_run = calloc(trace->events.count + 1, sizeof *has_run), has_work = true;
  if (gir_trace_check_memory(trace, steps && scratch && has_run)) {
    count_work(steps, has_run, recording);
    count_launches(steps, has_run, recording);
    wait_for_gpu(recording, steps);
    find_whole_steps(recording, steps, scratch);
    choose_step(recording, steps, scratch);
    has_work = steps[recording->typical].work > 0;
  }
  free(has_run);
  free(scratch);
  free(steps);
  return has_work;
}

static gir_status refuse_format(const gir_trace *trace, gir_diags *diags) {
  gir_location where = GIR_IN_FILE(trace->file);
  if (trace->format == GIR_TRACE_EXECUTION)
    return gir_error(diags, where,
                     "this is an execution trace, which has no times; give the Chrome trace of the "
                     "same run too, or make a graph of it with `gtensorid --emit-gir`");
  return gir_error(diags, where,
                   "this is %s, which has no kernels; gtensorid explains its memory, and the "
                   "profiler's export_chrome_trace writes a trace with times",
                   trace->format == GIR_TRACE_SNAPSHOT ? "a memory snapshot" : "a gir-events file");
}

gir_status gir_recording_read(gir_recording *out, const char *path, const char *joined_path,
                              gir_diags *diags) {
  *out = (gir_recording){gir_trace_new(gir_path_display_name(path))};
  gir_trace *trace = out->trace;
  if (!trace || !(trace->activities = calloc(1, sizeof *trace->activities)))
    return gir_out_of_memory(diags);
  GIR_TRY(gir_trace_add_file(trace, path, diags));
  if (joined_path)
    GIR_TRY(gir_trace_add_file(trace, joined_path, diags));
  if (!(trace->format & GIR_TRACE_CHROME))
    return refuse_format(trace, diags);
  if (trace->execution)
    GIR_TRY(gir_trace_place_nodes(trace, diags));
  gir_trace_sort(trace);
  gir_trace_nest(trace);
  GIR_TRY(gir_trace_status(trace, diags));
  out->is_host_only = !gir_trace_ran_on_gpu(trace);
  (out->is_host_only ? let_ops_stand_in : gir_trace_link_activities)(trace);
  GIR_TRY(gir_trace_status(trace, diags));
  if (trace->activities->list.count == 0)
    return gir_error(diags, GIR_IN_FILE(trace->file), "this trace has no kernels and no operators");
  choose_gpu(out);
  cut(out);
  if (!trace->exhausted && !survey_steps(out)) {
    out->marks = GIR_MARKS_NONE;
    out->spans.count = out->typical = 0;
    take_whole_trace(out);
    survey_steps(out);
  }
  return gir_trace_status(trace, diags);
}

gir_status gir_find_span(size_t *out, const gir_recording *recording, int64_t number,
                         gir_diags *diags) {
  const gir_step_span *spans = recording->spans.items;
  *out = number < 0 ? recording->typical : 0;
  while (number >= 0 && *out < recording->spans.count && spans[*out].number != number)
    ++*out;
  if (*out < recording->spans.count)
    return GIR_OK;
  return gir_error(diags, GIR_IN_FILE(recording->trace->file),
                   "there is no step %" PRId64 "; they go from %" PRId64 " to %" PRId64, number,
                   spans[0].number, spans[recording->spans.count - 1].number);
}

void gir_recording_free(gir_recording *recording) {
  gir_trace_free(recording->trace);
  GIR_VEC_FREE(&recording->spans);
  *recording = (gir_recording){0};
}
