#include "passes/sequence.h"

gir_status gir_passes_run(gir_graph **out, const gir_pass_def *const *passes,
                          const gir_graph *graph, const gir_pass_options *options,
                          gir_diags *diags) {
  gir_status status = GIR_OK;
  for (*out = NULL; *passes && status == GIR_OK; passes++) {
    gir_graph *before = *out;
    *out = NULL;
    status = gir_pass_run(out, *passes, before ? before : graph, options, diags);
    gir_graph_free(before);
  }
  return status;
}
