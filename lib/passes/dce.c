/* -dce: drops the ops that no output needs, and the stored weights that nothing reads. */
#include "ops/ops.h"
#include "passes/passes.h"
#include "passes/rewriter.h"

typedef struct dce_state {
  bool *is_live; /* By old value. */
} dce_state;

/* gir cannot tell what else an opaque op does. */
static bool is_needed(const bool *is_live, const gir_op *op) {
  for (uint32_t i = 0; i < op->result_count; i++)
    if (is_live[op->first_result + i])
      return true;
  return gir_op_is(op, &gir_op_opaque);
}

static void mark_live(bool *is_live, const gir_graph *graph) {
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
    for (size_t i = 0; i < op->operand_count; i++)
      is_live[op->operands[i]] = true;
  }
}

static gir_status prepare(gir_rewriter *rw) {
  dce_state *state = rw->state;
  state->is_live = GIR_ARENA_NEW(&rw->scratch, bool, rw->old->values.count);
  bool *skipped = GIR_ARENA_NEW(&rw->scratch, bool, rw->old->inputs.count);
  if (!state->is_live || !skipped)
    return gir_out_of_memory(rw->diags);
  mark_live(state->is_live, rw->old);

  /* A caller supplies the other inputs, and may go on doing so. */
  for (size_t i = 0; i < rw->old->inputs.count; i++) {
    const gir_input *input = &rw->old->inputs.items[i];
    skipped[i] =
        input->data && gir_value_is_weight(rw->old, input->value) && !state->is_live[input->value];
  }
  rw->skipped_inputs = skipped;
  return GIR_OK;
}

static gir_status rewrite(gir_rewriter *rw, const gir_op *op) {
  const dce_state *state = rw->state;
  return is_needed(state->is_live, op) ? gir_rewriter_keep(rw, op) : GIR_OK;
}

const gir_pass_def gir_pass_dce = {
    .name = "dce",
    .summary = "Remove ops and stored weights that no output needs.",
    .state_size = sizeof(dce_state),
    .prepare = prepare,
    .rewrite = rewrite,
};
