/* The operands of an attention op: q, k and v, then a mask and then sinks, if it has them. */
#ifndef GIR_OPS_ATTENTION_H
#define GIR_OPS_ATTENTION_H

#include "ops/emit.h"

static inline bool gir_attention_has_sinks(const gir_op *op) { return gir_op_bool(op, "sinks"); }
static inline bool gir_attention_has_mask(const gir_op *op) {
  return op->operand_count > 3U + gir_attention_has_sinks(op);
}
/* Integers in the mask's place give each query's position among the keys. */
static inline bool gir_mask_holds_positions(const gir_type *mask) { return mask->dtype == GIR_I64; }
/* Of that list of the op's operands. GIR_NO_VALUE if it has none. */
static inline gir_value gir_attention_sinks(const gir_op *op, const gir_value *operands) {
  return gir_attention_has_sinks(op) ? operands[op->operand_count - 1] : GIR_NO_VALUE;
}
/* It is a decode step on latents, which takes a kernel that libraries have for nothing else. */
static inline bool gir_attention_is_absorbed(const gir_op *op) {
  return gir_op_word_is(op, "cache", "absorbed");
}

/* The op on other operands, with a mask that stands for its causality and window. `heads` has q, k
 * and v; `mask` and `sinks` may be GIR_NO_VALUE, and `extra` zeroed. */
gir_value gir_attend_with_mask(gir_builder *b, const gir_op *op, const gir_value *heads,
                               gir_value mask, gir_value sinks, gir_attr extra);

#endif
