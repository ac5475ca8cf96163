/* -dce: drops the ops that no output needs, the unneeded parts of fused ops, and the stored weights
 * that nothing reads. */
#include "ops/language_model.h"
#include "ops/linear.h"
#include "ops/ops.h"
#include "passes/fusion.h"
#include "passes/passes.h"

typedef struct dce_state {
  bool *is_live;    /* By old value. */
  bool *is_trimmed; /* By old op: a fused op that holds something dead. */
  GIR_VEC(gir_value) yields;
  gir_fusion fusion;
} dce_state;

/* gir cannot tell what else an opaque op does. */
static bool is_needed(const bool *is_live, const gir_op *op) {
  for (uint32_t i = 0; i < op->result_count; i++)
    if (is_live[op->first_result + i])
      return true;
  return gir_op_is(op, &gir_op_opaque);
}

static gir_status mark_through_body(gir_rewriter *rw, const gir_op *op) {
  dce_state *state = rw->state;
  const gir_graph *body = op->details->body;
  bool *is_trimmed = &state->is_trimmed[gir_op_index(rw->old, op)];
  bool *is_live = GIR_ARENA_NEW(&rw->scratch, bool, body->values.count);
  if (!is_live)
    return gir_out_of_memory(rw->diags);
  for (uint32_t i = 0; i < op->result_count; i++) {
    is_live[body->outputs.items[i].value] |= state->is_live[op->first_result + i];
    *is_trimmed |= !state->is_live[op->first_result + i];
  }
  gir_fusion_mark_needed(is_live, rw->old, op);
  for (size_t i = 0; i < body->values.count; i++)
    *is_trimmed |= !is_live[i];
  for (size_t i = 0; i < op->operand_count; i++)
    state->is_live[op->operands[i]] |= is_live[body->inputs.items[i].value];
  return GIR_OK;
}

static gir_status mark_live(gir_rewriter *rw) {
  const gir_graph *graph = rw->old;
  bool *is_live = ((dce_state *)rw->state)->is_live;
  for (size_t i = 0; i < graph->outputs.count; i++) {
    const gir_output *output = &graph->outputs.items[i];
    is_live[output->value] = true;
    if (output->into != GIR_NO_VALUE)
      is_live[output->into] = true;
  }
  for (size_t index = graph->ops.count; index-- > 0;) {
    const gir_op *op = &graph->ops.items[index];
    if (!is_needed(is_live, op))
      continue;
    if (op->details->body)
      GIR_TRY(mark_through_body(rw, op));
    else
      for (size_t i = 0; i < op->operand_count; i++)
        is_live[op->operands[i]] = true;
  }
  return GIR_OK;
}

static gir_status prepare(gir_rewriter *rw) {
  dce_state *state = rw->state;
  state->is_live = GIR_ARENA_NEW(&rw->scratch, bool, rw->old->values.count);
  bool *skipped = GIR_ARENA_NEW(&rw->scratch, bool, rw->old->inputs.count);
  state->is_trimmed = GIR_ARENA_NEW(&rw->scratch, bool, rw->old->ops.count);
  if (!state->is_live || !skipped || !state->is_trimmed)
    return gir_out_of_memory(rw->diags);
  GIR_TRY(mark_live(rw));

  /* A caller supplies the other inputs, and may go on doing so. */
  for (size_t i = 0; i < rw->old->inputs.count; i++) {
    const gir_input *input = &rw->old->inputs.items[i];
    skipped[i] =
        input->data && gir_value_is_weight(rw->old, input->value) && !state->is_live[input->value];
  }
  rw->skipped_inputs = skipped;
  return GIR_OK;
}

static gir_status trim(gir_rewriter *rw, const gir_op *op) {
  dce_state *state = rw->state;
  const gir_output *outputs = op->details->body->outputs.items;
  state->yields.count = 0;
  for (uint32_t i = 0; i < op->result_count; i++)
    if (state->is_live[op->first_result + i] && !GIR_VEC_PUSH(&state->yields, outputs[i].value))
      return gir_out_of_memory(rw->diags);
  gir_value first = gir_fusion_copy_yielding(
      &state->fusion, rw, op, (gir_values){state->yields.items, state->yields.count});
  for (uint32_t i = 0, kept = 0; i < op->result_count; i++)
    if (state->is_live[op->first_result + i])
      GIR_TRY(gir_rewriter_map(rw, op->first_result + i, gir_later_result(first, kept++)));
  return GIR_OK;
}

static gir_status rewrite(gir_rewriter *rw, const gir_op *op) {
  const dce_state *state = rw->state;
  if (state->is_trimmed[gir_op_index(rw->old, op)])
    return trim(rw, op);
  return is_needed(state->is_live, op) ? gir_rewriter_keep(rw, op) : GIR_OK;
}

static void release(void *untyped) {
  dce_state *state = untyped;
  GIR_VEC_FREE(&state->yields);
  gir_fusion_free(&state->fusion);
}

const gir_pass_def gir_pass_dce = {
    .name = "dce",
    .summary = "Remove ops and stored weights that no output needs.",
    .state_size = sizeof(dce_state),
    .prepare = prepare,
    .rewrite = rewrite,
    .release = release,
};

static gir_status prepare_to_keep_weights(gir_rewriter *rw) {
  const dce_state *state = rw->state;
  bool *skipped = GIR_ARENA_NEW(&rw->scratch, bool, rw->old->inputs.count);
  GIR_TRY(skipped ? prepare(rw) : gir_out_of_memory(rw->diags));
  for (size_t i = 0; i < rw->old->inputs.count; i++) {
    const gir_input *input = &rw->old->inputs.items[i];
    /* Every decode step takes the position, so that one loop can drive any model. */
    bool is_position = strcmp(gir_value_name(rw->old, input->value), GIR_POSITION_IDS) == 0;
    skipped[i] = input->role == GIR_ROLE_INPUT && !state->is_live[input->value] && !is_position;
  }
  rw->skipped_inputs = skipped;
  gir_note_idle_layers(rw->builder, rw->old, state->is_live);
  return rw->builder->status;
}

const gir_pass_def gir_pass_drop_idle_towers = {
    .name = "drop-idle-towers",
    .state_size = sizeof(dce_state),
    .prepare = prepare_to_keep_weights,
    .rewrite = rewrite,
    .release = release,
};
