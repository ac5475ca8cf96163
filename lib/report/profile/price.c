#include "report/profile/price.h"

#include "report/table.h"
#include "report/units.h"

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

static void report_ops(gir_buffer *out, const gir_priced_step *priced, size_t top) {
  gir_text_table table = {.alignment = "lrrrll"};
  GIR_TABLE_ROW(&table, "op", "measured", "predicted", "to win", "likely cause", "mostly in");
  for (size_t i = 0; i < priced->ops.count && i < top; i++) {
    const gir_priced_op *op = &priced->ops.items[i];
    if (!is_worth_showing(priced, &op->price))
      break;
    GIR_TABLE_ROW(&table, op->name, gir_show_time(op->price.measured_us).text,
                  gir_show_time(op->price.predicted_us).text, gir_show_time(op->price.gain_us).text,
                  op->cause ? gir_causes[op->cause].name : "not known", op->shapes);
  }
  gir_text_table_finish(out, &table);
}

static void report_causes(gir_buffer *out, const gir_priced_step *priced) {
  gir_cause causes[GIR_CAUSE_COUNT];
  size_t count = rank_causes(causes, priced);
  if (count > 0)
    gir_buffer_string(out, "\nCauses\n");
  for (size_t i = 0; i < count; i++)
    gir_buffer_format(out, "  %s to win from %s: %s.\n",
                      gir_show_time(priced->by_cause[causes[i]].gain_us).text,
                      gir_causes[causes[i]].name, gir_causes[causes[i]].remedy);
}

static void report_totals(gir_buffer *out, const gir_priced_step *priced) {
  const gir_price *total = &priced->total;
  gir_buffer_format(out, "\nKernels: %s measured, %s predicted",
                    gir_show_time(total->measured_us - total->unpriced_us).text,
                    gir_show_time(total->predicted_us).text);
  const gir_priced_op *longest = priced->ops.items;
  for (const gir_priced_op *op = longest; op < priced->ops.items + priced->ops.count; op++)
    longest = op->price.unpriced_us > longest->price.unpriced_us ? op : longest;
  if (total->unpriced_us > 0) {
    gir_buffer_format(out, "; another %s is not priced, most of all in ",
                      gir_show_time(total->unpriced_us).text);
    gir_print_shortened(out, gir_text_of(longest->name), 48);
  }
  gir_buffer_char(out, '\n');
}

static void report_replays(gir_buffer *out, const gir_priced_step *priced) {
  gir_text_table table = {.alignment = "lrrr"};
  GIR_TABLE_ROW(&table, "device", "predicted step", "its kernels", "against the recorded step");
  for (size_t i = 0; i < priced->replays.count; i++) {
    const gir_replayed_step *row = &priced->replays.items[i];
    gir_text_table_cell(&table, row->device);
    gir_text_table_cell(&table, gir_show_time(row->time_us).text);
    gir_text_table_cell(&table, gir_show_time(row->kernels_us).text);
    gir_text_table_format(&table, "%.2f", priced->step_us > 0 ? row->time_us / priced->step_us : 1);
  }
  gir_buffer_string(out, "\nReplayed\n");
  gir_text_table_finish(out, &table);
}

void gir_report_prices(gir_buffer *out, const gir_priced_step *priced, size_t top) {
  /* Without shapes only copies are priced, which says nothing of the step. */
  if (priced->total.unpriced_us < 0.9 * priced->total.measured_us) {
    report_totals(out, priced);
    if (is_worth_showing(priced, &priced->ops.items->price))
      report_ops(out, priced, top);
    else
      gir_buffer_string(out, "  No op is slower than it should be.\n");
  }
  report_causes(out, priced);
  if (priced->is_replayed || priced->replays.count > 1)
    report_replays(out, priced);
}

static void write_price(gir_json_writer *json, const gir_price *price) {
  gir_json_write_integer(json, "calls", price->calls);
  gir_json_write_real(json, "measured_us", price->measured_us);
  gir_json_write_real(json, "predicted_us", price->predicted_us);
  gir_json_write_real(json, "unpriced_us", price->unpriced_us);
  gir_json_write_real(json, "gain_us", price->gain_us);
}

void gir_report_prices_json(gir_json_writer *json, const gir_priced_step *priced) {
  gir_json_write_real(json, "predicted_us", priced->total.predicted_us);
  gir_json_write_real(json, "unpriced_us", priced->total.unpriced_us);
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
    gir_json_end_object(json);
    gir_json_end_object(json);
  }
  gir_json_end_array(json);
}
