#include "report/trace/report.h"
#include "support/path.h"
#include "trace/analyse.h"
#include "trace/read.h"

static gir_status load(gir_trace *trace, const char *path, const char *joined_path,
                       gir_id_rule rule, gir_diags *diags) {
  GIR_TRY(gir_trace_add_file(trace, path, diags));
  if (joined_path)
    GIR_TRY(gir_trace_add_file(trace, joined_path, diags));
  return gir_trace_analyse(trace, rule, diags);
}

gir_status gir_trace_read(gir_trace **out, const char *path, const char *joined_path,
                          gir_id_rule rule, gir_diags *diags) {
  *out = gir_trace_new(gir_path_display_name(path));
  gir_status status = *out ? load(*out, path, joined_path, rule, diags) : gir_out_of_memory(diags);
  if (status != GIR_OK) {
    gir_trace_free(*out);
    *out = NULL;
  }
  return status;
}

size_t gir_trace_device_count(const gir_trace *trace) { return trace->timeline->devices.count; }

const char *gir_trace_device_name(const gir_trace *trace, size_t device) {
  return trace->timeline->devices.items[device].name;
}

int64_t gir_trace_peak_bytes(const gir_trace *trace, size_t device) {
  return trace->timeline->devices.items[device].peak;
}

gir_status gir_trace_print(char **out, const gir_trace *trace, gir_report_style style, size_t top,
                           gir_diags *diags) {
  gir_buffer text = {0};
  (style == GIR_REPORT_JSON ? gir_report_trace_json : gir_report_trace_text)(&text, trace, top);
  return gir_hand_over(out, &text, diags);
}

gir_status gir_trace_print_ids(char **out, const gir_trace *trace, gir_diags *diags) {
  gir_buffer text = {0};
  gir_report_trace_ids(&text, trace);
  return gir_hand_over(out, &text, diags);
}

gir_status gir_trace_print_tensor(char **out, const gir_trace *trace, int64_t id,
                                  gir_report_style style, gir_diags *diags) {
  *out = NULL;
  if (trace->tensor_count == 0)
    return gir_error(diags, GIR_IN_FILE(trace->file),
                     "this trace names no tensors; gir-events and execution traces do");
  if (id < 0 || (uint64_t)id >= trace->tensor_count)
    return gir_error(diags, GIR_IN_FILE(trace->file),
                     "there is no tensor %" PRId64 "; ids go from 0 to %zu", id,
                     trace->tensor_count - 1);
  gir_buffer text = {0};
  gir_report_tensor(&text, trace, (uint32_t)id, style);
  return gir_hand_over(out, &text, diags);
}

gir_status gir_trace_print_diff(char **out, const gir_trace *before, const gir_trace *after,
                                gir_report_style style, size_t top, gir_diags *diags) {
  if (before->format != after->format)
    gir_warning(diags, GIR_IN_FILE(after->file),
                "the traces are of different formats, which count memory differently");
  gir_buffer text = {0};
  gir_report_trace_diff(&text, before, after, style, top);
  return gir_hand_over(out, &text, diags);
}
