/* The reports, as strings for the caller. */
#include "report/report.h"

static gir_status hand_over(char **out, gir_buffer *text, gir_diags *diags) {
  *out = gir_buffer_take(text);
  return *out ? GIR_OK : gir_out_of_memory(diags);
}

gir_status gir_cost_print(char **out, const gir_cost *cost, gir_diags *diags) {
  gir_buffer text = {0};
  gir_report_text(&text, cost);
  return hand_over(out, &text, diags);
}

gir_status gir_cost_print_json(char **out, const gir_cost *cost, gir_diags *diags) {
  gir_buffer text = {0};
  gir_report_json(&text, cost);
  return hand_over(out, &text, diags);
}

gir_status gir_list_devices(char **out, gir_diags *diags) {
  gir_buffer text = {0};
  gir_report_gpus(&text);
  return hand_over(out, &text, diags);
}
