#include "cost/result/totals.h"

#include <stddef.h>

void gir_measured_add(gir_measured *sum, const gir_measured *more) {
  sum->ops += more->ops;
  sum->cached_ops += more->cached_ops;
  sum->predicted_ops += more->predicted_ops;
  sum->unmeasured_ops += more->unmeasured_ops;
  sum->time_us += more->time_us;
  sum->median_us += more->median_us;
  sum->spread_us += more->spread_us;
  sum->roofline_us += more->roofline_us;
  sum->peak_bytes = gir_max_i64(sum->peak_bytes, more->peak_bytes);
  sum->held_bytes = gir_max_i64(sum->held_bytes, more->held_bytes);
}

gir_bound gir_totals_bound(const gir_totals *totals) {
  gir_bound largest = GIR_BOUND_NONE;
  for (gir_bound bound = 0; bound < GIR_BOUND_COUNT; bound++)
    if (totals->time_by_bound[bound] > totals->time_by_bound[largest])
      largest = bound;
  return largest;
}

#define AT(member) offsetof(gir_totals, member)

const gir_figure_def gir_figures[GIR_FIGURE_COUNT] = {
    [GIR_FIGURE_FLOPS] = {"flops", "work", GIR_IN_FLOPS, AT(flops)},
    [GIR_FIGURE_MATMUL_FLOPS] = {"matmul_flops", NULL, GIR_IN_FLOPS, AT(matmul_flops)},
    [GIR_FIGURE_BYTES_MOVED] = {"bytes_moved", "bytes moved", GIR_IN_BYTES, AT(bytes_moved)},
    [GIR_FIGURE_PARAMS] = {"params", "parameters", GIR_IN_ONES, AT(params)},
    [GIR_FIGURE_PARAM_BYTES] = {"param_bytes", NULL, GIR_IN_BYTES, AT(param_bytes)},
    [GIR_FIGURE_SAVED_BYTES] = {"saved_bytes", "saved tensors", GIR_IN_BYTES, AT(saved_bytes)},
    [GIR_FIGURE_PEAK_BYTES] = {"peak_bytes", "peak memory", GIR_IN_BYTES, AT(memory.peak.bytes)},
    [GIR_FIGURE_TIME_US] = {"time_us", "time", GIR_IN_MICROSECONDS, AT(time_us)},
    [GIR_FIGURE_COMM_US] = {"comm_us", "communication", GIR_IN_MICROSECONDS, AT(comm_us)},
    [GIR_FIGURE_KERNELS] = {"kernels", "kernels", GIR_IN_ONES, AT(kernels)},
    [GIR_FIGURE_OPAQUE_OPS] = {"opaque_ops", "opaque ops, left out", GIR_IN_ONES, AT(opaque_ops)},
    [GIR_FIGURE_TIME_LOW_US] = {"time_low_us", NULL, GIR_IN_MICROSECONDS, AT(time_range.low_us)},
    [GIR_FIGURE_TIME_HIGH_US] = {"time_high_us", NULL, GIR_IN_MICROSECONDS, AT(time_range.high_us)},
    [GIR_FIGURE_OVERHEAD_BYTES] = {"overhead_bytes", NULL, GIR_IN_BYTES, AT(memory.overhead_bytes)},
    [GIR_FIGURE_NEEDED_BYTES] = {"needed_bytes", "memory needed", GIR_IN_BYTES,
                                 AT(memory.needed_bytes)},
    [GIR_FIGURE_ALLOCATED_BYTES] = {"allocated_bytes", NULL, GIR_IN_BYTES,
                                    AT(memory.allocated_bytes)},
    [GIR_FIGURE_RESERVED_BYTES] = {"reserved_bytes", NULL, GIR_IN_BYTES, AT(memory.reserved_bytes)},
    [GIR_FIGURE_ACTIVE_PARAMS] = {"active_params", NULL, GIR_IN_ONES, AT(active_params)},
    [GIR_FIGURE_MEASURED_US] = {"measured_us", NULL, GIR_IN_MICROSECONDS, AT(measured_us)},
};

gir_wide gir_figure_count(const gir_totals *totals, gir_figure figure) {
  gir_wide count;
  memcpy(&count, (const char *)totals + gir_figures[figure].offset, sizeof count);
  return count;
}

double gir_figure_value(const gir_totals *totals, gir_figure figure) {
  if (gir_figures[figure].unit != GIR_IN_MICROSECONDS)
    return (double)gir_figure_count(totals, figure);
  double time_us;
  memcpy(&time_us, (const char *)totals + gir_figures[figure].offset, sizeof time_us);
  return time_us;
}

bool gir_totals_keep_budget(const gir_totals *totals, const gir_budget_option *budget) {
  for (gir_figure figure = 0; figure < GIR_FIGURE_COUNT; figure++)
    if (budget->is_set[figure] && gir_figure_value(totals, figure) > budget->limits[figure])
      return false;
  return true;
}
