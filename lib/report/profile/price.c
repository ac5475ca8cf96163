#include "report/profile/price.h"

#include "cost/model/settings.h"
#include "report/table.h"

#include <math.h>

/* A smaller gain is lost in the model's error. */
static bool is_worth_showing(const gir_priced_step *priced, const gir_price *price) {
  return price->gain_us >= 0.002 * priced->total.measured_us && price->gain_us > 0;
}

/* Gives how many there are. The largest gain comes first. */
static size_t rank_causes(gir_cause *out, const gir_priced_step *priced) {
  size_t count = 0;
  for (gir_cause cause = GIR_CAUSE_NONE + 1; cause < GIR_CAUSE_COUNT; cause++) {
    if (!is_worth_showing(priced, &priced->by_cause[cause]))
      continue;
    size_t at = count++;
    for (; at > 0 && priced->by_cause[out[at - 1]].gain_us < priced->by_cause[cause].gain_us; at--)
      out[at] = out[at - 1];
    out[at] = cause;
  }
  return count;
}

static bool is_longer(const gir_priced_op *a, const gir_priced_op *b) {
  return a->price.measured_us != b->price.measured_us ? a->price.measured_us > b->price.measured_us
                                                      : a < b;
}

static void add_op(gir_text_table *table, gir_buffer *scratch, const gir_priced_op *op,
                   bool has_gain, bool details) {
  const gir_price *price = &op->price;
  gir_text_table_cell(table, gir_show_time(price->measured_us).text);
  gir_text_table_cell(table,
                      price->predicted_us > 0 ? gir_show_time(price->predicted_us).text : "none");
  gir_text_table_cell(table, has_gain ? gir_show_time(price->gain_us).text : "");
  gir_text_table_cell(table, gir_time_row_name(scratch, GIR_SPENT_COMPUTE, op->name));
  const char *cause = details || op->cause ? gir_causes[op->cause].name : op->shapes;
  gir_text_table_cell(table, has_gain ? cause : "");
  gir_text_table_cell(table, has_gain && details ? op->shapes : "");
}

/* After those with a possible saving come the longest of the rest, which always have some rows. */
static void report_ops(gir_buffer *out, const gir_priced_step *priced, size_t top, bool details) {
  enum { LEAST_LONGEST = 2 };
  const gir_priced_op *first = priced->ops.items, *end = first + priced->ops.count, *last = NULL;
  gir_text_table table = {.alignment = "rrrlll", .fits_screen = !details};
  gir_buffer scratch = {0};
  bool has_gains = is_worth_showing(priced, &first->price);
  const char *cause = details ? "likely cause" : "likely cause, or main shapes";
  GIR_TABLE_ROW(&table, "measured", "predicted", "saving", "op", has_gains ? cause : "",
                has_gains && details ? "main shapes" : "");
  for (; top > 0 && first < end && is_worth_showing(priced, &first->price); top--)
    add_op(&table, &scratch, first++, true, details);
  for (top = top > LEAST_LONGEST ? top : LEAST_LONGEST; top > 0; top--) {
    const gir_priced_op *next = NULL;
    for (const gir_priced_op *op = first; op < end; op++)
      if ((!last || is_longer(last, op)) && (!next || is_longer(op, next)))
        next = op;
    if (!next)
      break;
    add_op(&table, &scratch, last = next, false, details);
  }
  gir_text_table_finish(out, &table);
  out->failed |= scratch.failed;
  gir_buffer_free(&scratch);
}

static void report_causes(gir_buffer *out, const gir_priced_step *priced, bool details) {
  enum { CAUSES_ON_SCREEN = 3 };
  gir_cause causes[GIR_CAUSE_COUNT];
  size_t count = rank_causes(causes, priced);
  for (size_t i = 0; i < count && (details || i < CAUSES_ON_SCREEN); i++)
    gir_buffer_format(out, "  %s is lost to %s: %s.\n",
                      gir_show_time(priced->by_cause[causes[i]].gain_us).text,
                      gir_causes[causes[i]].name, gir_causes[causes[i]].remedy);
}

void gir_report_prices(gir_buffer *out, const gir_priced_step *priced, size_t top, bool details) {
  const gir_price *total = &priced->total;
  gir_buffer_format(out, "\nOps, by the possible saving: %s measured and %s predicted",
                    gir_show_time(total->measured_us - total->unpriced_us).text,
                    gir_show_time(total->predicted_us).text);
  if (total->unpriced_us > 0)
    gir_buffer_format(out, ", and %s more with no prediction",
                      gir_show_time(total->unpriced_us).text);
  gir_buffer_char(out, '\n');
  report_ops(out, priced, top, details);
  report_causes(out, priced, details);
}

void gir_report_replay_headline(gir_buffer *out, const gir_trace_cost *cost) {
  const gir_replayed_step *best = cost->priced.replays.items;
  if (!cost->priced.is_replayed)
    return;
  gir_buffer_string(out, "On ");
  gir_buffer_printable(out, gir_text_of(best->device));
  gir_buffer_format(out, "%s, a step is predicted to take %s, with %s of kernels.",
                    cost->options->values.launch == GIR_LAUNCH_GRAPH ? " as a CUDA graph" : "",
                    gir_show_time(best->time_us).text, gir_show_time(best->kernels_us).text);
  if (gir_profiler_matters(best->time_us, best->unprofiled_us))
    gir_buffer_format(out, " Without the profiler, about %s.",
                      gir_show_time(best->unprofiled_us).text);
  gir_buffer_char(out, '\n');
}

void gir_report_unprofiled(gir_buffer *out, const gir_priced_step *priced) {
  if (gir_profiler_matters(priced->step_us, priced->unprofiled_us))
    gir_buffer_format(
        out, "Without the profiler, which slows the host, it is predicted to take about %s.\n",
        gir_show_time(priced->unprofiled_us).text);
}

void gir_report_replays(gir_buffer *out, const gir_priced_step *priced, bool details) {
  enum { DEVICES_ON_SCREEN = 12 };
  if (priced->replays.count < 2)
    return;
  bool is_slowed =
      gir_profiler_matters(priced->replays.items->time_us, priced->replays.items->unprofiled_us);
  gir_text_table table = {.alignment = "lrrrr"};
  GIR_TABLE_ROW(&table, "device", "predicted step", "its kernels", "against the recorded step",
                is_slowed ? "without the profiler" : "");
  size_t shown = 0;
  for (; shown < priced->replays.count && (details || shown < DEVICES_ON_SCREEN); shown++) {
    const gir_replayed_step *row = &priced->replays.items[shown];
    gir_text_table_cell(&table, row->device);
    gir_text_table_cell(&table, gir_show_time(row->time_us).text);
    gir_text_table_cell(&table, gir_show_time(row->kernels_us).text);
    gir_text_table_format(&table, "%.2f", priced->step_us > 0 ? row->time_us / priced->step_us : 1);
    gir_text_table_cell(&table, is_slowed ? gir_show_time(row->unprofiled_us).text : "");
  }
  gir_buffer_char(out, '\n');
  gir_text_table_finish(out, &table);
  if (shown < priced->replays.count)
    gir_buffer_format(out, "  and %zu more\n", priced->replays.count - shown);
}

static void write_time(gir_json_writer *json, gir_priced_time time) {
  gir_json_write_real(json, "measured_us", time.measured_us);
  gir_json_write_real(json, "predicted_us", time.predicted_us);
  gir_json_write_real(json, "unpriced_us", time.unpriced_us);
}

/* To the nanosecond, which drops what rounding leaves of a difference. */
static double less_us(double all, double part) { return round(1e3 * fmax(all - part, 0)) / 1e3; }

void gir_write_priced_time(gir_json_writer *json, const gir_price *price) {
  gir_priced_time copies = price->copies;
  write_time(json, (gir_priced_time){less_us(price->measured_us, copies.measured_us),
                                     less_us(price->predicted_us, copies.predicted_us),
                                     less_us(price->unpriced_us, copies.unpriced_us)});
  gir_json_begin_object(json, "copies");
  write_time(json, copies);
  gir_json_end_object(json);
}

static void write_price(gir_json_writer *json, const gir_price *price) {
  gir_json_write_integer(json, "count", price->calls);
  gir_write_priced_time(json, price);
  gir_json_write_real(json, "gain_us", price->gain_us);
}

void gir_report_prices_json(gir_json_writer *json, const gir_priced_step *priced) {
  gir_json_write_real(json, "unprofiled_us", priced->unprofiled_us);
  gir_write_priced_time(json, &priced->total);
  gir_json_begin_array(json, "ops");
  for (size_t i = 0; i < priced->ops.count; i++) {
    const gir_priced_op *op = &priced->ops.items[i];
    gir_json_begin_object(json, NULL);
    gir_json_write_string(json, "name", op->name);
    write_price(json, &op->price);
    if (op->cause)
      gir_json_write_string(json, "cause", gir_causes[op->cause].name);
    else
      gir_json_write_null(json, "cause");
    gir_json_write_string(json, "shapes", op->shapes);
    gir_json_end_object(json);
  }
  gir_json_end_array(json);
  gir_cause causes[GIR_CAUSE_COUNT];
  gir_json_begin_array(json, "causes");
  for (size_t i = 0, count = rank_causes(causes, priced); i < count; i++) {
    gir_json_begin_object(json, NULL);
    gir_json_write_string(json, "name", gir_causes[causes[i]].name);
    write_price(json, &priced->by_cause[causes[i]]);
    gir_json_write_string(json, "remedy", gir_causes[causes[i]].remedy);
    gir_json_end_object(json);
  }
  gir_json_end_array(json);
}

void gir_report_replays_json(gir_json_writer *json, const gir_priced_step *priced) {
  if (priced->replays.count < 2)
    return;
  gir_json_begin_array(json, "devices");
  for (size_t i = 0; i < priced->replays.count; i++) {
    gir_json_begin_object(json, NULL);
    gir_json_write_string(json, "device", priced->replays.items[i].device);
    gir_json_begin_object(json, "total");
    gir_json_write_real(json, "time_us", priced->replays.items[i].time_us);
    gir_json_write_real(json, "kernels_us", priced->replays.items[i].kernels_us);
    gir_json_write_real(json, "unprofiled_us", priced->replays.items[i].unprofiled_us);
    gir_json_end_object(json);
    gir_json_end_object(json);
  }
  gir_json_end_array(json);
}

void gir_report_traced_host(gir_buffer *out, const gir_traced_device *device) {
  if (device->host_us > 0)
    gir_buffer_format(out, "The host takes %s for an op.\n", gir_show_time(device->host_us).text);
  if (device->library_host_us > 0)
    gir_buffer_format(out, "It takes %s for a call of cuBLAS or cuDNN.\n",
                      gir_show_time(device->library_host_us).text);
  if (device->host_us == 0 && device->library_host_us == 0)
    gir_buffer_string(out, "The traces have too few launches to time the host.\n");
  else
    gir_buffer_format(out, "That is without the %s that the profiler added to each op.\n",
                      gir_show_time(device->profiler_us).text);
}
