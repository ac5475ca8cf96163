/* Where the time goes, by op and by module. */
#include "report/cost/breakdown.h"
#include "report/cost/groups.h"
#include "report/cost/report.h"
#include "report/table.h"
#include "report/units.h"
#include "support/text.h"

enum { COSTLIEST_ROWS = 8, FEWEST_ROWS = 3, SHOWN_KINDS = 4, SHOWN_OPERANDS = 2 };

/* Under a mesh the records are of one device's piece of every layer, for one micro-batch. */
static double whole_us(const gir_cost *cost) {
  return gir_cost_is_distributed(cost) ? cost->step.records.time_us : cost->step.totals.time_us;
}

/* Puts "*" for each part in which the two differ: "layers.*.mlp". */
static void widen_pattern(gir_buffer *pattern, const char *scope) {
  gir_buffer wider = {.failed = pattern->failed};
  for (const char *old = gir_buffer_c_string(pattern); *old;) {
    gir_text part = gir_take_dotted_part(&old);
    if (!gir_text_equal(part, gir_take_dotted_part(&scope)))
      part = gir_text_of("*");
    gir_buffer_string(&wider, wider.size ? "." : "");
    gir_buffer_append(&wider, part.data, part.size);
  }
  /* One star at the end stands for any number of parts. */
  while (wider.size >= 4 && memcmp(wider.data + wider.size - 4, ".*.*", 4) == 0)
    wider.size -= 2;
  gir_buffer_free(pattern);
  *pattern = wider;
}

/* The modules that a group's ops are in, or failing that the name of its first. */
static void add_place(gir_text_table *table, const gir_cost *cost, const gir_op_group *group) {
  const gir_op *first = group->first->op;
  const gir_op_cost *end = cost->step.records.ops + cost->step.records.count;
  gir_buffer pattern = {0};
  gir_buffer_string(&pattern, first->tags->scope);
  for (const gir_op_cost *record = group->first + 1; pattern.size && record < end; record++)
    if (gir_ops_are_alike(gir_cost_graph(cost), first, record->op))
      widen_pattern(&pattern, record->op->tags->scope);
  if (strspn(gir_buffer_c_string(&pattern), "*.") < pattern.size)
    gir_text_table_cell(table, gir_buffer_c_string(&pattern));
  else
    gir_text_table_format(table, "%%%s%s",
                          gir_value_name(gir_cost_graph(cost), first->first_result),
                          group->count > 1 ? ", ..." : "");
  gir_buffer_free(&pattern);
}

static void add_operands(gir_text_table *table, const gir_graph *graph, const gir_op *op) {
  gir_buffer text = {0};
  for (size_t i = 0; i < op->operand_count && i < SHOWN_OPERANDS; i++) {
    const gir_type *type = gir_op_operand_type(graph, op, i);
    const char *shown = gir_type_text(graph->context, type);
    if (i > 0 && type->dtype == gir_op_operand_type(graph, op, 0)->dtype)
      shown += strcspn(shown, "[");
    gir_buffer_format(&text, "%s%s", i ? " " : "", shown);
  }
  gir_text_table_cell(table, gir_buffer_c_string(&text));
  gir_buffer_free(&text);
}

/* Empty where the table's title tells it for every row. */
static const char *source_of(const gir_cost *cost, const gir_op_group *group) {
  return gir_mixes_sources(cost)         ? gir_source_of(group->time_us, group->measured.time_us)
         : group->measured.predicted_ops ? "scaled"
                                         : "";
}

static void add_op_group(gir_text_table *table, const gir_cost *cost, const gir_op_group *group) {
  gir_text_table_cell(table, gir_show_time(group->time_us).text);
  gir_text_table_cell(table, gir_show_share(group->time_us, whole_us(cost)).text);
  const gir_measured *measured = &group->measured;
  gir_text_table_cell(table, source_of(cost, group));
  gir_text_table_cell(
      table, measured->ops ? gir_show_share(measured->spread_us, measured->median_us).text : "");
  gir_text_table_cell(
      table, measured->ops ? gir_show_share(measured->roofline_us, measured->median_us).text : "");
  gir_text_table_cell(table, gir_bound_name(gir_op_cost_total(group->first).bound));
  gir_text_table_format(table, "%zu", group->count);
  gir_text_table_cell(table, gir_op_name(group->first->op));
  add_operands(table, gir_cost_graph(cost), group->first->op);
  add_place(table, cost, group);
}

/* The rows above have only the graph's ops. */
static void print_other_shares(gir_buffer *out, const gir_cost *cost) {
  const gir_totals *totals = &cost->step.totals;
  double time_us = totals->time_by_phase[GIR_PHASE_UPDATE];
  if (cost->scenario.options.train && time_us > 0 && !gir_cost_is_distributed(cost))
    gir_buffer_format(out, "The optimizer's update takes the other %s.\n",
                      gir_show_share(time_us, totals->time_us).text);
  if (cost->scenario.options.new_tokens > 1 && !gir_cost_is_distributed(cost))
    gir_buffer_format(
        out, "These rows are for the prefill. Decoding takes the other %s.\n",
        gir_show_share(totals->time_us - cost->step.records.time_us, totals->time_us).text);
}

static void print_ops(gir_buffer *out, const gir_cost *cost, size_t rows, bool fits_screen) {
  gir_op_groups groups = {0};
  out->failed |= !gir_group_alike_ops(&groups, cost);
  if (groups.count > 0) {
    gir_buffer_format(out, "\nCostliest ops, by %s time%s\n", gir_time_kind(cost),
                      cost->scenario.options.train ? " forward and backward" : "");
    gir_text_table table = {.alignment = "rrlrrlrlll", .fits_screen = fits_screen};
    bool is_measured = gir_target_measures(&cost->target);
    GIR_TABLE_ROW(&table, "time", "share", gir_mixes_sources(cost) ? "source" : "",
                  is_measured ? "spread" : "", is_measured ? "roofline" : "", "bound", "ops", "op",
                  "operands", "where");
    double other_time_us = 0;
    size_t other_count = 0;
    for (size_t i = 0; i < groups.count; i++) {
      if (i < rows) {
        add_op_group(&table, cost, &groups.items[i]);
      } else {
        other_time_us += groups.items[i].time_us;
        other_count += groups.items[i].count;
      }
    }
    if (other_count > 0)
      GIR_TABLE_ROW(&table, gir_show_time(other_time_us).text,
                    gir_show_share(other_time_us, whole_us(cost)).text, "", "", "", "",
                    gir_show_integer((int64_t)other_count).text, "others", "", "");
    gir_text_table_finish(out, &table);
  }
  print_other_shares(out, cost);
  GIR_VEC_FREE(&groups);
}

static void print_kinds(gir_buffer *out, const gir_cost *cost) {
  gir_breakdown kinds = {0};
  out->failed |= !gir_breakdown_add(&kinds, cost, 0);
  gir_breakdown_sort(&kinds);
  size_t shown = 0;
  for (size_t i = 0; i < kinds.rows.count && shown < SHOWN_KINDS; i++) {
    const gir_breakdown_row *row = &kinds.rows.items[i];
    bool is_wait = row->sides[0].ops == 0;
    if (is_wait || row->sides[0].time_us == 0)
      continue;
    gir_buffer_string(out, shown++ ? ", " : "\nCostliest ops   ");
    gir_buffer_printable(out, gir_text_of(row->name));
    gir_buffer_format(out, " %s",
                      gir_show_share(row->sides[0].time_us, cost->step.totals.time_us).text);
  }
  gir_buffer_string(out, shown ? "\n" : "");
  gir_breakdown_free(&kinds);
}

void gir_report_costliest_ops(gir_buffer *out, const gir_cost *cost) {
  print_ops(out, cost, COSTLIEST_ROWS, false);
}

void gir_report_costliest_ops_within(gir_buffer *out, const gir_cost *cost, size_t lines) {
  /* A blank line, the title, the headings, the other ops and the optimizer's share. */
  size_t frame = 4 + (size_t)cost->scenario.options.train;
  /* The records of several tokens are those of the prefill, which is the least of the time. */
  if (cost->scenario.options.new_tokens > 1)
    return;
  if (lines < frame + FEWEST_ROWS)
    print_kinds(out, cost);
  else
    print_ops(out, cost, lines - frame < COSTLIEST_ROWS ? lines - frame : COSTLIEST_ROWS, true);
}

void gir_report_modules(gir_buffer *out, const gir_cost *cost) {
  gir_op_groups groups = {0};
  out->failed |= !gir_group_by_module(&groups, cost, (size_t)cost->scenario.options.depth);
  bool train = cost->scenario.options.train;
  gir_buffer_format(out, "\nModules to depth %zu, with %s time\n",
                    (size_t)cost->scenario.options.depth, gir_time_kind(cost));
  gir_text_table table = {.alignment = "lrrlrrr"};
  GIR_TABLE_ROW(&table, "module", "time", "share", gir_mixes_sources(cost) ? "source" : "", "work",
                "parameters", train ? "saved" : "");
  for (size_t i = 0; i < groups.count; i++) {
    const gir_op_group *group = &groups.items[i];
    gir_text name = group->module.size ? group->module : gir_text_of("(none)");
    gir_text_table_format(&table, "%.*s", GIR_TEXT_ARGS(name));
    gir_text_table_cell(&table, gir_show_time(group->time_us).text);
    gir_text_table_cell(&table, gir_show_share(group->time_us, whole_us(cost)).text);
    gir_text_table_cell(&table, source_of(cost, group));
    gir_text_table_cell(&table, gir_show_flops(group->flops).text);
    gir_text_table_cell(&table, gir_show_count(group->params).text);
    gir_text_table_cell(&table, train ? gir_show_bytes(group->saved_bytes).text : "");
  }
  gir_text_table_finish(out, &table);
  print_other_shares(out, cost);
  GIR_VEC_FREE(&groups);
}
