/* -cse: an op that repeats an earlier one is replaced by it. Operands arrive already merged, so one
 * sweep reaches the fixed point. */
#include "analysis/joins.h"
#include "ops/ops.h"
#include "passes/numbering.h"
#include "passes/passes.h"
#include "passes/rewriter.h"

typedef struct cse_state {
  gir_table seen; /* Of old ops, by index. */
  gir_numbering numbering;
  GIR_VEC(uint32_t) numbers; /* By old op, for those that need one. */
  gir_join_place *places;    /* By old value; NULL if the graph has no join. */
} cse_state;

static bool has_join(const gir_graph *graph) {
  GIR_FOR_EACH_OP (op, graph)
    if (gir_op_is(op, &gir_op_join))
      return true;
  return false;
}

static gir_status prepare(gir_rewriter *rw) {
  cse_state *state = rw->state;
  if (!gir_table_reserve(&state->seen, rw->old->ops.count))
    return gir_out_of_memory(rw->diags);
  if (!has_join(rw->old))
    return GIR_OK;
  state->places = gir_find_join_places(&rw->scratch, rw->old);
  return state->places ? GIR_OK : gir_out_of_memory(rw->diags);
}

/* Most ops can be compared by address, but these can be spelled in several ways. */
static bool needs_number(const gir_op *op) {
  const gir_details *details = op->details;
  return details->body || details->views || (details->attrs.count > 0 && op->operand_count > 0);
}

static uint64_t hash_op(const gir_rewriter *rw, const gir_op *op) {
  uint64_t hash = gir_hash_pointer(gir_hash_pointer(op->tags->phase, op->def), op->details);
  if (gir_op_has_trait(op, GIR_TYPED_BY_CALLER))
    hash = gir_hash_pointer(hash, gir_op_result_type(rw->old, op, 0));
  bool swap = gir_op_has_trait(op, GIR_COMMUTATIVE) &&
              gir_rewriter_operand(rw, op, 0) > gir_rewriter_operand(rw, op, 1);
  for (size_t i = 0; i < op->operand_count; i++)
    hash = gir_hash_mix(hash, gir_rewriter_operand(rw, op, swap ? 1 - i : i));
  return hash;
}

static bool same_operands(const gir_rewriter *rw, const gir_op *a, const gir_op *b) {
  bool swap = gir_op_has_trait(a, GIR_COMMUTATIVE) &&
              gir_rewriter_operand(rw, a, 0) != gir_rewriter_operand(rw, b, 0);
  for (size_t i = 0; i < a->operand_count; i++)
    if (gir_rewriter_operand(rw, a, i) != gir_rewriter_operand(rw, b, swap ? 1 - i : i))
      return false;
  return true;
}

static bool same_op(const gir_rewriter *rw, const gir_op *a, const gir_op *b) {
  const cse_state *state = rw->state;
  if (a->def != b->def || a->tags->phase != b->tags->phase || a->result_count != b->result_count)
    return false;
  if (needs_number(a) || needs_number(b))
    return needs_number(a) && needs_number(b) &&
           state->numbers.items[gir_op_index(rw->old, a)] ==
               state->numbers.items[gir_op_index(rw->old, b)];
  return a->details == b->details && a->operand_count == b->operand_count &&
         same_operands(rw, a, b) &&
         gir_op_result_type(rw->old, a, 0) == gir_op_result_type(rw->old, b, 0);
}

/* A value has one home, so two that are each written into a join must stay two. */
static bool both_have_places(const cse_state *state, const gir_op *a, const gir_op *b) {
  for (uint32_t i = 0; state->places && i < a->result_count; i++)
    if (state->places[a->first_result + i].join && state->places[b->first_result + i].join)
      return true;
  return false;
}

static gir_status merge(gir_rewriter *rw, const gir_op *op, const gir_op *earlier) {
  cse_state *state = rw->state;
  if (rw->options->verbose)
    gir_rewriter_remark(rw, op, "merged %%%s into %%%s", gir_value_name(rw->old, op->first_result),
                        gir_value_name(rw->old, earlier->first_result));
  for (uint32_t i = 0; i < op->result_count; i++) {
    gir_value old = op->first_result + i, survivor = earlier->first_result + i;
    if (state->places && state->places[old].join)
      state->places[survivor] = state->places[old];
    GIR_TRY(gir_rewriter_map(rw, old, gir_rewriter_value(rw, survivor)));
  }
  return GIR_OK;
}

static gir_status hash_number(uint64_t *out, gir_rewriter *rw, const gir_op *op) {
  cse_state *state = rw->state;
  size_t index = gir_op_index(rw->old, op);
  if (!GIR_VEC_EXTEND(&state->numbers, index + 1))
    return gir_out_of_memory(rw->diags);
  uint32_t *number = &state->numbers.items[index];
  bool numbered = op->details->body
                      ? gir_number_scalars(&state->numbering, rw->old, op, rw->map) &&
                            gir_number_results(number, &state->numbering, rw->old, op)
                      : gir_number_op(number, &state->numbering, rw->old, op, rw->map);
  *out = gir_hash_mix(0, *number);
  return numbered ? GIR_OK : gir_out_of_memory(rw->diags);
}

static gir_status rewrite(gir_rewriter *rw, const gir_op *op) {
  if (!gir_op_has_trait(op, GIR_PURE))
    return gir_rewriter_keep(rw, op);

  cse_state *state = rw->state;
  uint64_t hash;
  if (needs_number(op))
    GIR_TRY(hash_number(&hash, rw, op));
  else
    hash = hash_op(rw, op);

  gir_probe probe = gir_table_probe(&state->seen, hash);
  for (uint32_t index; gir_table_next(&index, &probe);) {
    const gir_op *earlier = &rw->old->ops.items[index];
    if (same_op(rw, op, earlier))
      return both_have_places(state, op, earlier) ? gir_rewriter_keep(rw, op)
                                                  : merge(rw, op, earlier);
  }
  if (!gir_table_insert(&state->seen, hash, (uint32_t)gir_op_index(rw->old, op)))
    return gir_out_of_memory(rw->diags);
  return gir_rewriter_keep(rw, op);
}

static void release(void *untyped) {
  cse_state *state = untyped;
  gir_table_free(&state->seen);
  gir_numbering_free(&state->numbering);
  GIR_VEC_FREE(&state->numbers);
}

const gir_pass_def gir_pass_cse = {
    .name = "cse",
    .summary = "Merge ops that compute the same thing.",
    .state_size = sizeof(cse_state),
    .prepare = prepare,
    .rewrite = rewrite,
    .release = release,
};

static gir_status rewrite_forward(gir_rewriter *rw, const gir_op *op) {
  return (op->tags->phase == GIR_PHASE_FORWARD ? rewrite : gir_rewriter_keep)(rw, op);
}

const gir_pass_def gir_pass_cse_forward = {
    .name = "cse-forward",
    .summary = "Merge forward ops that compute the same thing, and leave each param its gradient.",
    .state_size = sizeof(cse_state),
    .prepare = prepare,
    .rewrite = rewrite_forward,
    .release = release,
};
