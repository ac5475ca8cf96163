#include "report/cost/devices.h"

#include "cost/devices/calibration.h"
#include "cost/devices/file.h"
#include "cost/model/family.h"
#include "report/table.h"
#include "report/units.h"

static void add_rate(gir_text_table *table, double rate) {
  if (rate > 0)
    gir_text_table_format(table, rate < 1e3 ? "%.4g" : "%.0f", rate);
  else
    gir_text_table_cell(table, "-");
}

void gir_report_gpus(gir_buffer *out) {
  gir_text_table table = {.alignment = "llrrrrrrr"};
  GIR_TABLE_ROW(&table, "name", "alias", "GiB", "GB/s", "f32 TFLOP/s", "f16", "f8", "f4",
                "link GB/s");
  for (size_t i = 0; gir_gpu_at(i); i++) {
    const gir_gpu *gpu = gir_gpu_at(i);
    gir_text_table_cell(&table, gpu->name);
    gir_text_table_cell(&table, gpu->alias ? gpu->alias : "");
    add_rate(&table, gpu->memory_gib);
    add_rate(&table, gpu->memory_gb_per_s);
    add_rate(&table, gpu->f32_tflops);
    add_rate(&table, gpu->f16_tflops);
    add_rate(&table, gpu->f8_tflops);
    add_rate(&table, gpu->f4_tflops);
    add_rate(&table, gpu->link_gb_per_s);
  }
  gir_text_table_finish(out, &table);
  gir_buffer_format(out, "A name may also be as nvidia-smi prints it. The default is %s.\n",
                    gir_gpu_default()->name);
}

void gir_report_gpus_json(gir_buffer *out) {
  gir_json_writer json = {out, .line_depth = 3};
  gir_json_begin_object(&json, NULL);
  gir_json_write_string(&json, "default", gir_gpu_default()->name);
  gir_json_begin_array(&json, "devices");
  for (size_t i = 0; gir_gpu_at(i); i++) {
    /* With a base, a copy under another name keeps this GPU's fitted constants. */
    gir_gpu gpu = *gir_gpu_at(i);
    gpu.base = gpu.name;
    gir_device_file_write(&json, &gpu, NULL, (gir_samples){0});
  }
  gir_json_end_array(&json);
  gir_json_end_object(&json);
}

static void add_ranked_device(gir_text_table *table, const gir_cost *cost, const gir_cost_row *row,
                              bool has_bound) {
  const gir_totals *totals = &row->totals;
  double best_us = cost->devices.items->totals.time_us;
  gir_text_table_cell(table, row->device);
  gir_text_table_cell(table, gir_show_time(totals->time_us).text);
  gir_text_table_format(table, "%s to %s", gir_show_time(totals->time_range.low_us).text,
                        gir_show_time(totals->time_range.high_us).text);
  if (cost->scenario.options.max)
    gir_text_table_cell(table, row->limit.fits ? gir_show_integer(row->limit.value).text : "none");
  else
    gir_text_table_format(table, "%.2f", best_us > 0 ? totals->time_us / best_us : 1);
  gir_text_table_cell(table, has_bound ? gir_bound_name(gir_totals_bound(totals)) : "");
  gir_text_table_format(table, "%s of %s", gir_show_bytes(totals->memory.needed_bytes).text,
                        gir_show_bytes(row->device_bytes).text);
  const char *fits = row->verdict == GIR_VERDICT_FITS ? "yes" : "no";
  gir_text_table_cell(table, row->verdict == GIR_VERDICT_NONE ? "?" : fits);
}

static size_t count_misfits(const gir_cost_rows *rows) {
  size_t count = 0;
  for (size_t i = 0; i < rows->count; i++)
    count += rows->items[i].verdict == GIR_VERDICT_DOES_NOT_FIT;
  return count;
}

void gir_report_ranking_headline(gir_buffer *out, const gir_cost *cost) {
  const gir_cost_rows *rows = &cost->devices;
  size_t fitting = rows->count - count_misfits(rows);
  if (rows->items->verdict == GIR_VERDICT_NONE)
    return;
  if (fitting == 0) {
    gir_buffer_format(out, "It fits on none of the %zu GPUs.\n", rows->count);
    return;
  }
  if (fitting == rows->count)
    gir_buffer_format(out, "It fits on each of the %zu GPUs.", fitting);
  else
    gir_buffer_format(out, "It fits on %zu of the %zu GPUs.", fitting, rows->count);
  if (!cost->scenario.options.max) {
    gir_buffer_string(out, " The fastest of those is ");
    gir_buffer_printable(out, gir_text_of(rows->items->device));
    gir_buffer_format(out, ", at a predicted %s.", gir_show_time(rows->items->totals.time_us).text);
  }
  gir_buffer_char(out, '\n');
}

/* Names the GPUs from `first` on that have room, or those that do not. */
static void name_other_devices(gir_buffer *out, const gir_cost_rows *rows, size_t first,
                               bool misfits, const char *label) {
  size_t count = 0;
  for (size_t i = first; i < rows->count; i++) {
    if ((rows->items[i].verdict == GIR_VERDICT_DOES_NOT_FIT) != misfits)
      continue;
    gir_buffer_string(out, count++ ? ", " : label);
    gir_buffer_printable(out, gir_text_of(rows->items[i].device));
  }
  gir_buffer_string(out, count ? "\n" : "");
}

void gir_report_ranking(gir_buffer *out, const gir_cost *cost, bool details) {
  enum { MOST_ROWS = 16, FIRST_ROWS = 8 };
  const gir_cost_rows *rows = &cost->devices;
  size_t shown = details || rows->count <= MOST_ROWS ? rows->count : FIRST_ROWS;
  bool has_bound = shown == rows->count;
  const char *max_dim = cost->scenario.options.max;
  gir_text_table table = {.alignment = "lrrrlrl", .fits_screen = !details};
  gir_text_table_cell(&table, "device");
  gir_text_table_cell(&table, "predicted time");
  gir_text_table_cell(&table, "likely range");
  gir_text_table_format(&table, "%s%s", max_dim ? "max " : "relative", max_dim ? max_dim : "");
  gir_text_table_cell(&table, has_bound ? "bound by" : "");
  gir_text_table_cell(&table, "memory needed");
  gir_text_table_cell(&table, "fits");
  for (size_t i = 0; i < shown; i++)
    add_ranked_device(&table, cost, &rows->items[i], has_bound);
  gir_buffer_char(out, '\n');
  gir_text_table_finish(out, &table);
  name_other_devices(out, rows, shown, false, "Next in order  ");
  name_other_devices(out, rows, shown, true, "Too small      ");
  if (gir_totals_bound(&cost->devices.items->totals) == GIR_BOUND_LAUNCH)
    gir_buffer_string(out, "The time of a launch depends on the host more than on the GPU.\n"
                           "--launch graph ranks the GPUs alone.\n");
}

static void add_score(gir_text_table *table, const char *name, const gir_calibration_score *score) {
  gir_text_table_cell(table, name);
  gir_text_table_format(table, "%zu", score->samples);
  gir_text_table_format(table, "%.1f%%", 100 * score->before);
  gir_text_table_format(table, "%.1f%%", 100 * score->after);
}

void gir_report_calibration(gir_buffer *out, const gir_gpu *gpu) {
  const gir_calibration *calibration = gpu->calibration;
  gir_buffer_string(out, "Calibrated ");
  gir_buffer_printable(out, gir_text_of(gpu->name));
  if (gpu->base)
    gir_buffer_format(out, ", starting from %s", gpu->base);
  gir_buffer_format(out, ".\n%s, on measurements that the fit left out:\n",
                    calibration->is_of_steps ? "Mean error by time" : "Median error");
  gir_text_table table = {.alignment = "lrrr"};
  GIR_TABLE_ROW(&table, "kernels", "measured", "before", "after");
  for (gir_family_id family = 0; family < GIR_FAMILY_COUNT; family++)
    if (calibration->by_family[family].samples > 0)
      add_score(&table, gir_families[family]->name, &calibration->by_family[family]);
  add_score(&table, "all", &calibration->overall);
  gir_text_table_finish(out, &table);
  if (calibration->overall.after >= calibration->overall.before)
    gir_buffer_string(
        out,
        "Calibration did not reduce the error. Measuring more ops, of more sizes, may help.\n");
}
