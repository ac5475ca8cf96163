/* Which results are written straight into the buffer of a join. Needs no static shapes.
 *
 * A result has its own place in the first join that takes it, if its producer has the trait
 * GIR_WRITES_INTO_JOIN. Every other operand of a join costs a copy. */
#ifndef GIR_ANALYSIS_JOINS_H
#define GIR_ANALYSIS_JOINS_H

#include "ir/op_def.h"

typedef struct gir_join_place {
  const gir_op *join; /* NULL if the value has no place. */
  uint32_t operand;
} gir_join_place;

/* By value. NULL if memory is short. */
gir_join_place *gir_find_join_places(gir_arena *arena, const gir_graph *graph);

static inline bool gir_join_copies(const gir_join_place *places, const gir_op *join,
                                   size_t operand) {
  gir_join_place place = places[join->operands[operand]];
  return place.join != join || place.operand != operand;
}

#endif
