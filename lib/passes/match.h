/* What the passes that match a pattern of a few ops share. */
#ifndef GIR_PASSES_MATCH_H
#define GIR_PASSES_MATCH_H

#include "passes/rewriter.h"

/* The producer of an operand, if it is of the same phase and `op` is all that needs its one result.
 * `uses` is from gir_graph_count_uses. */
static inline const gir_op *gir_private_producer(const gir_graph *graph, const uint32_t *uses,
                                                 const gir_op *op, size_t index) {
  const gir_op *producer = gir_value_producer(graph, op->operands[index]);
  bool is_private = producer && producer->result_count == 1 && uses[op->operands[index]] == 1 &&
                    producer->tags->phase == op->tags->phase;
  return is_private ? producer : NULL;
}

/* For an op with one result, and what a rule made of it: GIR_NO_VALUE if it did not apply. Symbolic
 * dims that are equal only by an assumption may come out spelled another way; then the op stays. */
static inline gir_status gir_replace_or_keep(gir_rewriter *rw, const gir_op *op, gir_value value) {
  if (value == GIR_NO_VALUE || gir_rewriter_type(rw, value) != gir_op_result_type(rw->old, op, 0))
    return gir_rewriter_keep(rw, op);
  return gir_rewriter_map(rw, op->first_result, value);
}

#endif
