/* A step's ops: one by one, by kind and by module. */
#include "report/cost/breakdown.h"
#include "report/page/cost_page.h"
#include "report/units.h"

#include <stdio.h>

typedef struct ranked_op {
  double time_us;
  size_t index;
} ranked_op;

static int costliest_first(const void *left, const void *right) {
  const ranked_op *a = left, *b = right;
  if (a->time_us != b->time_us)
    return a->time_us > b->time_us ? -1 : 1;
  return (a->index > b->index) - (a->index < b->index);
}

/* The last column, which else ends the list. */
static gir_page_field source_column(bool is_shown) {
  return is_shown ? (gir_page_field){"time_source", "Source", "text"} : (gir_page_field){0};
}

static void write_task(gir_json_writer *json, const gir_cost *cost, size_t index,
                       gir_counted_task counted) {
  const gir_task *task = counted.task;
  gir_json_begin_array(json, NULL);
  gir_json_write_integer(json, NULL, index);
  gir_page_text(json, NULL, gir_task_name(cost, task));
  gir_page_text(json, NULL, task->kind);
  if (gir_task_is_timed(task))
    gir_json_write_real(json, NULL, (double)counted.count * task->time_us);
  else
    gir_json_write_null(json, NULL);
  gir_json_write_string(json, NULL,
                        gir_task_is_timed(task) ? gir_bound_name(task->bound) : "left out");
  gir_json_write_integer(json, NULL, gir_wide_times(task->flops, counted.count));
  gir_json_write_integer(json, NULL, gir_wide_times(task->bytes_moved, counted.count));
  gir_page_text(json, NULL, gir_task_type(cost, task));
  gir_json_write_string(json, NULL, gir_phase_name(task->phase));
  gir_page_text(json, NULL, task->scope);
  if (gir_target_measures(&cost->target))
    gir_json_write_string(json, NULL, gir_task_time_kind(cost, task));
  gir_json_end_array(json);
}

static void write_ops(gir_json_writer *json, const gir_cost *cost) {
  const gir_page_field columns[] = {{"index", "#", "id"},
                                    {"name", "Name", "path"},
                                    {"op", "Op", "text"},
                                    {"time_us", gir_time_title(cost), "time"},
                                    {"bound", "Bound", "text"},
                                    {"flops", "Work", "flops"},
                                    {"bytes_moved", "Moved", "bytes"},
                                    {"type", "Result", "name"},
                                    {"phase", "Phase", "text"},
                                    {"scope", "Module", "path"},
                                    source_column(gir_target_measures(&cost->target)),
                                    {0}};
  GIR_VEC(ranked_op) ops = {0};
  gir_counted_tasks tasks = {0};
  json->out->failed |=
      !gir_count_tasks(&tasks, cost->step.schedule.programs[cost->step.plan.slowest_stage]);
  for (size_t i = 0; i < tasks.count; i++) {
    const gir_task *task = tasks.items[i].task;
    if (task->source != GIR_TIME_STAND_IN)
      json->out->failed |=
          !GIR_VEC_PUSH(&ops, (ranked_op){(double)tasks.items[i].count * task->time_us, i});
  }
  if (ops.count > 0)
    qsort(ops.items, ops.count, sizeof *ops.items, costliest_first);
  double wait_us = cost->step.totals.time_by_bound[GIR_BOUND_LAUNCH];
  char note[256];
  snprintf(note, sizeof note, "%s%s%s%s",
           gir_cost_is_distributed(cost)
               ? "One device of the slowest stage, over all its micro-batches. "
               : "",
           ops.count > GIR_PAGE_OPS ? "--csv writes them all. " : "",
           wait_us > 0 ? gir_show_time(wait_us).text : "",
           wait_us > 0 ? " more is spent waiting for the host to launch them." : "");
  gir_page_begin_table(
      json, NULL,
      &(gir_page_table){"ops", "Ops", columns, "time_us", ops.count, "costliest", note});
  for (size_t i = 0; i < ops.count && i < GIR_PAGE_OPS; i++)
    write_task(json, cost, ops.items[i].index, tasks.items[ops.items[i].index]);
  gir_page_end_table(json);
  GIR_VEC_FREE(&ops);
  GIR_VEC_FREE(&tasks);
}

static void write_sums(gir_json_writer *json, const gir_cost *cost, const gir_breakdown_row *row) {
  const gir_op_sums *sums = &row->sides[0];
  gir_json_begin_array(json, NULL);
  gir_page_text(json, NULL, *row->name ? row->name : "(none)");
  gir_json_write_real(json, NULL, sums->time_us);
  const gir_int128 counts[] = {sums->ops, sums->flops, sums->bytes_moved, sums->params,
                               sums->saved_bytes};
  for (size_t i = 0; i < GIR_COUNT_OF(counts); i++)
    gir_json_write_integer(json, NULL, counts[i]);
  if (gir_mixes_sources(cost))
    gir_json_write_string(json, NULL,
                          sums->time_us > 0 ? gir_source_of(sums->time_us, sums->measured_us) : "");
  gir_json_end_array(json);
}

static void write_breakdown(gir_json_writer *json, const gir_cost *cost, bool by_module) {
  const gir_page_field columns[] = {{"name", by_module ? "Module" : "Op", "path"},
                                    {"time_us", gir_time_title(cost), "time"},
                                    {"ops", "Ops", "count"},
                                    {"flops", "Work", "flops"},
                                    {"bytes_moved", "Moved", "bytes"},
                                    {"params", "Parameters", "count"},
                                    {"saved_bytes", "Saved", "bytes"},
                                    source_column(gir_mixes_sources(cost)),
                                    {0}};
  gir_breakdown breakdown = {by_module, (size_t)cost->scenario.options.depth};
  json->out->failed |= !gir_breakdown_add(&breakdown, cost, 0);
  gir_breakdown_sort(&breakdown);
  size_t count = breakdown.rows.count;
  if (by_module ? breakdown.has_scopes : count > 0) {
    gir_page_begin_table(json, NULL,
                         &(gir_page_table){by_module ? "modules" : "kinds",
                                           by_module ? "By module" : "By kind of op", columns,
                                           "time_us", count, "costliest"});
    for (size_t i = 0; i < count && i < GIR_PAGE_ROWS; i++)
      write_sums(json, cost, &breakdown.rows.items[i]);
    gir_page_end_table(json);
  }
  gir_breakdown_free(&breakdown);
}

void gir_page_cost_tables(gir_json_writer *json, const gir_cost *cost) {
  gir_json_begin_array(json, "tables");
  write_ops(json, cost);
  write_breakdown(json, cost, false);
  write_breakdown(json, cost, true);
  gir_json_end_array(json);
}
