#include "cost/schedule/sharing.h"

#include "cost/framework/fusion/liger.h"

static gir_status fuse(gir_fused_ops *out, const gir_scenario *scenario, gir_diags *diags) {
  const gir_graph *graph = out->layout->graph;
  const gir_options *o = &scenario->options;
  out->ops = GIR_ARENA_NEW(out->arena, gir_fused_op, graph->ops.count);
  bool splits_layers = gir_splits_layers(scenario);
  const gir_framework *framework = scenario->framework;
  if (!out->ops || (framework->fuse           ? !framework->fuse(out, splits_layers)
                    : framework->fuse_by_hand ? !framework->fuse_by_hand(out)
                                              : o->liger && !gir_fuse_rotations(out)))
    return gir_out_of_memory(diags);
  /* Liger leaves a loss that it cannot fuse as it is. */
  if (scenario->fuses_loss && !gir_chunk_loss(out) && !o->liger)
    return gir_error(diags, gir_context_location(graph->context, 0),
                     "--loss fused-cross-entropy needs logits that come from a linear layer; use "
                     "--loss cross-entropy");
  return GIR_OK;
}

gir_status gir_share_kernels(gir_fused_ops *out, gir_arena *arena, gir_layout *layout,
                             const gir_scenario *scenario, gir_diags *diags) {
  *out = (gir_fused_ops){layout, arena};
  if (gir_shares_kernels(scenario) || scenario->framework->fuse_by_hand)
    GIR_TRY(fuse(out, scenario, diags));
  if (scenario->framework->hold)
    GIR_TRY(scenario->framework->hold(layout, diags));
  if (scenario->options.liger && !scenario->framework->fuse) {
    gir_overwrite_dead_operands(out, NULL);
    gir_overwrite_as_liger_does(layout);
  }
  return GIR_OK;
}
