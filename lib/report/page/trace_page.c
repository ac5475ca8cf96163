#include "report/page/trace_page.h"

#include "report/document.h"
#include "support/file.h"

#include <gir/report.h>

enum { MAX_DEVICES = 8 };

/* Accelerators first, since they are what runs out, and of those the fullest. */
static int by_importance(const void *left, const void *right) {
  const gir_device_memory *a = *(const gir_device_memory *const *)left;
  const gir_device_memory *b = *(const gir_device_memory *const *)right;
  if (gir_device_is_host(a->name) != gir_device_is_host(b->name))
    return gir_device_is_host(a->name) ? 1 : -1;
  if (a->peak != b->peak)
    return a->peak > b->peak ? -1 : 1;
  return (a > b) - (a < b);
}

static void write_headline(gir_json_writer *json, const gir_trace *trace,
                           const gir_device_memory *memory) {
  gir_buffer text = {0};
  gir_report_trace_headline(&text, trace, memory);
  gir_json_write_string(json, "headline", gir_buffer_c_string(&text));
  json->out->failed |= text.failed;
  gir_buffer_free(&text);
  bool ran_out = memory && trace->devices.items[memory->device].failed_request;
  gir_json_write_string(json, "verdict", ran_out ? "does-not-fit" : "none");
  gir_json_begin_array(json, "notes");
  gir_trace_notes notes = gir_trace_notes_of(trace);
  for (const char **note = notes.items; *note; note++)
    gir_json_write_string(json, NULL, *note);
  if (trace->timeline->devices.count > MAX_DEVICES)
    gir_page_format(json, NULL, "The %d fullest of %zu devices are drawn. The text has them all.",
                    MAX_DEVICES, trace->timeline->devices.count);
  gir_json_end_array(json);
}

static void write_figures(gir_json_writer *json, const gir_trace *trace,
                          const gir_device_memory *memory) {
  gir_json_begin_array(json, "figures");
  if (memory) {
    const char *label = gir_trace_has_clock(trace) ? "Peak memory" : "Estimated peak";
    gir_page_figure(json, (gir_page_field){"peak_bytes", label, "bytes"}, (double)memory->peak,
                    memory->name);
    gir_page_figure(json, (gir_page_field){"baseline_bytes", "From before the recording", "bytes"},
                    (double)memory->baseline, memory->name);
    if (memory->peak_reserved)
      gir_page_figure(json, (gir_page_field){"peak_reserved_bytes", "Most reserved", "bytes"},
                      (double)memory->peak_reserved, memory->name);
    gir_page_figure(json, (gir_page_field){"allocations", "Allocations", "count"},
                    (double)memory->allocations, memory->name);
  }
  gir_name_tally total = gir_trace_totals(trace);
  if (total.kernels)
    gir_page_figure(json, (gir_page_field){"kernel_us", "Measured kernel time", "time"},
                    (double)total.kernel_ns / 1000, "summed over all kernels");
  gir_json_end_array(json);
}

static void write_kernels(gir_json_writer *json, const gir_trace *trace) {
  static const gir_page_field columns[] = {{"name", "Kernel", "name"},
                                           {"time_us", "Measured time", "time"},
                                           {"count", "Launches", "count"},
                                           {0}};
  size_t count;
  uint32_t *names = gir_rank_kernels(&count, trace);
  json->out->failed |= !names;
  if (names && count > 0) {
    gir_page_begin_table(
        json, NULL,
        &(gir_page_table){"kernels", "GPU kernels", columns, "time_us", count, "costliest"});
    for (size_t i = 0; i < count && i < GIR_PAGE_ROWS; i++) {
      gir_name_tally kernel = trace->tallies.items[names[i]];
      gir_json_begin_array(json, NULL);
      gir_page_text(json, NULL, gir_trace_name(trace, names[i]));
      gir_json_write_real(json, NULL, (double)kernel.kernel_ns / 1000);
      gir_json_write_integer(json, NULL, kernel.kernels);
      gir_json_end_array(json);
    }
    gir_page_end_table(json);
  }
  free(names);
}

static void write_work(gir_json_writer *json, const gir_trace *trace) {
  gir_json_begin_array(json, "tables");
  gir_page_trace_ops(json, trace);
  write_kernels(json, trace);
  bool has_matmuls = gir_page_trace_matmuls(json, trace);
  gir_json_end_array(json);
  gir_json_begin_object(json, "roofline");
  gir_json_write_string(json, "table", has_matmuls ? "matmuls" : "");
  gir_json_write_string(json, "note",
                        "These are the matmuls that ran on the CPU. There are no roofs, because a "
                        "trace does not tell the device's peak rates.");
  gir_json_write_string(
      json, "missing",
      "This trace gives no roofline. That needs an op's shapes and its time on the device, and gir "
      "finds both only for matmuls on the CPU, in gir-events or joined traces. For a predicted "
      "one, give an execution trace to gtensorid --emit-gir, and its graph to gcost --html.");
  gir_json_end_object(json);
}

void gir_report_trace_page(gir_buffer *out, const gir_trace *trace) {
  enum { TEXT_ROWS = 10 };
  const gir_device_memory *devices[GIR_MAX_TRACE_DEVICES] = {NULL};
  size_t count = trace->timeline->devices.count;
  for (size_t i = 0; i < count; i++)
    devices[i] = &trace->timeline->devices.items[i];
  qsort((void *)devices, count, sizeof *devices, by_importance);

  gir_buffer data = {0}, text = {0};
  gir_json_writer json = gir_page_begin(&data, "gtensorid", gir_path_file_name(trace->file));
  gir_json_write_string(&json, "time_kind", "measured");
  write_headline(&json, trace, devices[0]);
  write_figures(&json, trace, devices[0]);
  gir_json_begin_array(&json, "memories");
  for (size_t i = 0; i < count && i < MAX_DEVICES; i++)
    gir_page_trace_memory(&json, trace, devices[i]);
  gir_json_end_array(&json);
  write_work(&json, trace);
  gir_report_trace_text(&text, trace, TEXT_ROWS);
  gir_page_finish(out, &json, &text);
}
