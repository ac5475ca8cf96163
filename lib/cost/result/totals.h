/* The totals of one device over a step, and the table through which every report reads them. */
#ifndef GIR_COST_RESULT_TOTALS_H
#define GIR_COST_RESULT_TOTALS_H

#include "cost/result/memory.h"

/* How many ops were not measured, by the cause. */
typedef struct gir_gaps {
  size_t predicted[GIR_OUTCOME_COUNT], left_out[GIR_OUTCOME_COUNT];
} gir_gaps;

/* The measurements of some ops: sums, but for the largest of the bytes. */
typedef struct gir_measured {
  size_t ops, cached_ops;
  size_t predicted_ops,
      unmeasured_ops; /* The others: those that have a time, and those left out. */
  double time_us;     /* In the step. */
  double median_us, spread_us, roofline_us; /* As they were timed. */
  int64_t peak_bytes, held_bytes;
} gir_measured;

void gir_measured_add(gir_measured *sum, const gir_measured *more);

/* The work and the times are the slowest stage's, and the bytes that are held the fullest one's. */
typedef struct gir_totals {
  gir_wide flops, matmul_flops, bytes_moved, params, param_bytes, saved_bytes, kernels, opaque_ops;
  double time_us, comm_us; /* The second is all time on the wire, hidden or not. */
  gir_time_range time_range;
  /* A wait for the host counts for the op that follows, and as bound by launching. On one device,
   * each sums to the time. */
  double time_by_phase[GIR_PHASE_COUNT], time_by_bound[GIR_BOUND_COUNT];
  gir_memory memory;
  gir_measured measured;
  gir_gaps gaps;
  double measured_us;     /* The part of the time that a real device gave. */
  gir_wide active_params; /* Of the whole model, on any mesh. */
} gir_totals;

/* What bounds the largest part of the time. */
gir_bound gir_totals_bound(const gir_totals *totals);

typedef enum gir_figure_unit {
  GIR_IN_ONES,
  GIR_IN_BYTES,
  GIR_IN_FLOPS,
  GIR_IN_MICROSECONDS
} gir_figure_unit;

typedef struct gir_figure_def {
  const char *key;   /* In JSON. */
  const char *label; /* In a table. */
  gir_figure_unit unit;
  size_t offset; /* In gir_totals: of a double for a time, and else of a gir_wide. */
} gir_figure_def;

extern const gir_figure_def gir_figures[GIR_FIGURE_COUNT];

double gir_figure_value(const gir_totals *totals, gir_figure figure);
/* Exact, for a figure that is no time. */
gir_wide gir_figure_count(const gir_totals *totals, gir_figure figure);

bool gir_totals_keep_budget(const gir_totals *totals, const gir_budget_option *budget);

#endif
