/* The reports on a cost. Each appends to a buffer, and marks it as failed if memory is short. */
#ifndef GIR_REPORT_COST_REPORT_H
#define GIR_REPORT_COST_REPORT_H

#include "cost/result/result.h"
#include "report/units.h"
#include "support/json_writer.h"

/* Without `details`, here and below, a report keeps to one screen. */
void gir_report_text(gir_buffer *out, const gir_cost *cost, bool details);
void gir_report_json(gir_buffer *out, const gir_cost *cost, bool has_ops);

/* How the two begin: the lines of the verdict, and the members from "device" to "total". */
void gir_report_headline(gir_buffer *out, const gir_cost *cost);
void gir_json_write_cost_summary(gir_json_writer *json, const gir_cost *cost);

/* Where a time comes from: "predicted", "measured" or "partly measured". */
static inline const char *gir_source_of(double time_us, double measured_us) {
  return measured_us == 0                     ? "predicted"
         : measured_us < time_us * (1 - 1e-9) ? "partly measured"
                                              : "measured";
}

/* Whether its times have more than one source. */
static inline bool gir_mixes_sources(const gir_cost *cost) {
  return gir_target_measures(&cost->target) && cost->target.model;
}

static inline const char *gir_time_kind(const gir_cost *cost) {
  const gir_totals *totals = &cost->step.totals;
  if (!gir_mixes_sources(cost))
    return gir_target_measures(&cost->target) ? "measured" : "predicted";
  return cost->sweep.count ? "partly measured"
                           : gir_source_of(totals->time_us, totals->measured_us);
}

/* That as a title: "Measured time". */
const char *gir_time_title(const gir_cost *cost);

static inline gir_quantity gir_quantity_of(gir_figure figure) {
  static const gir_quantity by_unit[] = {GIR_ITEMS, GIR_BYTES, GIR_FLOPS, GIR_MICROSECONDS};
  return by_unit[gir_figures[figure].unit];
}

/* NULL for a figure that only JSON has. */
const char *gir_figure_label(const gir_cost *cost, gir_figure figure);

/* The table of what fills the memory. */
void gir_report_memory_uses(gir_buffer *out, const gir_cost *cost, bool details);
/* "; bound by compute 88%, memory 12%", as shares of the time. */
void gir_report_bounds(gir_buffer *out, const gir_totals *totals);
/* If the times have several sources, lines on how much was measured and on why the rest was not. */
void gir_report_sources(gir_buffer *out, const gir_cost *cost);
/* A line on the ops that have no time, if there are any. */
void gir_report_unmeasured_ops(gir_buffer *out, const gir_totals *totals);
/* The members of "total" on all that. */
void gir_json_write_sources(gir_json_writer *json, const gir_totals *totals);
/* Lines on the params that a token uses and on those that are trained, unless all are. */
void gir_report_used_params(gir_buffer *out, const gir_cost *cost);

/* The sections of the text report that rank ops. */
void gir_report_costliest_ops(gir_buffer *out, const gir_cost *cost);
/* The same in at most that many lines, or in a single line by kind of op if a table needs more. */
void gir_report_costliest_ops_within(gir_buffer *out, const gir_cost *cost, size_t lines);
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
