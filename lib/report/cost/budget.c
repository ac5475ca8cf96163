/* The verdict on a budget. A figure that is not known in full never passes. */
#include "report/cost/report.h"
#include "report/units.h"

#include <gir/report.h>

#include <math.h>

typedef struct checker {
  const gir_cost *cost;
  const gir_totals *totals;
  const char *place; /* " at batch=8", " on T4" or "". */
  gir_diags *diags;
  const gir_service *service; /* NULL unless a server runs it. */
} checker;

static gir_shown show(gir_figure item, double value) {
  return gir_show(gir_quantity_of(item), value);
}

static const char *label_of(const gir_cost *cost, gir_figure item) {
  return item == GIR_FIGURE_PARAMS    ? "the number of parameters"
         : item == GIR_FIGURE_KERNELS ? "the number of kernels"
                                      : gir_figure_label(cost, item);
}

/* How many ops the figure says nothing of. */
static size_t left_out(const checker *c, gir_figure item) {
  if (item == GIR_FIGURE_TIME_US && gir_target_measures(&c->cost->target))
    return c->totals->measured.unmeasured_ops;
  bool needs_work =
      item == GIR_FIGURE_TIME_US || item == GIR_FIGURE_FLOPS || item == GIR_FIGURE_KERNELS;
  return needs_work ? (size_t)c->totals->opaque_ops : 0;
}

bool gir_keeps_limit(double figure, double limit, gir_figure item, const char *label,
                     const char *place, bool is_partial, gir_diags *diags) {
  /* JSON has 15 digits, and a limit that is copied from there is to pass. */
  double slack = item == GIR_FIGURE_TIME_US ? limit * 1e-14 : 0;
  if (figure <= limit + slack)
    return true;
  gir_report(diags, GIR_SEVERITY_ERROR, GIR_NOWHERE,
             "over budget%s: %s is %s%s, and the limit is %s (%s too much)", place, label,
             is_partial ? "at least " : "", show(item, figure).text, show(item, limit).text,
             show(item, item == GIR_FIGURE_TIME_US ? figure - limit : ceil(figure - limit)).text);
  return false;
}

static bool keeps_limit(const checker *c, gir_figure item) {
  double figure = gir_figure_value(c->totals, item),
         limit = c->cost->scenario.options.budget.limits[item];
  size_t missing = left_out(c, item);
  if (!gir_keeps_limit(figure, limit, item, label_of(c->cost, item), c->place, missing, c->diags))
    return false;
  if (missing)
    gir_report(c->diags, GIR_SEVERITY_ERROR, GIR_NOWHERE,
               "no verdict on the budget%s: %s is %s, and the limit is %s, but that leaves out %zu "
               "%s op%s",
               c->place, label_of(c->cost, item), show(item, figure).text, show(item, limit).text,
               missing, missing == c->totals->opaque_ops ? "opaque" : "unmeasured",
               missing == 1 ? "" : "s");
  return !missing;
}

static bool keeps_latency(const checker *c, const char *label, double mean_us, double limit_us) {
  if (limit_us > 0 && mean_us > limit_us)
    gir_report(c->diags, GIR_SEVERITY_ERROR, GIR_NOWHERE,
               "over budget%s: the mean %s is %s, and the limit is %s", c->place, label,
               gir_show_time(mean_us).text, gir_show_time(limit_us).text);
  return limit_us == 0 || mean_us <= limit_us;
}

static bool keeps_limits(const checker *c) {
  const gir_budget_option *budget = &c->cost->scenario.options.budget;
  bool keeps = true;
  if (c->service && !gir_service_fits(c->service)) {
    gir_report(c->diags, GIR_SEVERITY_ERROR, GIR_NOWHERE,
               "over budget%s: not even one request fits", c->place);
    return false;
  }
  if (c->service && c->service->falls_behind && gir_has_budget(budget)) {
    gir_report(c->diags, GIR_SEVERITY_ERROR, GIR_NOWHERE,
               "over budget%s: requests come faster than they end", c->place);
    return false;
  }
  if (c->service) {
    keeps &=
        keeps_latency(c, "time to the first token", c->service->run.ttft.mean_us, budget->ttft_us);
    keeps &= keeps_latency(c, "time for each later token", c->service->run.tpot.mean_us,
                           budget->tpot_us);
  }
  for (gir_figure item = 0; item < GIR_FIGURE_COUNT; item++)
    keeps &= !c->cost->scenario.options.budget.is_set[item] || keeps_limit(c, item);
  return keeps;
}

/* The limits hold for each value of a sweep, and for each device of a ranking. */
static gir_status check_rows(const gir_cost *cost, gir_diags *diags) {
  gir_buffer place = {0};
  bool keeps = true;
  const gir_cost_rows *rows = cost->devices.count ? &cost->devices : &cost->sweep;
  for (const gir_cost_row *row = rows->items; row < rows->items + rows->count; row++) {
    place.size = 0;
    if (cost->devices.count)
      gir_buffer_format(&place, " on %s", row->device);
    else
      gir_buffer_format(&place, " at %s=%" PRId64, cost->scenario.options.sweep.dim, row->value);
    keeps &= keeps_limits(&(checker){cost, &row->totals, gir_buffer_c_string(&place), diags,
                                     cost->serving ? &row->service : NULL});
  }
  gir_buffer_free(&place);
  return keeps ? GIR_OK : GIR_ERROR;
}

gir_status gir_cost_check_budget(const gir_cost *cost, gir_diags *diags) {
  if (!gir_has_budget(&cost->scenario.options.budget))
    return GIR_OK;
  for (size_t i = 0; i < cost->dim_count; i++)
    if (cost->dims[i].is_assumed)
      return gir_error(diags, GIR_NOWHERE,
                       "no verdict on the budget: dim '%s' has no value; give one with --dim %s=N",
                       cost->dims[i].name, cost->dims[i].name);
  /* A server's ranking is a search for a device that keeps them. */
  if (cost->sweep.count || (cost->devices.count && !cost->serving))
    return check_rows(cost, diags);
  return keeps_limits(&(checker){cost, &cost->step.totals, "", diags,
                                 cost->serving ? &cost->serving->service : NULL})
             ? GIR_OK
             : GIR_ERROR;
}
