/* docs/reference/profiles.md lists the keys. */
#include "report/profile/price.h"

#include <stdio.h>

void gir_write_step_parts(gir_json_writer *json, int64_t duration, const int64_t *parts) {
  gir_write_nanoseconds(json, "step_us", duration);
  for (gir_spent part = 0; part < GIR_SPENT_KINDS; part++) {
    if (part == GIR_SPENT_LOADER) {
      gir_write_nanoseconds(json, "idle_us", gir_idle_time(parts));
      gir_json_begin_object(json, "idle");
    }
    char key[32];
    snprintf(key, sizeof key, "%s_us", gir_spent_key(part));
    gir_write_nanoseconds(json, key, parts[part]);
  }
  gir_json_end_object(json);
}

static void write_rows(gir_json_writer *json, const char *key, const gir_time_rows *rows) {
  gir_json_begin_array(json, key);
  for (size_t i = 0; i < rows->list.count; i++) {
    const gir_time_row *row = &rows->list.items[i];
    bool is_wait = row->part >= GIR_SPENT_LOADER;
    gir_json_begin_object(json, NULL);
    if (is_wait)
      gir_json_write_string(json, "cause", gir_spent_key(row->part));
    gir_json_write_string(json, is_wait ? "place" : "name", row->name);
    gir_json_write_integer(json, "count", row->count);
    gir_write_nanoseconds(json, is_wait ? "idle_us" : "measured_us", row->time);
    gir_json_end_object(json);
  }
  gir_json_end_array(json);
}

static void write_phases(gir_json_writer *json, const gir_step_tally *tally) {
  gir_json_begin_array(json, "phases");
  for (gir_recorded_phase phase = 0; phase < GIR_RECORDED_PHASES; phase++) {
    gir_json_begin_object(json, NULL);
    gir_json_write_string(json, "name", gir_recorded_phase_name(phase));
    gir_write_nanoseconds(json, "measured_us", tally->busy[phase]);
    gir_write_nanoseconds(json, "idle_us", tally->idle[phase]);
    gir_json_end_object(json);
  }
  gir_json_end_array(json);
}

static void write_steps(gir_json_writer *json, const gir_recording *recording) {
  static const char *const marks[] = {"profiler", "optimizer", "none"};
  gir_json_write_string(json, "marks", marks[recording->marks]);
  gir_json_begin_array(json, "steps");
  for (size_t i = 0; i < recording->spans.count; i++) {
    gir_step_span span = recording->spans.items[i];
    gir_json_begin_object(json, NULL);
    gir_json_write_integer(json, "step", span.number);
    gir_write_nanoseconds(json, "step_us", gir_span_duration(span));
    gir_json_write_bool(json, "whole", span.is_whole);
    gir_json_end_object(json);
  }
  gir_json_end_array(json);
}

static void write_overrun(gir_json_writer *json, const gir_trace_cost *cost) {
  const gir_recorded_work *work = cost->overrun.work;
  if (!work) {
    gir_json_write_null(json, "overrun");
    return;
  }
  gir_json_begin_object(json, "overrun");
  gir_json_write_string(json, "name", cost->step.ops.items[work->op].name);
  gir_json_write_real(json, "recorded_us", cost->overrun.recorded_us);
  gir_write_nanoseconds(json, "measured_us", work->ran.duration);
  gir_json_end_object(json);
}

static void write_trace(gir_json_writer *json, const gir_trace_cost *cost) {
  const gir_step_tally *tally = &cost->tally;
  gir_json_begin_object(json, "trace");
  gir_json_write_string(json, "file", cost->recording.trace->file);
  if (cost->step.is_host_only)
    gir_json_write_null(json, "gpu");
  else
    gir_json_write_string(json, "gpu", cost->step.gpu.name);
  gir_json_write_integer(json, "step", cost->step.span.number);
  gir_write_step_parts(json, tally->duration, tally->parts);
  gir_report_prices_json(json, &cost->priced);
  write_rows(json, "waits", &tally->waits);
  write_phases(json, tally);
  write_rows(json, "modules", cost->options->values.depth ? &tally->outline : &tally->modules);
  write_rows(json, "kernels", &tally->kernels);
  write_steps(json, &cost->recording);
  write_overrun(json, cost);
  gir_json_end_object(json);
}

static void begin_rank(gir_json_writer *json, const char *key, const gir_timed_rank *rank) {
  gir_json_begin_object(json, key);
  if (rank->rank >= 0)
    gir_json_write_integer(json, "rank", rank->rank);
  else
    gir_json_write_null(json, "rank");
  gir_json_write_string(json, "file", rank->path);
}

static void write_ranks(gir_json_writer *json, const gir_trace_cost *cost) {
  const gir_timed_ranks *ranks = &cost->ranks;
  if (ranks->sign == GIR_NO_STRAGGLER) {
    gir_json_write_null(json, "straggler");
  } else {
    begin_rank(json, "straggler", &ranks->list.items[ranks->chosen]);
    gir_write_nanoseconds(json, "delay_us", ranks->delay);
    gir_json_write_string(json, "cause", gir_spent_key(cost->over_usual_rank.main.part));
    gir_json_write_string(json, "name", cost->over_usual_rank.main.name);
    gir_json_end_object(json);
  }
  gir_json_begin_array(json, "ranks");
  for (size_t i = 0; i < ranks->list.count; i++) {
    const gir_timed_rank *rank = &ranks->list.items[i];
    begin_rank(json, NULL, rank);
    gir_write_step_parts(json, rank->duration, rank->parts);
    gir_write_nanoseconds(json, "waited_us", rank->waited);
    gir_json_end_object(json);
  }
  gir_json_end_array(json);
}

void gir_report_step_json(gir_buffer *out, const gir_trace_cost *cost) {
  gir_json_writer json = {out, .line_depth = 3};
  gir_json_begin_object(&json, NULL);
  gir_json_write_string(&json, "device",
                        cost->priced.is_replayed ? cost->priced.replays.items->device
                                                 : gir_recorder_name(&cost->step));
  gir_json_write_string(&json, "source", "trace");
  if (cost->ranks.list.count > 0)
    write_ranks(&json, cost);
  gir_json_begin_object(&json, "total");
  gir_json_write_real(&json, "time_us", gir_trace_cost_time_us(cost));
  gir_json_write_real(&json, "unprofiled_us", cost->priced.replays.items->unprofiled_us);
  gir_json_write_integer(&json, "kernels", cost->tally.kernel_count);
  gir_json_end_object(&json);
  gir_report_replays_json(&json, &cost->priced);
  write_trace(&json, cost);
  gir_write_assumed(&json, &cost->assumed);
  gir_json_end_object(&json);
}
