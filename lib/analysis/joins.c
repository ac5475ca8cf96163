#include "analysis/joins.h"

#include "ops/ops.h"

gir_join_place *gir_find_join_places(gir_arena *arena, const gir_graph *graph) {
  gir_join_place *places = GIR_ARENA_NEW(arena, gir_join_place, graph->values.count);
  if (!places)
    return NULL;
  GIR_FOR_EACH_OP (op, graph) {
    if (!gir_op_is(op, &gir_op_join))
      continue;
    for (uint32_t i = 0; i < op->operand_count; i++) {
      gir_value value = op->operands[i];
      if (!places[value].join &&
          gir_op_has_trait(gir_value_producer(graph, value), GIR_WRITES_INTO_JOIN))
        places[value] = (gir_join_place){op, i};
    }
  }
  return places;
}
