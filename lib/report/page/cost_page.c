#include "report/page/cost_page.h"

#include "cost/model/rates.h"
#include "report/cost/plan.h"
#include "report/units.h"

#include <gir/report.h>

#include <math.h>
#include <stdio.h>

static void write_headline(gir_json_writer *json, const gir_cost *cost) {
  static const char *const verdicts[] = {"none", "fits", "does-not-fit"};
  gir_buffer text = {0};
  gir_report_headline(&text, cost);
  gir_json_write_string(json, "headline", gir_buffer_c_string(&text));
  gir_json_write_string(json, "verdict", verdicts[gir_cost_verdict(cost)]);
  json->out->failed |= text.failed;
  gir_buffer_free(&text);
  /* Only the text has a plan's stages and its rivals. */
  gir_json_write_bool(json, "text_first", gir_cost_is_distributed(cost) && !cost->serving);
  gir_json_begin_array(json, "notes");
  for (size_t i = 0; gir_cost_assumption(cost, i); i++)
    gir_page_text(json, NULL, gir_cost_assumption(cost, i));
  gir_json_end_array(json);
}

/* To three digits, since the page would show them all. */
static void write_rate(gir_json_writer *json, const char *label, double rate, const char *note) {
  if (!(rate > 0 && isfinite(rate)))
    return;
  double digit = pow(10, floor(log10(rate)) - 2);
  gir_page_figure(json, (gir_page_field){"throughput", label, "count"}, round(rate / digit) * digit,
                  note);
}

/* A plan's throughput, or that of a language model as it generates. */
static void write_throughput(gir_json_writer *json, const gir_cost *cost) {
  char note[128] = "";
  const gir_model_facts *model = &cost->model;
  const gir_generation *generation = cost->generation;
  if (generation) {
    snprintf(note, sizeof note, "the first after %s",
             gir_show_time(generation->prefill.totals.time_us).text);
    write_rate(json, "Generated tokens a second",
               gir_tokens_per_second(generation, generation->decode.totals.time_us), note);
  } else if (gir_cost_is_distributed(cost)) {
    double utilisation = gir_plan_utilisation(cost, &cost->step.plan);
    if (utilisation > 0)
      snprintf(note, sizeof note, "%s utilisation", gir_show_share(utilisation, 1).text);
    write_rate(json, model->tokens_per_sample ? "Tokens a second" : "Samples a second",
               gir_samples_per_second(&cost->step.plan) *
                   (double)gir_max_i64(model->tokens_per_sample, 1),
               note);
  }
}

static void write_figures(gir_json_writer *json, const gir_cost *cost) {
  const gir_totals *totals = &cost->step.totals;
  char note[128];
  gir_json_begin_array(json, "figures");
  snprintf(note, sizeof note, "and %s of overhead",
           gir_show_bytes(totals->memory.overhead_bytes).text);
  gir_page_figure(json, (gir_page_field){"peak_bytes", "Peak memory", "bytes"},
                  (double)totals->memory.peak.bytes, totals->memory.overhead_bytes ? note : "");
  snprintf(note, sizeof note, "likely %s to %s", gir_show_time(totals->time_range.low_us).text,
           gir_show_time(totals->time_range.high_us).text);
  if (totals->time_range.high_us == 0)
    snprintf(note, sizeof note, "in %zu kernel%s", (size_t)totals->kernels,
             totals->kernels == 1 ? "" : "s");
  if (gir_mixes_sources(cost))
    snprintf(note, sizeof note, "%s measured, and the rest predicted",
             gir_show_share(totals->measured_us, totals->time_us).text);
  gir_page_figure(json, (gir_page_field){"time_us", gir_time_title(cost), "time"}, totals->time_us,
                  note);
  write_throughput(json, cost);
  snprintf(note, sizeof note, "%s moved", gir_show_bytes(totals->bytes_moved).text);
  gir_page_figure(json,
                  (gir_page_field){"flops",
                                   gir_cost_is_distributed(cost) ? "Work of a device" : "Work",
                                   "flops"},
                  (double)totals->flops, note);
  gir_page_figure(
      json,
      (gir_page_field){"params",
                       gir_cost_is_distributed(cost) ? "Parameters of a device" : "Parameters",
                       "count"},
      (double)totals->params, gir_show_bytes(totals->param_bytes).text);
  if (cost->scenario.options.train)
    gir_page_figure(json, (gir_page_field){"saved_bytes", "Saved tensors", "bytes"},
                    (double)totals->saved_bytes, "kept for the backward pass");
  gir_json_end_array(json);
}

static void write_roof(gir_json_writer *json, const char *name, double flops_per_us) {
  if (flops_per_us <= 0)
    return;
  gir_json_begin_object(json, NULL);
  gir_json_write_string(json, "name", name);
  gir_json_write_real(json, "flops_per_us", flops_per_us);
  gir_json_end_object(json);
}

static bool computes_in(const gir_cost *cost, gir_dtype dtype) {
  for (size_t index = 0; index < gir_cost_graph(cost)->ops.count; index++) {
    const gir_op *op = &gir_cost_graph(cost)->ops.items[index];
    for (size_t i = 0; cost->step.profile->tasks[index].flops > 0 && i < op->operand_count; i++)
      if (gir_op_operand_type(gir_cost_graph(cost), op, i)->dtype == dtype)
        return true;
  }
  return false;
}

static bool convolves(const gir_cost *cost) {
  GIR_FOR_EACH_OP (op, gir_cost_graph(cost))
    if (op->def->kernel == GIR_KERNEL_CONV)
      return true;
  return false;
}

/* The usual two roofs, and those of any other unit that the step may use. */
static void write_specified_roofs(gir_json_writer *json, const gir_cost *cost) {
  const gir_gpu *gpu = cost->target.model;
  gir_json_write_string(json, "note",
                        "The roofs are the device's peak rates. An op whose data is in the cache "
                        "can lie above the memory's.");
  gir_json_write_real(json, "bytes_per_us", gir_memory_bytes_per_us(gpu));
  gir_json_begin_array(json, "roofs");
  write_roof(json, "f32", gir_vector_flops_per_us(gpu, GIR_F32));
  gir_unit wide = gir_product_unit(
      gpu, GIR_F32, cost->scenario.time.tf32 || (cost->scenario.time.conv_tf32 && convolves(cost)));
  gir_unit half = gir_product_unit(gpu, GIR_F16, false);
  if (wide.is_matrix_unit && computes_in(cost, GIR_F32))
    write_roof(json, wide.is_tensor_core ? "TF32 matrix" : "f32 matrix", wide.flops_per_us);
  if (half.is_matrix_unit)
    write_roof(json, "16-bit matrix", half.flops_per_us);
  double narrow = 0;
  for (gir_dtype dtype = 0; dtype < GIR_DTYPE_COUNT; dtype++)
    if (gir_dtype_bits(dtype) == 8 && (dtype == GIR_I8 || gir_dtype_is_float(dtype)) &&
        computes_in(cost, dtype))
      narrow = fmax(narrow, gir_product_unit(gpu, dtype, false).flops_per_us);
  write_roof(json, "8-bit matrix", narrow > half.flops_per_us ? narrow : 0);
  gir_json_end_array(json);
}

/* Each op's least time comes from one of the device's own best rates, so it tells that rate. */
static void write_measured_roofs(gir_json_writer *json, const gir_records *records) {
  double flops_per_us = 0, bytes_per_us = 0;
  for (const gir_op_cost *op = records->ops; op < records->ops + records->count; op++) {
    double least_us = op->measured ? op->measured[0].roofline_us : 0;
    if (least_us > 0 && op->fwd.bound == GIR_BOUND_COMPUTE)
      flops_per_us = fmax(flops_per_us, (double)op->fwd.flops / least_us);
    else if (least_us > 0)
      bytes_per_us = fmax(bytes_per_us, (double)op->fwd.bytes_moved / least_us);
  }
  gir_json_write_string(json, "note",
                        "The roofs are the measured rates of a large matmul and a copy.");
  gir_json_write_real(json, "bytes_per_us", bytes_per_us);
  gir_json_begin_array(json, "roofs");
  write_roof(json, "matmul", flops_per_us);
  gir_json_end_array(json);
}

static void write_roofline(gir_json_writer *json, const gir_cost *cost) {
  gir_json_begin_object(json, "roofline");
  gir_json_write_string(json, "table", "ops");
  gir_json_write_string(json, "missing", "No op has work, bytes moved and a time to plot.");
  if (!cost->target.model)
    write_measured_roofs(json, &cost->step.records);
  else
    write_specified_roofs(json, cost);
  gir_json_end_object(json);
}

static void write_step(gir_json_writer *json, const gir_cost *cost) {
  write_figures(json, cost);
  gir_json_begin_array(json, "memories");
  const gir_plan *plan = &cost->step.plan;
  gir_page_cost_memory(json, cost, plan->fullest_stage);
  if (plan->slowest_stage != plan->fullest_stage)
    gir_page_cost_memory(json, cost, plan->slowest_stage);
  gir_json_end_array(json);
  write_roofline(json, cost);
  gir_page_cost_tables(json, cost);
}

void gir_report_cost_page(gir_document *document, const gir_cost *cost) {
  gir_buffer data = {0}, text = {0};
  gir_json_writer json = gir_page_begin(&data, "gcost", gir_cost_graph(cost)->name);
  gir_json_write_string(&json, "time_kind", gir_time_kind(cost));
  write_headline(&json, cost);
  (cost->serving ? gir_page_serving : write_step)(&json, cost);
  gir_report_text(&text, cost, true);
  gir_page_finish(&document->text, &json, &text);
}
