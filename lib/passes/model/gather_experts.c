/* -gather-experts: transformers' batched_mm, to which generate switches after the prefill. */
#include "ops/emit.h"
#include "passes/model/model.h"
#include "passes/rewriter.h"

enum { ROWS, WEIGHT, EXPERTS, OPERANDS };

static bool has_float_experts(const gir_op *op) {
  return gir_op_is(op, &gir_op_grouped_matmul) && op->operand_count == OPERANDS;
}

bool gir_can_gather_experts(const gir_graph *graph) {
  GIR_FOR_EACH_OP (op, graph)
    if (has_float_experts(op))
      return true;
  return false;
}

static gir_status rewrite(gir_rewriter *rw, const gir_op *op) {
  if (!has_float_experts(op))
    return gir_rewriter_keep(rw, op);
  gir_builder *b = rw->builder;
  const gir_dim *dims = gir_op_operand_type(rw->old, op, ROWS)->dims;
  gir_value rows =
      gir_reshape(b, gir_rewriter_operand(rw, op, ROWS), GIR_DIMS(dims[0], 1, dims[1]));
  gir_value weights = gir_binary(b, &gir_op_gather, gir_rewriter_operand(rw, op, WEIGHT),
                                 gir_rewriter_operand(rw, op, EXPERTS));
  rows = gir_matmul(b, rows, gir_swap_axes(b, weights, 1, 2));
  return gir_rewriter_map(rw, op->first_result,
                          gir_reshape(b, rows, gir_type_dims(gir_op_result_type(rw->old, op, 0))));
}

const gir_pass_def gir_pass_gather_experts = {
    .name = "gather-experts",
    .summary = "Copy each row's expert, and multiply by the copies in one batched matmul.",
    .rewrite = rewrite,
};
