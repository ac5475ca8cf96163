/* Prints what a model's memory holds at its peak. The arguments after the model are gcost's
 * options, as NAME or NAME=VALUE. */
#include <gir/gir.h>
#include <stdio.h>
#include <string.h>

static gir_status set(gir_bindings *dims, gir_cost_options *options, char *name, gir_diags *diags) {
  char *value = strchr(name, '=');
  if (value)
    *value++ = '\0';
  gir_option option;
  for (size_t i = 0; gir_bindings_option_at(&option, i); i++)
    if (strcmp(option.name, name) == 0)
      return gir_bindings_set_option(dims, name, value, diags);
  return gir_cost_options_set(options, name, value, diags);
}

static void print_peak(const gir_json *report) {
  const gir_json *parts = gir_json_member(report, "peak");
  for (size_t i = 0; i < gir_json_count(parts); i++) {
    const gir_json *part = gir_json_item(parts, i);
    if (gir_json_type_of(part) == GIR_JSON_TYPE_NUMBER)
      printf("%-15s %5.1f GiB\n", gir_json_key(part), gir_json_number(part) / (1 << 30));
  }
  puts(gir_json_is_true(gir_json_find(report, "total.fits")) ? "It fits." : "It may not fit.");
}

int main(int argc, char **argv) {
  gir_diags *diags = gir_diags_new();
  gir_bindings *dims = gir_bindings_new();
  gir_cost_options *options = gir_cost_options_new();
  gir_result *result = NULL;
  const gir_json *report;
  gir_status status = argc > 1 && dims && options ? GIR_OK : GIR_ERROR_USAGE;
  for (int i = 2; i < argc && status == GIR_OK; i++)
    status = set(dims, options, argv[i], diags);
  if (status == GIR_OK)
    status = gir_analyze_cost(&result, &(gir_subject){.path = argv[1]}, NULL, dims, options, diags);
  if (status == GIR_OK)
    status = gir_result_json(&report, result, diags);
  if (status == GIR_OK)
    print_peak(report);

  fputs(gir_diags_text(diags), stderr);
  gir_result_free(result);
  gir_cost_options_free(options);
  gir_bindings_free(dims);
  gir_diags_free(diags);
  return (int)status;
}
