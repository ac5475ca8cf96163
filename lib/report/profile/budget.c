#include "report/cost/report.h"
#include "report/profile/report.h"

gir_status gir_trace_cost_check_budget(const gir_trace_cost *cost, gir_diags *diags) {
  const gir_budget_option *budget = &cost->options->values.budget;
  const struct {
    gir_figure item;
    const char *label;
    double value;
  } figures[] = {{GIR_FIGURE_TIME_US, "the step", gir_trace_cost_time_us(cost)},
                 {GIR_FIGURE_KERNELS, "the number of kernels", (double)cost->tally.kernel_count}};
  gir_status status = GIR_OK;
  for (size_t i = 0; i < GIR_COUNT_OF(figures); i++) {
    gir_figure item = figures[i].item;
    if (budget->is_set[item] &&
        !gir_keeps_limit(figures[i].value, budget->limits[item], item, figures[i].label, "",
                         !cost->step.span.is_whole, diags))
      status = GIR_ERROR;
  }
  if (status == GIR_OK && gir_has_budget(budget) && !cost->step.span.is_whole)
    return gir_error(diags, GIR_NOWHERE,
                     "no verdict on the budget: the recording lacks some of the step's kernels");
  if (status == GIR_OK && budget->is_set[GIR_FIGURE_KERNELS] && cost->step.is_host_only)
    return gir_error(diags, GIR_NOWHERE, "no verdict on the budget: the trace has no GPU events");
  return status;
}
