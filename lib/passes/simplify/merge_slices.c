/* -merge-slices: neighbouring slices of one tensor, side by side in a concat or a scatter, become
 * one slice. */
#include "ops/ops.h"
#include "passes/match.h"
#include "passes/parts.h"
#include "passes/passes.h"
#include "passes/scatter.h"

/* Extends `run` along the axis, if `next` starts where it ends. */
static bool extend(gir_part *run, gir_rewriter *rw, gir_part next, size_t axis) {
  if (run->value != next.value)
    return false;
  gir_span first = gir_part_span(rw, *run, axis), second = gir_part_span(rw, next, axis);
  gir_dim length = gir_dim_mul(rw->context, first.extent, gir_dim_of(first.step));
  if (first.step != second.step || second.first != gir_dim_add(rw->context, first.first, length))
    return false;

  gir_span both = {first.first, gir_dim_add(rw->context, first.extent, second.extent), first.step};
  gir_part merged = *run;
  if (!gir_part_set_span(&merged, rw, axis, both) || !gir_part_set_span(&next, rw, axis, both) ||
      !gir_part_equal(rw, merged, next))
    return false;
  *run = merged;
  return true;
}

/* Operands `first` up to `end` are the one part `run`. */
static void add_run(gir_rewriter *rw, const gir_op *op, gir_part run, size_t first, size_t end) {
  if (end - first == 1)
    run = (gir_part){gir_rewriter_operand(rw, op, first), gir_op_view(op, first)};
  else if (!gir_op_has_trait(op, GIR_TAKES_VIEWS))
    run = (gir_part){gir_part_emit(rw, run)};
  gir_parts_add(rw->state, rw->builder, run);
}

static gir_status rewrite(gir_rewriter *rw, const gir_op *op) {
  if (!gir_op_is(op, &gir_op_concat) && !gir_op_is_scatter(op))
    return gir_keep_flattening_slices(rw, op);

  gir_parts *parts = rw->state;
  gir_parts_clear(parts);
  size_t axis = gir_concat_axis(rw->old, op), first = 0;
  gir_part run = gir_operand_part(rw, op, 0);
  for (size_t i = 1; i < op->operand_count; i++) {
    gir_part next = gir_operand_part(rw, op, i);
    if (!extend(&run, rw, next, axis)) {
      add_run(rw, op, run, first, i);
      run = next;
      first = i;
    }
  }
  add_run(rw, op, run, first, op->operand_count);
  GIR_TRY(rw->builder->status);
  if (parts->values.count == op->operand_count)
    return gir_rewriter_keep(rw, op);

  gir_rewriter_remark(rw, op, "merged the %" PRIu32 " inputs of %%%s into %zu", op->operand_count,
                      gir_value_name(rw->old, op->first_result), parts->values.count);
  if (parts->values.count == 1 && gir_op_is(op, &gir_op_concat))
    return gir_replace_or_keep(rw, op, parts->values.items[0]);
  gir_op_spec spec = {.def = op->def, .attrs = op->details->attrs};
  return gir_replace_or_keep(rw, op, gir_parts_build(parts, rw->builder, spec));
}

static void release(void *state) { gir_parts_free(state); }

const gir_pass_def gir_pass_merge_slices = {
    .name = "merge-slices",
    .summary = "Merge neighbouring slices of one tensor that are concatenated again.",
    .state_size = sizeof(gir_parts),
    .rewrite = rewrite,
    .release = release,
    .cleanup = &gir_pass_dce,
};
