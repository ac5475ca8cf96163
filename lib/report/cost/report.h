/* The reports on a cost. Each appends to a buffer, and marks it as failed if memory is short. */
#ifndef GIR_REPORT_COST_REPORT_H
#define GIR_REPORT_COST_REPORT_H

#include "cost/result/result.h"
#include "report/units.h"
#include "support/json_writer.h"

void gir_report_text(gir_buffer *out, const gir_cost *cost);
void gir_report_json(gir_buffer *out, const gir_cost *cost);

/* How the two begin: the lines of the verdict, and the members from "device" to "total". */
void gir_report_headline(gir_buffer *out, const gir_cost *cost);
void gir_json_write_cost_summary(gir_json_writer *json, const gir_cost *cost);

static inline const char *gir_time_kind(const gir_cost *cost) {
  return gir_target_measures(&cost->target) ? "measured" : "predicted";
}

static inline gir_quantity gir_quantity_of(gir_figure figure) {
  static const gir_quantity by_unit[] = {GIR_ITEMS, GIR_BYTES, GIR_FLOPS, GIR_MICROSECONDS};
  return by_unit[gir_figures[figure].unit];
}

/* NULL for a figure that only JSON has. */
static inline const char *gir_figure_label(const gir_cost *cost, gir_figure figure) {
  if (figure != GIR_FIGURE_TIME_US)
    return gir_figures[figure].label;
  return gir_target_measures(&cost->target) ? "measured time" : "predicted time";
}

/* The list that ends the text. */
void gir_report_assumptions(gir_buffer *out, const gir_cost *cost);

/* The table of what fills the memory. */
void gir_report_memory_uses(gir_buffer *out, const gir_cost *cost);
/* "; bound by compute 88%, memory 12%", as shares of the time. */
void gir_report_bounds(gir_buffer *out, const gir_totals *totals);
/* Lines on the params that a token uses and on those that are trained, unless all are. */
void gir_report_used_params(gir_buffer *out, const gir_cost *cost);

/* The sections of the text report that rank ops. */
void gir_report_costliest_ops(gir_buffer *out, const gir_cost *cost);
void gir_report_modules(gir_buffer *out, const gir_cost *cost);

/* The name by which a user knows an op: its own, or that of the forward op which it serves. */
static inline const char *gir_source_op_name(const gir_graph *graph, const gir_task *task) {
  const gir_op *op = task->op;
  return !op                 ? task->kind
         : *op->tags->origin ? op->tags->origin
                             : gir_value_name(graph, op->first_result);
}

/* Reports an error if it does not. `place` is " on T4" or "". */
bool gir_keeps_limit(double figure, double limit, gir_figure item, const char *label,
                     const char *place, bool is_partial, gir_diags *diags);

#endif
