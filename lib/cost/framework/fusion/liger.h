/* What Liger's kernels do that the graph of -liger does not show. */
#ifndef GIR_COST_FRAMEWORK_FUSION_LIGER_H
#define GIR_COST_FRAMEWORK_FUSION_LIGER_H

#include "cost/framework/fusion/fused_ops.h"

/* Makes one kernel of each rotary embedding, and one of its gradient. False if memory is short. */
bool gir_fuse_rotations(gir_fused_ops *fused);
/* A norm's gradient takes the place of the one that came in, and a gated activation's those of its
 * two saved operands. */
void gir_overwrite_as_liger_does(gir_layout *layout);

#endif
