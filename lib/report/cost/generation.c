#include "report/cost/generation.h"

#include "report/cost/prediction.h"
#include "report/table.h"
#include "report/units.h"

/* A window can bound a decode step's memory, so that no context is too long. */
static bool is_endless(gir_limit limit) { return limit.is_capped && limit.value > INT32_MAX; }

static gir_shown show_limit(gir_limit limit) {
  return !limit.fits         ? (gir_shown){"none"}
         : is_endless(limit) ? (gir_shown){"any"}
                             : gir_show_integer(limit.value);
}

static void add_step_row(gir_text_table *table, const char *name, const gir_generation_step *step,
                         const gir_target *target) {
  const gir_totals *totals = &step->totals;
  gir_text_table_cell(table, name);
  gir_text_table_cell(table, gir_show_time(totals->time_us).text);
  gir_text_table_format(table, "%s to %s", gir_show_time(totals->time_range.low_us).text,
                        gir_show_time(totals->time_range.high_us).text);
  gir_text_table_cell(table, gir_bound_name(gir_totals_bound(totals)));
  gir_text_table_cell(table, gir_show_bytes(totals->memory.needed_bytes).text);
  gir_text_table_cell(table, gir_memory_fits(&totals->memory, target) ? "yes" : "no");
  gir_text_table_cell(table, show_limit(step->longest_context).text);
  gir_text_table_cell(table, show_limit(step->largest_batch).text);
}

static void print_rate(gir_buffer *out, const char *label, double rate) {
  gir_buffer_format(out, "%-21s%.*f", label, rate < 100, rate);
}

static void print_rates(gir_buffer *out, const gir_cost *cost) {
  const gir_generation *g = cost->generation;
  const gir_totals *step = &g->decode.totals;
  double rate = gir_tokens_per_second(g, step->time_us);
  print_rate(out, "Tokens a second", rate);
  if (g->batch > 1)
    gir_buffer_format(out, ", or %.1f for each of %" PRId64 " sequences", rate / (double)g->batch,
                      g->batch);
  gir_buffer_char(out, '\n');
  if (gir_waits_notably(step)) {
    print_rate(out, "",
               gir_tokens_per_second(g, step->time_us - step->time_by_bound[GIR_BOUND_LAUNCH]));
    gir_buffer_string(out, " without eager PyTorch's waits for the host (--launch graph)\n");
  }
  if (g->server_step_us > 0) {
    print_rate(out, "", gir_tokens_per_second(g, g->server_step_us));
    gir_buffer_string(out, " under vLLM, while no prompt interrupts it (--serve)\n");
  }
}

void gir_report_generation_text(gir_buffer *out, const gir_cost *cost) {
  const gir_generation *g = cost->generation;
  const gir_target *target = &cost->target;
  if (!g)
    return;
  gir_buffer_format(out, "\nGeneration, predicted for a context of %" PRId64 " token%s\n", g->seq,
                    g->seq == 1 ? "" : "s");
  gir_buffer_format(out, "Time to first token  %s\n",
                    gir_show_time(g->prefill.totals.time_us).text);
  print_rates(out, cost);
  gir_buffer_format(out, "KV cache             %s%s\n", gir_show_bytes(g->cache_bytes).text,
                    gir_cost_is_distributed(cost) ? " on a device" : "");
  gir_text_table table = {.alignment = "lrllrlrr"};
  GIR_TABLE_ROW(&table, "step", "time", "likely range", "bound", "needs", "fits", "longest context",
                "largest batch");
  add_step_row(&table, "prefill", &g->prefill, target);
  add_step_row(&table, "decode", &g->decode, target);
  gir_text_table_finish(out, &table);
  if (g->trained_context && g->decode.longest_context.value > g->trained_context)
    gir_buffer_format(out, "The model's own limit is %" PRId64 " positions.\n", g->trained_context);
}

static void write_limit(gir_json_writer *json, const char *key, gir_limit limit) {
  if (is_endless(limit))
    gir_json_write_null(json, key);
  else
    gir_json_write_integer(json, key, limit.fits ? limit.value : 0);
}

static void write_step(gir_json_writer *json, const char *key, const gir_generation_step *step,
                       const gir_target *target) {
  const gir_totals *totals = &step->totals;
  gir_json_begin_object(json, key);
  gir_json_write_real(json, "time_us", totals->time_us);
  gir_report_prediction_json(json, totals);
  gir_json_write_integer(json, "matmul_flops", totals->matmul_flops);
  gir_json_write_integer(json, "bytes_moved", totals->bytes_moved);
  gir_json_write_integer(json, "peak_bytes", totals->memory.peak.bytes);
  gir_json_write_bool(json, "fits", gir_memory_fits(&totals->memory, target));
  write_limit(json, "longest_context", step->longest_context);
  write_limit(json, "largest_batch", step->largest_batch);
  gir_json_end_object(json);
}

void gir_report_generation_json(gir_json_writer *json, const gir_cost *cost) {
  const gir_generation *g = cost->generation;
  if (!g)
    return;
  gir_json_begin_object(json, "generation");
  gir_json_write_real(json, "time_to_first_token_us", g->prefill.totals.time_us);
  gir_json_write_real(json, "tokens_per_second",
                      gir_tokens_per_second(g, g->decode.totals.time_us));
  gir_json_write_integer(json, "kv_cache_bytes", g->cache_bytes);
  gir_json_write_integer(json, "max_positions", g->trained_context);
  gir_json_write_integer(json, "context", g->seq);
  write_step(json, "prefill", &g->prefill, &cost->target);
  write_step(json, "decode", &g->decode, &cost->target);
  if (g->server_step_us > 0)
    gir_json_write_real(json, "server_tokens_per_second",
                        gir_tokens_per_second(g, g->server_step_us));
  gir_json_end_object(json);
}
