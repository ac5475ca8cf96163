/* Elementwise ops on floats of different dtypes. PyTorch widens the operands as its kernel reads
 * them, so such an op is one fused_elementwise, and saves no wide copy for the backward pass. */
#ifndef GIR_OPS_PROMOTION_H
#define GIR_OPS_PROMOTION_H

#include "ops/backward.h"

/* The narrowest float dtype that holds both. */
gir_dtype gir_promote_floats(gir_dtype first, gir_dtype second);

/* The op itself if its float operands agree. */
gir_value gir_emit_promoted(gir_builder *b, const gir_op_def *def, gir_values operands,
                            gir_attrs attrs);

/* The add, sub, mul or div in a body that does nothing else but widen its operands; else NULL. */
const gir_op_def *gir_promoted_arithmetic(const gir_op *op);
/* For such an op. As in autograd, each gradient is computed wide, and the tape then narrows it. */
void gir_promoted_gradient(gir_backward *g);

#endif
