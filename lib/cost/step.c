#include "cost/step.h"

gir_status gir_build_step(gir_graph **out, const gir_graph *graph, const gir_cost_options *options,
                          gir_diags *diags) {
  *out = NULL;
  if (options->train || options->chose_attention || options->step.converts_floats)
    return gir_error(diags, gir_context_location(graph->context, 0),
                     "this build has no training passes");
  return GIR_OK;
}
