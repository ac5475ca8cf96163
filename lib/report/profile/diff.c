/* What changed from one recorded step to another. */
#include "report/profile/price.h"
#include "report/screen.h"
#include "report/table.h"

#include <math.h>

enum { TOP_CHANGES = 10 };

static void add_times(gir_text_table *table, int64_t before, int64_t after) {
  gir_text_table_cell(table,
                      gir_show_change(GIR_MICROSECONDS, gir_microseconds(after - before)).text);
  gir_text_table_cell(table, gir_show_nanoseconds(before).text);
  gir_text_table_cell(table, gir_show_nanoseconds(after).text);
}

static void print_answer(gir_buffer *out, const gir_step_tally *before, const gir_step_tally *after,
                         const gir_time_changes *changes) {
  int64_t growth = after->duration - before->duration;
  if (growth == 0) {
    gir_buffer_format(out, "A step took %s in both.\n", gir_show_nanoseconds(after->duration).text);
    return;
  }
  gir_time_change main = gir_main_change(changes, before, after, growth > 0 ? 1 : -1);
  gir_buffer_format(
      out, "A step went from %s to %s, which is %s %s.\nThe largest change is %s %s %s",
      gir_show_nanoseconds(before->duration).text, gir_show_nanoseconds(after->duration).text,
      gir_show_share((double)llabs(growth), (double)before->duration).text,
      growth > 0 ? "longer" : "shorter", gir_show_nanoseconds(llabs(main.after - main.before)).text,
      growth > 0 ? "more" : "less", main.part == GIR_SPENT_COMMUNICATION ? "in " : "");
  gir_print_spent(out, main.part, main.name);
  gir_buffer_string(out, ".\n");
}

static void print_totals(gir_buffer *out, const gir_step_tally *before,
                         const gir_step_tally *after) {
  gir_text_table table = {.alignment = "rrrl"};
  gir_buffer_string(out, "\nWhere the time went, as measured\n");
  GIR_TABLE_ROW(&table, "change", "before", "after", "");
  for (gir_spent part = 0; part < GIR_SPENT_KINDS; part++) {
    if (before->parts[part] == 0 && after->parts[part] == 0)
      continue;
    add_times(&table, before->parts[part], after->parts[part]);
    gir_text_table_cell(&table, gir_spent_label(part));
  }
  gir_text_table_finish(out, &table);
  table = (gir_text_table){.alignment = "rrrl"};
  gir_buffer_string(out, "\nPhases, busy and idle\n");
  for (gir_recorded_phase phase = 0; phase < GIR_RECORDED_PHASES; phase++) {
    add_times(&table, before->busy[phase] + before->idle[phase],
              after->busy[phase] + after->idle[phase]);
    gir_text_table_cell(&table, gir_recorded_phase_name(phase));
  }
  gir_text_table_finish(out, &table);
}

static void print_changes(gir_buffer *out, const gir_time_changes *changes) {
  gir_buffer scratch = {0};
  gir_text_table table = {.alignment = "rrrll"};
  for (size_t i = 0; i < changes->count && i < TOP_CHANGES; i++) {
    const gir_time_change *change = &changes->items[i];
    if (change->before == change->after)
      break;
    gir_buffer_string(out, i == 0 ? "\nOps and waits that changed most\n" : "");
    add_times(&table, change->before, change->after);
    gir_text_table_cell(&table, gir_time_row_label(change->part));
    gir_text_table_cell(&table, gir_time_row_name(&scratch, change->part, change->name));
  }
  gir_text_table_finish(out, &table);
  out->failed |= scratch.failed;
  gir_buffer_free(&scratch);
}

/* What would make the comparison unfair. */
static void note_differences(gir_assumed *list, const gir_trace_cost *before,
                             const gir_trace_cost *after) {
  const gir_recording *a = &before->recording, *b = &after->recording;
  if (strcmp(gir_recorder_name(&before->step), gir_recorder_name(&after->step)) != 0)
    gir_assume(list, "The first ran on %s, and the second on %s.", gir_recorder_name(&before->step),
               gir_recorder_name(&after->step));
  if (a->marks == GIR_MARKS_NONE || b->marks == GIR_MARKS_NONE)
    gir_assume(list, "A trace that marks no steps counts as one step.");
  if (!before->step.span.is_whole || !after->step.span.is_whole)
    gir_assume(list, "The %s recording lacks some of its step's kernels.",
               before->step.span.is_whole ? "second" : "first");
  if (a->trace->has_shapes != b->trace->has_shapes)
    gir_assume(list, "Only one was recorded with record_shapes, which slows the host.");
  const gir_priced_step *x = &before->priced, *y = &after->priced;
  double lost_before = x->step_us - x->unprofiled_us, lost_after = y->step_us - y->unprofiled_us;
  if (gir_profiler_matters(x->step_us, x->step_us - fabs(lost_after - lost_before)))
    gir_assume(list,
               "The profiler slows one step more than the other. Without it, they are predicted "
               "at about %s and %s.",
               gir_show_time(x->unprofiled_us).text, gir_show_time(y->unprofiled_us).text);
}

static void write_side(gir_json_writer *json, const char *key, const gir_trace_cost *cost) {
  gir_json_begin_object(json, key);
  gir_json_write_string(json, "file", cost->recording.trace->file);
  gir_json_write_integer(json, "step", cost->step.span.number);
  gir_write_step_parts(json, cost->tally.duration, cost->tally.parts);
  gir_write_priced_time(json, &cost->priced.total);
  gir_json_end_object(json);
}

static void write_diff(gir_buffer *out, const gir_trace_cost *before, const gir_trace_cost *after,
                       const gir_time_changes *changes, const gir_assumed *assumed) {
  gir_json_writer json = {out, .line_depth = 2};
  gir_json_begin_object(&json, NULL);
  write_side(&json, "before", before);
  write_side(&json, "after", after);
  gir_write_nanoseconds(&json, "change_us", after->tally.duration - before->tally.duration);
  gir_json_begin_array(&json, "changes");
  for (size_t i = 0; i < changes->count && changes->items[i].before != changes->items[i].after;
       i++) {
    const gir_time_change *change = &changes->items[i];
    gir_json_begin_object(&json, NULL);
    gir_json_write_string(&json, "part", gir_spent_key(change->part));
    gir_json_write_string(&json, "name", change->name);
    gir_write_nanoseconds(&json, "before_us", change->before);
    gir_write_nanoseconds(&json, "after_us", change->after);
    gir_json_end_object(&json);
  }
  gir_json_end_array(&json);
  gir_write_assumed(&json, assumed);
  gir_json_end_object(&json);
}

gir_status gir_trace_cost_print_diff(char **out, const gir_trace_cost *before,
                                     const gir_trace_cost *after, gir_report_style style,
                                     gir_diags *diags) {
  *out = NULL;
  if (before->priced.is_replayed || after->priced.is_replayed)
    return gir_usage_error(diags,
                           "--diff compares traces as recorded, and takes no --device or --launch");
  gir_buffer text = {0};
  gir_time_changes changes = {0};
  gir_assumed assumed = {0};
  note_differences(&assumed, before, after);
  if (assumed.failed || !gir_compare_steps(&changes, &before->tally, &after->tally)) {
    text.failed = true;
  } else if (style == GIR_REPORT_JSON) {
    write_diff(&text, before, after, &changes, &assumed);
  } else {
    print_answer(&text, &before->tally, &after->tally, &changes);
    print_totals(&text, &before->tally, &after->tally);
    print_changes(&text, &changes);
    gir_print_assumed(&text, &assumed, true);
    gir_wrap_lines(&text);
  }
  gir_assumed_free(&assumed);
  GIR_VEC_FREE(&changes);
  return gir_hand_over(out, &text, diags);
}
