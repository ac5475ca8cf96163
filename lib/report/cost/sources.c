/* Which times of a cost were measured, and why the others were not. */
#include "report/cost/report.h"

static const struct {
  const char *key, *words;
} causes[GIR_OUTCOME_COUNT] = {
    [GIR_DOES_NOT_FIT] = {"does_not_fit", "too large"},
    [GIR_REFUSED] = {"refused", "refused by the device"},
    [GIR_NOT_CACHED] = {"not_cached", "not in the cache"},
    [GIR_LACKS_GPUS] = {"collective", "collective"},
    [GIR_IS_OPAQUE] = {"opaque", "opaque"},
    [GIR_FALLS_BACK] = {"fallback", "with only a fallback"},
    [GIR_OTHER_KERNEL] = {"other_kernel", "on the framework's own kernels"},
};

static const char *time_label(const gir_cost *cost, bool is_title) {
  static const char *const labels[][2] = {{"predicted time", "Predicted time"},
                                          {"measured time", "Measured time"},
                                          {"partly measured time", "Partly measured time"}};
  size_t i = 0;
  while (i + 1 < GIR_COUNT_OF(labels) &&
         !gir_text_starts_with(gir_text_of(labels[i][0]), gir_time_kind(cost)))
    i++;
  return labels[i][is_title];
}

const char *gir_time_title(const gir_cost *cost) { return time_label(cost, true); }

const char *gir_figure_label(const gir_cost *cost, gir_figure figure) {
  return figure == GIR_FIGURE_TIME_US ? time_label(cost, false) : gir_figures[figure].label;
}

/* Ends a line with " (2 too large, 1 opaque)". */
static void list_causes(gir_buffer *out, const size_t *counts) {
  const char *separator = " (";
  for (size_t cause = GIR_FIRST_GAP; cause < GIR_OUTCOME_COUNT; cause++) {
    if (counts[cause] == 0)
      continue;
    gir_buffer_format(out, "%s%zu %s", separator, counts[cause], causes[cause].words);
    separator = ", ";
  }
  gir_buffer_char(out, ')');
}

void gir_report_unmeasured_ops(gir_buffer *out, const gir_totals *totals) {
  size_t count = totals->measured.unmeasured_ops;
  if (count == 0)
    return;
  gir_buffer_format(out, "Left out: the time of %zu unmeasured op%s", count, count == 1 ? "" : "s");
  list_causes(out, totals->gaps.left_out);
  gir_buffer_string(out, ".\n");
}

void gir_report_sources(gir_buffer *out, const gir_cost *cost) {
  const gir_totals *totals = &cost->step.totals;
  const gir_measured *measured = &totals->measured;
  if (!gir_mixes_sources(cost))
    return;
  double rest_us = totals->time_us - totals->measured_us;
  gir_buffer_format(out, "Measured        %s, %s: %zu op%s, %zu from the cache\n",
                    gir_show_time(totals->measured_us).text,
                    gir_show_share(totals->measured_us, totals->time_us).text, measured->ops,
                    measured->ops == 1 ? "" : "s", measured->cached_ops);
  if (rest_us <= 1e-9 * totals->time_us)
    return;
  gir_buffer_format(out, "Predicted       %s, %s", gir_show_time(rest_us).text,
                    gir_show_share(rest_us, totals->time_us).text);
  if (measured->predicted_ops > 0) {
    gir_buffer_format(out, ": %zu op%s", measured->predicted_ops,
                      measured->predicted_ops == 1 ? "" : "s");
    list_causes(out, totals->gaps.predicted);
  }
  if (cost->scenario.options.train && cost->scenario.optimizer->kernels)
    gir_buffer_string(out, measured->predicted_ops ? ", and the optimizer" : ": the optimizer");
  gir_buffer_char(out, '\n');
}

static void write_causes(gir_json_writer *json, const char *key, const size_t *counts) {
  gir_json_begin_object(json, key);
  for (size_t cause = GIR_FIRST_GAP; cause < GIR_OUTCOME_COUNT; cause++)
    gir_json_write_integer(json, causes[cause].key, counts[cause]);
  gir_json_end_object(json);
}

void gir_json_write_sources(gir_json_writer *json, const gir_totals *totals) {
  gir_json_write_real(json, "measured_us", totals->measured_us);
  gir_json_write_real(json, "measured_share",
                      totals->time_us > 0 ? totals->measured_us / totals->time_us : 0);
  gir_json_write_string(json, "time_source", gir_source_of(totals->time_us, totals->measured_us));
  gir_json_write_integer(json, "measured_ops", totals->measured.ops);
  gir_json_write_integer(json, "cached_ops", totals->measured.cached_ops);
  gir_json_write_integer(json, "predicted_ops", totals->measured.predicted_ops);
  write_causes(json, "predicted_by_cause", totals->gaps.predicted);
  gir_json_write_integer(json, "unmeasured_ops", totals->measured.unmeasured_ops);
  write_causes(json, "unmeasured_by_cause", totals->gaps.left_out);
}
