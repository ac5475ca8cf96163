/* The page on a recorded step. step_timeline.c writes its timeline. */
#include "report/page/step_page.h"

#include "report/document.h"
#include "report/profile/price.h"

#include <math.h>

static void write_headline(gir_json_writer *json, const gir_trace_cost *cost) {
  gir_buffer text = {0};
  gir_report_step_headline(&text, cost);
  gir_json_write_string(json, "headline", gir_buffer_c_string(&text));
  json->out->failed |= text.failed;
  gir_buffer_free(&text);
  gir_json_write_string(json, "verdict", "none");
  gir_json_begin_array(json, "notes");
  for (size_t i = 0; i < cost->assumed.sentences.count; i++)
    gir_page_text(json, NULL, cost->assumed.sentences.items[i].text);
  gir_json_end_array(json);
}

static void write_time(gir_json_writer *json, const gir_step_tally *tally, const char *key,
                       const char *label, int64_t time) {
  gir_page_figure(json, (gir_page_field){key, label, "time"}, gir_microseconds(time),
                  gir_show_share((double)time, (double)tally->duration).text);
}

static void write_figures(gir_json_writer *json, const gir_trace_cost *cost) {
  const gir_step_tally *tally = &cost->tally;
  gir_json_begin_array(json, "figures");
  gir_page_figure(json, (gir_page_field){"step_us", "Measured step", "time"},
                  gir_microseconds(tally->duration), gir_recorder_name(&cost->step));
  write_time(json, tally, "compute_us", "Computing", tally->parts[GIR_SPENT_COMPUTE]);
  write_time(json, tally, "exposed_comm_us", "Exposed communication",
             tally->parts[GIR_SPENT_COMMUNICATION]);
  write_time(json, tally, "copy_us", "Copying", tally->parts[GIR_SPENT_COPIES]);
  write_time(json, tally, "idle_us", "Idle", gir_idle_time(tally->parts));
  gir_json_end_array(json);
}

static void write_parts(gir_json_writer *json, const gir_step_tally *tally) {
  gir_json_begin_array(json, "parts");
  for (gir_spent part = 0; part < GIR_SPENT_KINDS; part++) {
    gir_json_begin_object(json, NULL);
    gir_json_write_string(json, "key", gir_spent_key(part));
    gir_json_write_string(json, "label", gir_spent_label(part));
    gir_write_nanoseconds(json, "time_us", tally->parts[part]);
    gir_json_end_object(json);
  }
  gir_json_end_array(json);
}

/* `name` describes the column of names, and gives the table its id. */
static void write_rows(gir_json_writer *json, const char *title, gir_page_field name,
                       const gir_time_rows *rows, bool shows_part) {
  const gir_page_field columns[] = {name,
                                    {"part", "What", "text"},
                                    {"time_us", "Measured time", "time"},
                                    {"count", "Count", "count"},
                                    {0}};
  gir_buffer scratch = {0};
  gir_page_begin_table(
      json, NULL,
      &(gir_page_table){name.key, title, columns, "time_us", rows->list.count, "longest"});
  for (size_t i = 0; i < rows->list.count && i < GIR_PAGE_ROWS; i++) {
    const gir_time_row *row = &rows->list.items[i];
    gir_json_begin_array(json, NULL);
    gir_page_text(json, NULL,
                  shows_part ? gir_time_row_name(&scratch, row->part, row->name) : row->name);
    gir_json_write_string(json, NULL, shows_part ? gir_time_row_label(row->part) : "");
    gir_write_nanoseconds(json, NULL, row->time);
    gir_json_write_integer(json, NULL, row->count);
    gir_json_end_array(json);
  }
  gir_page_end_table(json);
  json->out->failed |= scratch.failed;
  gir_buffer_free(&scratch);
}

static void write_prices(gir_json_writer *json, const gir_priced_step *priced) {
  static const gir_page_field columns[] = {{"op", "Op", "name"},
                                           {"gain_us", "Saving", "time"},
                                           {"time_us", "Measured time", "time"},
                                           {"predicted_us", "Predicted time", "time"},
                                           {"cause", "Likely cause", "text"},
                                           {"shapes", "Mostly in", "text"},
                                           {0}};
  gir_buffer scratch = {0};
  gir_page_begin_table(json, NULL,
                       &(gir_page_table){"prices", "Possible savings", columns, "gain_us",
                                         priced->ops.count, "first"});
  for (size_t i = 0; i < priced->ops.count && i < GIR_PAGE_ROWS; i++) {
    const gir_priced_op *op = &priced->ops.items[i];
    gir_json_begin_array(json, NULL);
    gir_page_text(json, NULL, gir_time_row_name(&scratch, GIR_SPENT_COMPUTE, op->name));
    gir_json_write_real(json, NULL, op->price.gain_us);
    gir_json_write_real(json, NULL, op->price.measured_us);
    gir_json_write_real(json, NULL, op->price.predicted_us > 0 ? op->price.predicted_us : NAN);
    gir_json_write_string(json, NULL, gir_causes[op->cause].name);
    gir_json_write_string(json, NULL, op->shapes);
    gir_json_end_array(json);
  }
  gir_page_end_table(json);
  json->out->failed |= scratch.failed;
  gir_buffer_free(&scratch);
}

static void write_phases(gir_json_writer *json, const gir_step_tally *tally) {
  static const gir_page_field columns[] = {
      {"name", "Phase", "text"}, {"time_us", "Busy", "time"}, {"idle_us", "Idle", "time"}, {0}};
  gir_page_begin_table(
      json, NULL,
      &(gir_page_table){"phases", "Phases", columns, "time_us", GIR_RECORDED_PHASES, ""});
  for (gir_recorded_phase phase = 0; phase < GIR_RECORDED_PHASES; phase++) {
    gir_json_begin_array(json, NULL);
    gir_json_write_string(json, NULL, gir_recorded_phase_name(phase));
    gir_write_nanoseconds(json, NULL, tally->busy[phase]);
    gir_write_nanoseconds(json, NULL, tally->idle[phase]);
    gir_json_end_array(json);
  }
  gir_page_end_table(json);
}

static void write_steps(gir_json_writer *json, const gir_recording *recording) {
  static const gir_page_field columns[] = {
      {"step", "Step", "id"}, {"time_us", "Measured time", "time"}, {"note", "Note", "text"}, {0}};
  gir_page_begin_table(
      json, NULL,
      &(gir_page_table){"steps", "Steps", columns, "time_us", recording->spans.count, "first"});
  for (size_t i = 0; i < recording->spans.count && i < GIR_PAGE_ROWS; i++) {
    gir_step_span span = recording->spans.items[i];
    gir_json_begin_array(json, NULL);
    gir_json_write_integer(json, NULL, span.number);
    gir_write_nanoseconds(json, NULL, gir_span_duration(span));
    gir_json_write_string(json, NULL,
                          !span.is_whole            ? "not whole"
                          : i == recording->typical ? "typical"
                                                    : "");
    gir_json_end_array(json);
  }
  gir_page_end_table(json);
}

static void write_ranks(gir_json_writer *json, const gir_timed_ranks *ranks) {
  static const gir_page_field columns[] = {{"rank", "Rank", "id"},
                                           {"step_us", "Step", "time"},
                                           {"compute_us", "Computing", "time"},
                                           {"exposed_comm_us", "Exposed communication", "time"},
                                           {"idle_us", "Idle", "time"},
                                           {"waited_us", "Waits for others", "time"},
                                           {"file", "File", "path"},
                                           {0}};
  gir_page_begin_table(
      json, "ranks",
      &(gir_page_table){"ranks", "Ranks", columns, "compute_us", ranks->list.count, ""});
  for (size_t i = 0; i < ranks->list.count; i++) {
    const gir_timed_rank *rank = &ranks->list.items[i];
    gir_json_begin_array(json, NULL);
    gir_json_write_real(json, NULL, rank->rank >= 0 ? (double)rank->rank : NAN);
    const int64_t times[] = {rank->duration, rank->parts[GIR_SPENT_COMPUTE],
                             rank->parts[GIR_SPENT_COMMUNICATION], gir_idle_time(rank->parts),
                             rank->waited};
    for (size_t j = 0; j < GIR_COUNT_OF(times); j++)
      gir_write_nanoseconds(json, NULL, times[j]);
    gir_page_text(json, NULL, gir_path_file_name(rank->path));
    gir_json_end_array(json);
  }
  gir_page_end_table(json);
}

void gir_report_step_page(gir_buffer *out, const gir_trace_cost *cost) {
  const gir_step_tally *tally = &cost->tally;
  gir_buffer data = {0}, text = {0};
  gir_json_writer json =
      gir_page_begin(&data, "gcost", gir_path_file_name(cost->recording.trace->file));
  gir_json_write_string(&json, "time_kind", "measured");
  write_headline(&json, cost);
  write_figures(&json, cost);
  gir_json_begin_object(&json, "step");
  write_parts(&json, tally);
  gir_page_step_timeline(&json, &cost->step);
  if (cost->ranks.list.count > 1)
    write_ranks(&json, &cost->ranks);
  gir_json_end_object(&json);
  gir_json_begin_array(&json, "tables");
  if (gir_is_priced(&cost->priced))
    write_prices(&json, &cost->priced);
  write_rows(&json, "Ops", (gir_page_field){"op", "Op", "name"}, &tally->ops, true);
  write_rows(&json, "Waits", (gir_page_field){"place", "Where the host was", "name"}, &tally->waits,
             true);
  if (gir_tally_has_modules(tally))
    write_rows(&json, "Modules", (gir_page_field){"module", "Module", "path"}, &tally->modules,
               false);
  write_phases(&json, tally);
  if (!cost->step.is_host_only)
    write_rows(&json, "Kernels", (gir_page_field){"kernels", "Kernel", "name"}, &tally->kernels,
               true);
  write_steps(&json, &cost->recording);
  gir_json_end_array(&json);
  gir_report_step_text(&text, cost, true);
  gir_page_finish(out, &json, &text);
}
