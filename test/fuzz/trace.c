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
  gir_subject subject = {path};
  gir_result *result;
  gir_diags_clear(diags);
  if (!fuzz_succeeded(gir_analyze_cost(&result, &subject, NULL, NULL, NULL, diags), diags))
    return;
  for (gir_format format = GIR_FORMAT_TEXT; format <= GIR_FORMAT_CSV; format++)
    check_report(gir_result_print(&report, result, format, diags), &report, diags);
  gir_result_free(result);
  if (fuzz_succeeded(gir_analyze_cost(&result, &subject, &subject, NULL, NULL, diags), diags))
    check_report(gir_result_print(&report, result, GIR_FORMAT_TEXT, diags), &report, diags);
  gir_result_free(result);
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
