/* Every format of a trace, in JSON or pickled; the seeds decide which. */
#include "support/fuzz.h"

enum { TOP = 3 };

static void check_report(gir_status status, char **report, const gir_diags *diags) {
  fuzz_succeeded(status, diags);
  gir_string_free(*report);
  *report = NULL;
}

static void check_trace(const gir_trace *trace, gir_diags *diags) {
  char *report = NULL;
  gir_graph *graph = NULL;
  check_report(gir_trace_print(&report, trace, GIR_REPORT_TEXT, TOP, diags), &report, diags);
  check_report(gir_trace_print(&report, trace, GIR_REPORT_JSON, TOP, diags), &report, diags);
  check_report(gir_trace_print_ids(&report, trace, diags), &report, diags);
  check_report(gir_trace_print_tensor(&report, trace, 0, GIR_REPORT_TEXT, diags), &report, diags);
  gir_diags_clear(diags);
  fuzz_succeeded(gir_trace_to_graph(&graph, trace, 0, diags), diags);
  gir_graph_free(graph);
}

static void check_time(const char *path, gir_diags *diags) {
  char *report = NULL;
  gir_trace_cost *cost;
  gir_diags_clear(diags);
  gir_path_is_trace(path);
  if (!fuzz_succeeded(gir_trace_cost_read(&cost, path, NULL, GIR_TYPICAL_STEP, NULL, diags), diags))
    return;
  check_report(gir_trace_cost_print(&report, cost, GIR_REPORT_TEXT, diags), &report, diags);
  check_report(gir_trace_cost_print(&report, cost, GIR_REPORT_JSON, diags), &report, diags);
  check_report(gir_trace_cost_print_diff(&report, cost, cost, GIR_REPORT_TEXT, diags), &report,
               diags);
  fuzz_succeeded(gir_trace_cost_write_html(cost, "/dev/null", diags), diags);
  fuzz_succeeded(gir_trace_cost_write_csv(cost, "/dev/null", diags), diags);
  gir_trace_cost_free(cost);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  gir_diags *diags = gir_diags_new();
  gir_trace *trace;
  gir_id_rule rule = size % 2 ? GIR_IDS_EXACT : GIR_IDS_PYTORCH;
  const char *path = fuzz_file("trace", data, size);
  if (fuzz_succeeded(gir_trace_read(&trace, path, NULL, rule, diags), diags))
    check_trace(trace, diags);
  gir_trace_free(trace);
  check_time(path, diags);
  gir_diags_free(diags);
  return 0;
}
