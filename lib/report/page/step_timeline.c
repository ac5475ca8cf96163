/* The lanes of a recorded step: the host's threads, the GPU's streams, and its waits. */
#include "report/page/step_page.h"
#include "support/pair_map.h"

/* A step with more bars has its short neighbours merged, so that the page stays small. */
enum { MAX_BARS = 40000, MERGED_BARS = 2000, MAX_LANES_OF_A_KIND = 8 };

typedef enum lane_kind { HOST_LANE, STREAM_LANE, WAIT_LANE, LANE_KINDS } lane_kind;

typedef struct bar {
  int64_t start, end;
  gir_spent part; /* GIR_SPENT_KINDS for a call of the host's. */
  const char *name, *detail, *module;
  size_t count;
} bar;

typedef struct lane {
  lane_kind kind;
  uint32_t id;
  GIR_VEC(bar) bars;
} lane;

typedef struct chart {
  const gir_recorded_step *step;
  int64_t resolution; /* What is shorter is merged. */
  lane lanes[LANE_KINDS][MAX_LANES_OF_A_KIND];
  size_t lane_counts[LANE_KINDS];
  gir_pair_map names; /* By pointer: an index in the page's list, plus one. */
  bool lacks_lanes, is_short_of_memory;
} chart;

static bool absorb(bar *last, const bar *next, int64_t resolution) {
  int64_t end = gir_max_i64(next->end, last->end);
  if (end - last->start >= resolution)
    return false;
  last->end = end;
  last->count++;
  return true;
}

static void add_bar(chart *c, lane_kind kind, uint32_t id, bar new) {
  new.start = gir_max_i64(new.start, c->step->span.start);
  new.end = gir_min_i64(new.end, c->step->span.end);
  if (new.end < new.start)
    return;
  size_t at = 0;
  while (at < c->lane_counts[kind] && c->lanes[kind][at].id != id)
    at++;
  if (at == MAX_LANES_OF_A_KIND) {
    c->lacks_lanes = true;
    return;
  }
  lane *l = &c->lanes[kind][at];
  if (at == c->lane_counts[kind]) {
    l->kind = kind;
    l->id = id;
    c->lane_counts[kind]++;
  }
  new.count = 1;
  if (l->bars.count == 0 || !absorb(&l->bars.items[l->bars.count - 1], &new, c->resolution))
    c->is_short_of_memory |= !GIR_VEC_PUSH(&l->bars, new);
}

static bool has_bar(const gir_trace *trace, const gir_event *event) {
  return (event->kind == GIR_EVENT_OP && event->is_operator) || event->kind == GIR_EVENT_RUNTIME ||
         gir_is_loader_call(trace, event);
}

/* The outermost operators, runtime calls and loaders of the time in which the GPU ran the step. */
static void add_host_calls(chart *c) {
  const gir_trace *trace = c->step->trace;
  uint32_t end = gir_first_event_from(trace, c->step->span.end);
  GIR_VEC(int64_t) busy_until = {0}; /* By thread, from the start of the step's host range. */
  int64_t origin = c->step->first_event < end ? trace->events.items[c->step->first_event].time : 0;
  for (uint32_t i = c->step->first_event; i < end; i++) {
    const gir_event *event = &trace->events.items[i];
    if (!GIR_VEC_EXTEND(&busy_until, (size_t)event->thread + 1)) {
      c->is_short_of_memory = true;
      break;
    }
    if (event->time - origin < busy_until.items[event->thread] || !has_bar(trace, event))
      continue;
    busy_until.items[event->thread] = gir_event_end(event) - origin;
    add_bar(c, HOST_LANE, event->thread,
            (bar){event->time, gir_event_end(event), GIR_SPENT_KINDS,
                  gir_trace_name(trace, event->name), "", ""});
  }
  GIR_VEC_FREE(&busy_until);
}

static void add_bars(chart *c) {
  const gir_recorded_step *step = c->step;
  if (!step->is_host_only)
    add_host_calls(c);
  for (size_t i = 0; i < step->work.count; i++) {
    const gir_activity *ran = &step->work.items[i].ran;
    const gir_recorded_op *op = &step->ops.items[step->work.items[i].op];
    const char *kernel = gir_trace_name(step->trace, ran->name);
    add_bar(c, STREAM_LANE, ran->stream,
            (bar){ran->time, gir_activity_end(ran), gir_part_of_activity(ran), op->name,
                  kernel == op->name ? "" : kernel, op->module});
  }
  for (size_t i = 0; i < step->waits.count; i++) {
    const gir_recorded_wait *wait = &step->waits.items[i];
    add_bar(c, WAIT_LANE, 0,
            (bar){wait->time, wait->time + wait->duration, wait->cause,
                  gir_spent_label(wait->cause), wait->place, ""});
  }
}

static void write_name(gir_json_writer *json, chart *c, const char *name) {
  uint32_t *index = gir_pair_map_at(&c->names, (uintptr_t)name, 0);
  c->is_short_of_memory |= !index;
  if (index && !*index)
    *index = (uint32_t)c->names.entries.count;
  gir_json_write_integer(json, NULL, index ? *index - 1 : 0);
}

static void write_lane(gir_json_writer *json, chart *c, const lane *l, size_t place) {
  gir_json_begin_object(json, NULL);
  if (l->kind == WAIT_LANE)
    gir_json_write_string(json, "name", "Idle");
  else if (l->kind == STREAM_LANE && !c->step->is_host_only)
    gir_page_format(json, "name", "Stream %" PRIu32, l->id);
  else
    gir_page_format(json, "name", "Thread %zu", place + 1);
  gir_json_begin_array(json, "bars");
  for (const bar *b = l->bars.items; b < l->bars.items + l->bars.count; b++) {
    gir_json_begin_array(json, NULL);
    gir_write_nanoseconds(json, NULL, b->start - c->step->span.start);
    gir_write_nanoseconds(json, NULL, b->end - b->start);
    gir_json_write_integer(json, NULL, b->part);
    gir_json_write_integer(json, NULL, b->count);
    write_name(json, c, b->name);
    write_name(json, c, b->detail);
    write_name(json, c, b->module);
    gir_json_end_array(json);
  }
  gir_json_end_array(json);
  gir_json_end_object(json);
}

static void write_names(gir_json_writer *json, chart *c) {
  gir_buffer scratch = {0};
  gir_json_begin_array(json, "names");
  for (size_t i = 0; i < c->names.entries.count; i++) {
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): the map's keys are pointers. */
    const char *name = (const char *)(uintptr_t)c->names.entries.items[i].first;
    gir_page_text(json, NULL, gir_time_row_name(&scratch, GIR_SPENT_COMPUTE, name));
  }
  gir_json_end_array(json);
  c->is_short_of_memory |= scratch.failed;
  gir_buffer_free(&scratch);
}

void gir_page_step_timeline(gir_json_writer *json, const gir_recorded_step *step) {
  size_t most_bars =
      step->work.count + step->waits.count + (step->end_event - step->first_event) / 4;
  chart c = {step, most_bars > MAX_BARS ? gir_span_duration(step->span) / MERGED_BARS : 0};
  add_bars(&c);
  gir_write_nanoseconds(json, "end_us", gir_span_duration(step->span));
  gir_json_write_bool(json, "is_merged", c.resolution > 0);
  gir_json_write_bool(json, "lacks_lanes", c.lacks_lanes);
  gir_json_begin_array(json, "lanes");
  for (lane_kind kind = 0; kind < LANE_KINDS; kind++) {
    for (size_t i = 0; i < c.lane_counts[kind]; i++) {
      write_lane(json, &c, &c.lanes[kind][i], i);
      GIR_VEC_FREE(&c.lanes[kind][i].bars);
    }
  }
  gir_json_end_array(json);
  write_names(json, &c);
  gir_pair_map_free(&c.names);
  json->out->failed |= c.is_short_of_memory;
}
