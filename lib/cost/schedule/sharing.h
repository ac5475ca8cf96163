/* Which ops of a static graph share kernels under a scenario, and how long its storages live. */
#ifndef GIR_COST_SCHEDULE_SHARING_H
#define GIR_COST_SCHEDULE_SHARING_H

#include "cost/framework/fusion/fused_ops.h"
#include "cost/scenario/scenario.h"

/* `out->ops` is in the arena, or NULL if every op runs by itself. */
gir_status gir_share_kernels(gir_fused_ops *out, gir_arena *arena, gir_layout *layout,
                             const gir_scenario *scenario, gir_diags *diags);

#endif
