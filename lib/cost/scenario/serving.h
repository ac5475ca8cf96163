/* The part of a scenario that concerns a server, and limits on latency. */
#ifndef GIR_COST_SCENARIO_SERVING_H
#define GIR_COST_SCENARIO_SERVING_H

#include "cost/scenario/scenario.h"

/* Refuses a load that is incomplete or of no use, and fills in the server's defaults. */
gir_status gir_resolve_serving(gir_scenario *scenario, gir_assumed *assumed, gir_diags *diags);

/* The meshes for inference on `--plan` devices that have the axes which `--mesh` gives. */
typedef struct gir_mesh_walk {
  gir_degrees given;
  int64_t devices, tp, pp;
  int ep_choice, ep_choices;
} gir_mesh_walk;

gir_mesh_walk gir_walk_meshes(const gir_options *options, bool has_experts);
/* False after the last. */
bool gir_next_mesh(gir_mesh_walk *walk, gir_degrees *out);

#endif
