/* Which results can be written over a param, a state input or an operand. */
#ifndef GIR_ANALYSIS_OVERWRITES_H
#define GIR_ANALYSIS_OVERWRITES_H

#include "ops/ops.h"

/* Whether each element of a result depends only on the same element of each operand. */
static inline bool gir_op_maps_elements(const gir_op *op) {
  return gir_op_has_trait(op, GIR_ELEMENTWISE) || gir_op_is(op, &gir_op_fused_elementwise);
}

/* By value: the value whose storage it can take, or GIR_NO_VALUE. An output can take that of the
 * input that it is written `into`, or else that of a state which its producer updates. So can the
 * steps of a chain of such updates. The result of an op with the tag `in_place` can take its first
 * operand's. NULL if memory is short. */
gir_value *gir_find_overwrites(gir_arena *arena, const gir_graph *graph);

#endif
