#include "analysis/active_params.h"

#include "ops/ops.h"

enum { WEIGHT = 1, EXPERTS, MOST_STEPS_TO_PARAM = 8 };

/* Looks through views, casts, dequantizing and the sum with an adapter. */
static gir_value stored_as(const gir_graph *graph, gir_value value) {
  const gir_op *op = gir_value_producer(graph, value);
  for (int i = 0; op && op->operand_count > 0 && i < MOST_STEPS_TO_PARAM; i++)
    op = gir_value_producer(graph, value = op->operands[0]);
  return value;
}

gir_used_share *gir_find_used_shares(gir_arena *arena, const gir_graph *graph) {
  gir_used_share *shares = GIR_ARENA_NEW(arena, gir_used_share, graph->values.count + 1);
  const uint32_t *uses = gir_graph_count_uses(arena, graph);
  if (!shares || !uses)
    return NULL;
  for (size_t i = 0; i < graph->values.count; i++)
    shares[i] = (gir_used_share){uses[i] > 0, 1};
  /* The list of each row's expert takes the share too, and passes it to the biases that it picks.
   */
  GIR_FOR_EACH_OP (op, graph) {
    if (!gir_op_is(op, &gir_op_grouped_matmul) || op->tags->phase != GIR_PHASE_FORWARD)
      continue;
    gir_dim count = gir_op_operand_type(graph, op, WEIGHT)->dims[0];
    if (gir_dim_is_static(count) && count > gir_op_dim(op, "picks"))
      shares[op->operands[EXPERTS]] = shares[stored_as(graph, op->operands[WEIGHT])] =
          (gir_used_share){gir_op_dim(op, "picks"), count};
  }
  GIR_FOR_EACH_OP (op, graph)
    if (gir_op_is(op, &gir_op_gather) && shares[op->operands[1]].count > 1)
      shares[stored_as(graph, op->operands[0])] = shares[op->operands[1]];
  return shares;
}
