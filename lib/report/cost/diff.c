/* What changed from one cost to another: the totals, and then by kind of op and by module. */
#include "report/assumptions.h"
#include "report/cost/breakdown.h"
#include "report/cost/replay.h"
#include "report/cost/report.h"
#include "report/screen.h"
#include "report/table.h"
#include "report/units.h"
#include "support/json_writer.h"

#include <gir/report.h>

#include <math.h>

enum { ROWS_ON_SCREEN = 5, SHOWN_ROWS = 12 };

typedef struct figure {
  const char *key;
  const char *label; /* NULL if only JSON has it. */
  gir_quantity quantity;
  gir_int128 count;
  double time_us;
} figure;

enum { TOTAL_FIGURES = 11, ROW_FIGURES = 7 };

typedef struct figures {
  figure items[TOTAL_FIGURES];
  size_t count;
} figures;

typedef struct comparison {
  const gir_cost *costs[2];
  gir_breakdown kinds, modules;
} comparison;

static figures totals_of(const gir_cost *cost) {
  static const gir_figure compared[TOTAL_FIGURES] = {
      GIR_FIGURE_TIME_US,     GIR_FIGURE_COMM_US,   GIR_FIGURE_PEAK_BYTES,
      GIR_FIGURE_SAVED_BYTES, GIR_FIGURE_FLOPS,     GIR_FIGURE_MATMUL_FLOPS,
      GIR_FIGURE_BYTES_MOVED, GIR_FIGURE_PARAMS,    GIR_FIGURE_PARAM_BYTES,
      GIR_FIGURE_KERNELS,     GIR_FIGURE_OPAQUE_OPS};
  figures list = {.count = TOTAL_FIGURES};
  for (size_t i = 0; i < TOTAL_FIGURES; i++) {
    figure *f = &list.items[i];
    *f = (figure){gir_figures[compared[i]].key, gir_figure_label(cost, compared[i]),
                  gir_quantity_of(compared[i])};
    if (f->quantity == GIR_MICROSECONDS)
      f->time_us = gir_figure_value(&cost->step.totals, compared[i]);
    else
      f->count = gir_figure_count(&cost->step.totals, compared[i]);
  }
  return list;
}

static figures figures_of(const gir_op_sums *sums) {
  return (figures){{{"time_us", "time", GIR_MICROSECONDS, .time_us = sums->time_us},
                    {"ops", "ops", GIR_ITEMS, sums->ops},
                    {"kernels", NULL, GIR_ITEMS, sums->kernels},
                    {"flops", "work", GIR_FLOPS, sums->flops},
                    {"bytes_moved", "moved", GIR_BYTES, sums->bytes_moved},
                    {"params", "parameters", GIR_ITEMS, sums->params},
                    {"saved_bytes", "saved", GIR_BYTES, sums->saved_bytes}},
                   ROW_FIGURES};
}

static double value_of(figure f) {
  return f.quantity == GIR_MICROSECONDS ? f.time_us : (double)f.count;
}

/* The same times, added up in another order, are no change. */
static figures subtract(figures after, const figures *before) {
  for (size_t i = 0; i < after.count; i++) {
    figure *f = &after.items[i];
    double change_us = f->time_us - before->items[i].time_us;
    f->count -= before->items[i].count;
    f->time_us = fabs(change_us) > 1e-9 * f->time_us ? change_us : 0;
  }
  return after;
}

static figures change_in(const gir_breakdown_row *row) {
  figures before = figures_of(&row->sides[0]);
  return subtract(figures_of(&row->sides[1]), &before);
}

static bool is_any(const figures *change) {
  for (size_t i = 0; i < change->count; i++)
    if (value_of(change->items[i]) != 0)
      return true;
  return false;
}

static void write_figures(gir_json_writer *json, const char *key, figures list) {
  gir_json_begin_object(json, key);
  for (const figure *f = list.items; f < list.items + list.count; f++) {
    if (f->quantity == GIR_MICROSECONDS)
      gir_json_write_real(json, f->key, f->time_us);
    else
      gir_json_write_integer(json, f->key, f->count);
  }
  gir_json_end_object(json);
}

static void write_side(gir_json_writer *json, const char *key, const gir_cost *cost) {
  gir_json_begin_object(json, key);
  gir_json_write_string(json, "graph", gir_cost_graph(cost)->name);
  gir_json_write_cost_summary(json, cost);
  gir_json_end_object(json);
}

static void write_changes(gir_json_writer *json, const char *key, const gir_breakdown *breakdown) {
  gir_json_begin_array(json, key);
  for (size_t i = 0; i < breakdown->rows.count; i++) {
    const gir_breakdown_row *row = &breakdown->rows.items[i];
    figures change = change_in(row);
    if (!is_any(&change))
      continue;
    gir_json_begin_object(json, NULL);
    gir_json_write_string(json, "name", row->name);
    write_figures(json, "before", figures_of(&row->sides[0]));
    write_figures(json, "after", figures_of(&row->sides[1]));
    write_figures(json, "change", change);
    gir_json_end_object(json);
  }
  gir_json_end_array(json);
}

static void write_json(gir_buffer *out, const comparison *c) {
  gir_json_writer json = {out, .line_depth = 2};
  figures before = totals_of(c->costs[0]);
  gir_json_begin_object(&json, NULL);
  write_side(&json, "before", c->costs[0]);
  write_side(&json, "after", c->costs[1]);
  write_figures(&json, "change", subtract(totals_of(c->costs[1]), &before));
  write_changes(&json, "by_op", &c->kinds);
  write_changes(&json, "by_module", &c->modules);
  gir_json_end_object(&json);
}

static void print_side(gir_buffer *out, const char *label, const gir_cost *cost) {
  gir_buffer headline = {0};
  gir_report_headline(&headline, cost);
  for (const char *line = gir_buffer_c_string(&headline); *line; label = "") {
    size_t size = strcspn(line, "\n");
    gir_buffer_format(out, "%-8s%.*s\n", label, (int)size, line);
    line += size + (line[size] == '\n');
  }
  out->failed |= headline.failed;
  gir_buffer_free(&headline);
}

static void print_totals(gir_buffer *out, const comparison *c) {
  figures before = totals_of(c->costs[0]), after = totals_of(c->costs[1]);
  figures change = subtract(after, &before);
  gir_text_table table = {.alignment = "lrrrr"};
  GIR_TABLE_ROW(&table, "", "before", "after", "change", "");
  for (size_t i = 0; i < change.count; i++) {
    figure f = change.items[i];
    double old = value_of(before.items[i]);
    if (!f.label || (old == 0 && value_of(f) == 0))
      continue;
    gir_text_table_cell(&table, f.label);
    gir_text_table_cell(&table, gir_show(f.quantity, old).text);
    gir_text_table_cell(&table, gir_show(f.quantity, value_of(after.items[i])).text);
    gir_text_table_cell(&table, gir_show_change(f.quantity, value_of(f)).text);
    double percent = old != 0 ? 100 * value_of(f) / old : 0;
    if (fabs(percent) >= 0.05)
      gir_text_table_format(&table, "%+.1f%%", percent);
    else
      gir_text_table_cell(&table, "");
  }
  gir_buffer_char(out, '\n');
  gir_text_table_finish(out, &table);
}

/* Gives how many rows changed. A column shows if one of the first rows has a change in it. */
static size_t choose_columns(bool *is_shown, const gir_breakdown *breakdown) {
  size_t count = 0;
  for (size_t i = 0; i < breakdown->rows.count; i++) {
    figures change = change_in(&breakdown->rows.items[i]);
    for (size_t j = 0; count < SHOWN_ROWS && j < ROW_FIGURES; j++)
      is_shown[j] |= change.items[j].label && value_of(change.items[j]) != 0;
    count += is_any(&change);
  }
  return count;
}

static void print_changes(gir_buffer *out, const gir_breakdown *breakdown, const char *time_kind,
                          bool details) {
  size_t most = details ? SHOWN_ROWS : ROWS_ON_SCREEN;
  bool is_shown[ROW_FIGURES] = {false};
  size_t count = choose_columns(is_shown, breakdown), shown = 0;
  const char *subject = breakdown->by_module ? "module" : "op";
  if (count == 0) {
    gir_buffer_format(out, "\nNo change by %s.\n", subject);
    return;
  }
  gir_buffer_format(out, "\nChanges by %s, with %s time\n", subject, time_kind);
  gir_text_table table = {.alignment = "lrrrrrrr", .fits_screen = !details};
  gir_text_table_cell(&table, subject);
  for (size_t j = 0; j < ROW_FIGURES; j++)
    gir_text_table_cell(&table, is_shown[j] ? figures_of(&(gir_op_sums){0}).items[j].label : "");
  for (size_t i = 0; i < breakdown->rows.count && shown < most; i++) {
    const gir_breakdown_row *row = &breakdown->rows.items[i];
    figures change = change_in(row);
    if (!is_any(&change))
      continue;
    shown++;
    gir_text_table_cell(&table, *row->name ? row->name : "(none)");
    for (size_t j = 0; j < ROW_FIGURES; j++) {
      figure f = change.items[j];
      gir_text_table_cell(&table, is_shown[j] ? gir_show_change(f.quantity, value_of(f)).text : "");
    }
  }
  gir_text_table_finish(out, &table);
  if (count > shown)
    gir_buffer_format(out, "  and %zu more, which --json lists\n", count - shown);
}

static void print_text(gir_buffer *out, const comparison *c) {
  bool details = c->costs[1]->scenario.options.details;
  print_side(out, "Before", c->costs[0]);
  print_side(out, "After", c->costs[1]);
  print_totals(out, c);
  print_changes(out, &c->kinds, gir_time_kind(c->costs[1]), details);
  if (c->modules.has_scopes)
    print_changes(out, &c->modules, gir_time_kind(c->costs[1]), details);
  gir_print_assumed(out, &c->costs[1]->assumed, details);
  if (details)
    return;
  gir_buffer_string(out, "\nAdd --details for more rows and every assumption.\n");
  gir_wrap_lines(out);
}

gir_status gir_cost_print_diff(char **out, const gir_cost *before, const gir_cost *after,
                               gir_report_style style, gir_diags *diags) {
  *out = NULL;
  GIR_TRY(gir_require_one_step(before, "diff", diags));
  GIR_TRY(gir_require_one_step(after, "diff", diags));
  if (gir_target_measures(&before->target) != gir_target_measures(&after->target))
    return gir_usage_error(diags, "a predicted cost cannot be compared with a measured one");
  comparison c = {{before, after},
                  .modules = {.by_module = true, .depth = (size_t)after->scenario.options.depth}};
  gir_buffer text = {0};
  for (size_t side = 0; side < 2; side++)
    text.failed |= !gir_breakdown_add(&c.kinds, c.costs[side], side) ||
                   !gir_breakdown_add(&c.modules, c.costs[side], side);
  gir_breakdown_sort(&c.kinds);
  gir_breakdown_sort(&c.modules);
  (style == GIR_REPORT_JSON ? write_json : print_text)(&text, &c);
  gir_breakdown_free(&c.kinds);
  gir_breakdown_free(&c.modules);
  return gir_hand_over(out, &text, diags);
}
