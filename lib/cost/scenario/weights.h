/* What --weights, --kv-cache and a quantized checkpoint resolve to. */
#ifndef GIR_COST_SCENARIO_WEIGHTS_H
#define GIR_COST_SCENARIO_WEIGHTS_H

#include "cost/scenario/scenario.h"

/* Fills in the scenario's `weights`, and the options that the graph's metadata decides. */
gir_status gir_resolve_weights(gir_scenario *scenario, gir_assumed *assumed, const gir_graph *graph,
                               gir_diags *diags);
/* Appends ", nf4 weights" and the like. */
void gir_describe_weights(gir_buffer *out, const gir_scenario *scenario);

/* Servers refuse a tp that cuts the blocks which share a scale. For others that is a warning. */
gir_status gir_check_cut_blocks(const gir_scenario *scenario, const gir_graph *graph,
                                gir_diags *diags);

#endif
