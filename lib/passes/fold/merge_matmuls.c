/* -merge-matmuls: matmuls of one input by stored matrices become one matmul by the matrices side by
 * side, and slices of its result. Without the data, the matrices would have to be concatenated at
 * every run, so they are left alone. */
#include "ops/constant.h"
#include "ops/emit.h"
#include "passes/fold/folder.h"
#include "passes/passes.h"

enum { MATRIX = 1, BIAS };

typedef struct merge_state {
  gir_folder folder;
  const gir_op **next; /* By old op: the next matmul that it can merge with. */
  GIR_VEC(gir_value) parts;
} merge_state;

static gir_dim columns_of(const gir_graph *graph, const gir_op *matmul) {
  return gir_op_operand_type(graph, matmul, MATRIX)->dims[1];
}

static bool can_merge(const gir_folder *folder, const gir_graph *graph, const gir_op *op) {
  if (!gir_op_is(op, &gir_op_matmul) || op->tags->phase != GIR_PHASE_FORWARD ||
      gir_op_operand_type(graph, op, MATRIX)->rank != 2)
    return false;
  if (op->operand_count > BIAS) {
    const gir_type *bias = gir_op_operand_type(graph, op, BIAS);
    if (bias->rank != 1 || bias->dims[0] != columns_of(graph, op))
      return false;
  }
  /* A weight that is needed elsewhere too would be stored twice, and a const spelled out. */
  for (size_t i = MATRIX; i < op->operand_count; i++) {
    const gir_op *constant = gir_value_producer(graph, op->operands[i]);
    bool is_stored =
        !constant || (gir_op_is(constant, &gir_op_const) && !gir_const_is_splat(constant));
    if (!is_stored || folder->uses[op->operands[i]] != 1 ||
        !gir_folder_knows(folder, op->operands[i]))
      return false;
  }
  return true;
}

static gir_status prepare(gir_rewriter *rw) {
  merge_state *state = rw->state;
  GIR_TRY(gir_folder_init(&state->folder, rw));
  /* By input, for those without a bias and those with one. */
  const gir_op **latest = GIR_ARENA_NEW(&rw->scratch, const gir_op *, 2 * rw->old->values.count);
  state->next = GIR_ARENA_NEW(&rw->scratch, const gir_op *, rw->old->ops.count);
  if (!latest || !state->next)
    return gir_out_of_memory(rw->diags);
  GIR_FOR_EACH_OP (op, rw->old) {
    if (!can_merge(&state->folder, rw->old, op))
      continue;
    const gir_op **previous = &latest[2 * (size_t)op->operands[0] + (op->operand_count > BIAS)];
    if (*previous)
      state->next[gir_op_index(rw->old, *previous)] = op;
    *previous = op;
  }
  return GIR_OK;
}

static const gir_op *next_of(const gir_rewriter *rw, const gir_op *op) {
  const merge_state *state = rw->state;
  return state->next[gir_op_index(rw->old, op)];
}

static gir_value side_by_side(gir_rewriter *rw, const gir_op *first, size_t operand) {
  merge_state *state = rw->state;
  state->parts.count = 0;
  for (const gir_op *op = first; op; op = next_of(rw, op)) {
    gir_value part = gir_folder_value(&state->folder, op->operands[operand]);
    if (!gir_builder_check_memory(rw->builder, GIR_VEC_PUSH(&state->parts, part)))
      return GIR_NO_VALUE;
  }
  gir_value all = gir_concat(rw->builder, (gir_values){state->parts.items, state->parts.count}, -1);
  return gir_folder_name_after(&state->folder, gir_fold(&state->folder, all),
                               first->operands[operand], "merged");
}

static gir_status merge(gir_rewriter *rw, const gir_op *first) {
  merge_state *state = rw->state;
  gir_value operands[] = {gir_rewriter_operand(rw, first, 0), GIR_NO_VALUE, GIR_NO_VALUE};
  for (size_t i = MATRIX; i < first->operand_count && i < GIR_COUNT_OF(operands); i++)
    operands[i] = side_by_side(rw, first, i);
  gir_value product = gir_emit(rw->builder, &gir_op_matmul,
                               (gir_values){operands, first->operand_count}, GIR_NO_ATTRS);
  gir_folder_name_after(&state->folder, product, first->first_result, "merged");

  gir_dim start = 0;
  for (const gir_op *op = first; op; op = next_of(rw, op)) {
    gir_range range = {start, start + columns_of(rw->old, op), 1};
    rw->builder->tags = op->tags;
    GIR_TRY(
        gir_rewriter_map(rw, op->first_result, gir_slice_axis(rw->builder, product, -1, range)));
    start = range.stop;
    if (op != first)
      gir_rewriter_remark(rw, op, "merged %%%s into the matmul of %%%s",
                          gir_value_name(rw->old, op->first_result),
                          gir_value_name(rw->old, first->first_result));
  }
  return GIR_OK;
}

static gir_status rewrite(gir_rewriter *rw, const gir_op *op) {
  if (gir_op_is(op, &gir_op_matmul) && gir_rewriter_value(rw, op->first_result) != GIR_NO_VALUE)
    return GIR_OK;
  return next_of(rw, op) ? merge(rw, op) : gir_rewriter_keep(rw, op);
}

static void release(void *untyped) {
  merge_state *state = untyped;
  gir_folder_free(&state->folder);
  GIR_VEC_FREE(&state->parts);
}

const gir_pass_def gir_pass_merge_matmuls = {
    .name = "merge-matmuls",
    .summary = "Merge matmuls of one input by stored weights, such as query, key and value.",
    .state_size = sizeof(merge_state),
    .prepare = prepare,
    .rewrite = rewrite,
    .release = release,
    .cleanup = &gir_pass_dce,
};
