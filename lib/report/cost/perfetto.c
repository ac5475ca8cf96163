/* A step as a timeline in Chrome's trace event format, which Perfetto opens. */
#include "report/cost/replay.h"
#include "report/cost/report.h"
#include "support/json_writer.h"

#include <gir/report.h>

#include <math.h>
#include <stdlib.h>

enum { MAX_MODULE_DEPTH = 16 };

typedef enum track {
  TRACK_PHASES = 1,
  TRACK_MODULES,
  TRACK_OPS,
  TRACK_LINKS,
  TRACK_SIDE_STREAMS,
  TRACK_END
} track;

typedef struct open_module {
  gir_text path; /* Its own part comes last. */
  double start_ns;
} open_module;

/* One stage's process. Times are whole nanoseconds, as in Perfetto, so that rounding cannot make
 * neighbours overlap. */
typedef struct timeline {
  gir_json_writer *json;
  const gir_cost *cost;
  size_t stage;
  gir_buffer scratch;
  double end_ns; /* Of the last op on the main stream so far. */
  double track_end_ns[TRACK_END];
  double phase_start_ns;
  gir_phase phase;
  bool has_phase, has_counted;
  open_module modules[MAX_MODULE_DEPTH];
  size_t depth;
  gir_wide counted[GIR_USE_COUNT];
} timeline;

static double nanoseconds(double time_us) { return round(time_us * 1000); }

/* Leaves the event's "args" open. */
static void begin_event(timeline *t, const char *kind, const char *name, track on, double start_ns,
                        double end_ns) {
  gir_json_writer *json = t->json;
  gir_json_begin_object(json, NULL);
  gir_json_write_string(json, "ph", kind);
  gir_json_write_string(json, "name", name);
  gir_json_write_string(json, "cat", gir_time_kind(t->cost));
  gir_json_write_integer(json, "pid", t->stage + 1);
  gir_json_write_integer(json, "tid", on);
  gir_json_write_real(json, "ts", start_ns / 1000);
  if (*kind == 'X')
    gir_json_write_real(json, "dur", (end_ns - start_ns) / 1000);
  gir_json_begin_object(json, "args");
}

static void end_event(timeline *t) {
  gir_json_end_object(t->json);
  gir_json_end_object(t->json);
}

static const char *terminated(timeline *t, gir_text text) {
  t->scratch.size = 0;
  gir_buffer_append(&t->scratch, text.data, text.size);
  return gir_buffer_c_string(&t->scratch);
}

static void name_tracks(timeline *t) {
  static const char *const names[TRACK_END] = {
      NULL, "phases", "modules", "ops", "communication", "communication between replicas"};
  const char *kind = gir_time_kind(t->cost);
  gir_buffer name = {0};
  gir_buffer_format(&name, "@%s, %s on %s", gir_cost_graph(t->cost)->name, kind,
                    t->cost->target.name);
  if (t->cost->step.schedule.stage_count > 1)
    gir_buffer_format(&name, ", stage %zu", t->stage);
  if (!t->cost->target.model)
    gir_buffer_string(&name, " op by op, and laid end to end");
  if (gir_cost_assumes_dims(t->cost))
    gir_buffer_string(&name, ", with unbound dims");
  if (gir_replay_caveat(t->cost))
    gir_buffer_format(&name, ". %s", gir_replay_caveat(t->cost));
  track end = gir_replicas_of(&t->cost->step.plan.strategy.mesh, false).devices > 1
                  ? TRACK_END
                  : TRACK_SIDE_STREAMS;
  for (track on = 0; on < end; on++) {
    begin_event(t, "M", on ? "thread_name" : "process_name", on, 0, 0);
    gir_json_write_string(t->json, "name", gir_buffer_c_string(&name));
    end_event(t);
    name.size = 0;
    if (on + 1 < TRACK_END)
      gir_buffer_format(&name, "%s (%s)", names[on + 1], kind);
  }
  t->json->out->failed |= name.failed;
  gir_buffer_free(&name);
}

/* The outer go first, since a viewer nests slices of one extent in the order of the file. */
static void close_modules(timeline *t, size_t depth) {
  for (size_t i = depth; i < t->depth; i++) {
    gir_text path = t->modules[i].path;
    size_t outer = i ? t->modules[i - 1].path.size + 1 : 0;
    const char *name = terminated(t, path);
    begin_event(t, "X", t->scratch.failed ? "" : name + outer, TRACK_MODULES,
                t->modules[i].start_ns, t->end_ns);
    gir_json_write_string(t->json, "scope", name);
    end_event(t);
  }
  t->depth = depth;
}

static void close_phase(timeline *t) {
  close_modules(t, 0);
  if (!t->has_phase)
    return;
  begin_event(t, "X", gir_phase_name(t->phase), TRACK_PHASES, t->phase_start_ns, t->end_ns);
  end_event(t);
}

static void enter(timeline *t, const gir_task *task, double start_ns) {
  if (!t->has_phase || task->phase != t->phase) {
    close_phase(t);
    t->has_phase = true;
    t->phase = task->phase;
    t->phase_start_ns = start_ns;
  }
  size_t depth = 0;
  for (const char *part = task->scope; *part && depth < MAX_MODULE_DEPTH; depth++) {
    part += strcspn(part, ".");
    gir_text path = {task->scope, (size_t)(part - task->scope)};
    part += *part == '.';
    if (depth < t->depth && gir_text_equal(t->modules[depth].path, path))
      continue;
    close_modules(t, depth);
    t->modules[t->depth++] = (open_module){path, start_ns};
  }
  close_modules(t, depth);
}

static void write_task(timeline *t, const gir_run_of_task *run) {
  const gir_task *task = run->task;
  bool is_timed = gir_task_is_timed(task), is_main = run->stream == GIR_MAIN_STREAM;
  track on = !is_main                        ? TRACK_SIDE_STREAMS
             : task->bound == GIR_BOUND_LINK ? TRACK_LINKS
                                             : TRACK_OPS;
  double earliest_ns = is_main && task->hidden_us == 0 ? t->end_ns : t->track_end_ns[on];
  double start_ns = fmax(nanoseconds(run->start_us), earliest_ns);
  double end_ns = fmax(nanoseconds(run->start_us + task->time_us), start_ns);
  if (is_timed)
    t->track_end_ns[on] = end_ns;
  if (is_timed && is_main) {
    enter(t, task, fmax(start_ns, t->end_ns));
    t->end_ns = fmax(end_ns, t->end_ns);
  }
  gir_json_writer *json = t->json;
  begin_event(t, is_timed ? "X" : "i", task->kind, on, start_ns, end_ns);
  gir_json_write_string(json, "name", gir_task_name(t->cost, task));
  gir_json_write_string(json, "type", gir_task_type(t->cost, task));
  gir_json_write_string(json, "scope", task->scope);
  gir_json_write_string(json, "phase", gir_phase_name(task->phase));
  gir_json_write_integer(json, "flops", task->flops);
  gir_json_write_integer(json, "bytes_moved", task->bytes_moved);
  gir_json_write_string(json, "bound", gir_bound_name(task->bound));
  gir_json_write_string(json, "time", gir_task_time_kind(t->cost, task));
  end_event(t);
}

static void count_memory(timeline *t, const gir_usage *memory, double time_ns) {
  if (t->has_counted && memcmp(t->counted, memory->by_use, sizeof t->counted) == 0)
    return;
  t->has_counted = true;
  memcpy(t->counted, memory->by_use, sizeof t->counted);
  begin_event(t, "C", "memory", 0, time_ns, 0);
  gir_json_write_integer(t->json, "bytes", memory->bytes);
  end_event(t);
  begin_event(t, "C", "bytes of", 0, time_ns, 0);
  for (gir_memory_use use = 0; use < GIR_USE_COUNT; use++)
    gir_json_write_integer(t->json, gir_memory_use_name(use), memory->by_use[use]);
  end_event(t);
}

typedef struct timelines {
  gir_document *document;
  timeline *by_stage;
} timelines;

static bool draw(void *state, const gir_run_of_task *run) {
  const timelines *all = state;
  timeline *t = &all->by_stage[run->stage];
  const gir_task *task = run->task;
  if (run->stream == GIR_MAIN_STREAM)
    count_memory(t, run->memory, fmax(nanoseconds(run->start_us), t->end_ns));
  if (task->launches || task->source == GIR_TIME_LEFT_OUT)
    write_task(t, run);
  return gir_document_advance(all->document);
}

void gir_report_perfetto(gir_document *document, const gir_cost *cost) {
  size_t count = cost->step.schedule.stage_count;
  gir_json_writer writer = {&document->text, .line_depth = 2}, *json = &writer;
  timelines all = {document, calloc(count, sizeof *all.by_stage)};
  document->text.failed |= !all.by_stage;
  if (!all.by_stage)
    return;
  gir_json_begin_object(json, NULL);
  gir_json_write_string(json, "displayTimeUnit", "ns");
  gir_json_begin_object(json, "otherData");
  gir_json_write_string(json, "device", cost->target.name);
  gir_json_write_string(json, "time", gir_time_kind(cost));
  gir_json_end_object(json);
  gir_json_begin_array(json, "traceEvents");
  for (size_t stage = 0; stage < count; stage++) {
    all.by_stage[stage] = (timeline){json, cost, stage};
    name_tracks(&all.by_stage[stage]);
  }
  gir_replay_step(&document->text, cost, draw, &all);
  for (timeline *t = all.by_stage; t < all.by_stage + count; t++) {
    close_phase(t);
    document->text.failed |= t->scratch.failed;
    gir_buffer_free(&t->scratch);
  }
  gir_json_end_array(json);
  gir_json_end_object(json);
  free(all.by_stage);
}
