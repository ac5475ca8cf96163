/* -merge-concats: a concat takes in the operands of those nested in it along the same axis, as far
 * as one launch can carry them. */
#include "ops/emit.h"
#include "passes/launch.h"
#include "passes/match.h"
#include "passes/passes.h"
#include "passes/scatter.h"

typedef struct merge_state {
  bool *is_absorbed; /* By old value. */
  GIR_VEC(gir_value) pending, operands;
} merge_state;

static gir_status prepare(gir_rewriter *rw) {
  merge_state *state = rw->state;
  const gir_graph *graph = rw->old;
  const uint32_t *uses = gir_graph_count_uses(&rw->scratch, graph);
  uint32_t *widths = GIR_ARENA_NEW(&rw->scratch, uint32_t, graph->values.count);
  state->is_absorbed = GIR_ARENA_NEW(&rw->scratch, bool, graph->values.count);
  if (!uses || !widths || !state->is_absorbed)
    return gir_out_of_memory(rw->diags);

  GIR_FOR_EACH_OP (op, graph) {
    if (!gir_op_is(op, &gir_op_concat))
      continue;
    size_t capacity = gir_launch_capacity(rw->options, gir_op_result_type(graph, op, 0)->rank);
    size_t width = op->operand_count;
    for (size_t i = 0; i < op->operand_count; i++) {
      const gir_op *inner = gir_private_producer(graph, uses, op, i);
      if (gir_op_is(inner, &gir_op_concat) &&
          gir_concat_axis(graph, inner) == gir_concat_axis(graph, op) &&
          width - 1 + widths[inner->first_result] <= capacity) {
        width += widths[inner->first_result] - 1;
        state->is_absorbed[inner->first_result] = true;
      }
    }
    widths[op->first_result] = (uint32_t)width;
  }
  return GIR_OK;
}

/* Depth first, so that an inner concat's operands stand where it stood. */
static bool flatten(gir_rewriter *rw, const gir_op *op) {
  merge_state *state = rw->state;
  state->operands.count = 0;
  if (!GIR_VEC_PUSH(&state->pending, op->first_result))
    return false;
  while (state->pending.count > 0) {
    gir_value old = state->pending.items[--state->pending.count];
    if (old != op->first_result && !state->is_absorbed[old]) {
      if (!GIR_VEC_PUSH(&state->operands, gir_rewriter_value(rw, old)))
        return false;
      continue;
    }
    const gir_op *concat = gir_value_producer(rw->old, old);
    for (size_t i = concat->operand_count; i-- > 0;)
      if (!GIR_VEC_PUSH(&state->pending, concat->operands[i]))
        return false;
    if (concat != op)
      gir_rewriter_remark(rw, concat, "merged %%%s into %%%s", gir_value_name(rw->old, old),
                          gir_value_name(rw->old, op->first_result));
  }
  return true;
}

static gir_status rewrite(gir_rewriter *rw, const gir_op *op) {
  const merge_state *state = rw->state;
  if (!gir_op_is(op, &gir_op_concat))
    return gir_rewriter_keep(rw, op);
  if (state->is_absorbed[op->first_result])
    return GIR_OK;
  if (!flatten(rw, op))
    return gir_out_of_memory(rw->diags);
  gir_values operands = {state->operands.items, state->operands.count};
  return gir_rewriter_map(rw, op->first_result,
                          gir_concat(rw->builder, operands, gir_op_dim(op, "dim")));
}

static void release(void *untyped) {
  merge_state *state = untyped;
  GIR_VEC_FREE(&state->pending);
  GIR_VEC_FREE(&state->operands);
}

const gir_pass_def gir_pass_merge_concats = {
    .name = "merge-concats",
    .summary = "Flatten concats that are nested along one axis.",
    .state_size = sizeof(merge_state),
    .prepare = prepare,
    .rewrite = rewrite,
    .release = release,
};
