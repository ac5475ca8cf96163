/* A sum of two matrices, one of which is a product, becomes a matmul with the other as its bias.
 * The product then runs where the sum stood. For a tied head's gradient that is the end of the
 * backward pass, and the gradient of the logits lives until then. */
#include "ops/emit.h"
#include "passes/compile/compile.h"
#include "passes/rewriter.h"

static gir_status prepare(gir_rewriter *rw) {
  const uint32_t **uses = rw->state;
  *uses = gir_graph_count_uses(&rw->scratch, rw->old);
  return *uses ? GIR_OK : gir_out_of_memory(rw->diags);
}

static const gir_op *sole_source(const gir_rewriter *rw, gir_value value) {
  const uint32_t *const *uses = rw->state;
  return (*uses)[value] == 1 ? gir_value_producer(rw->old, value) : NULL;
}

/* GIR_NO_VALUE unless that operand is a product of two matrices, or the transpose of one. */
static gir_value add_to_product(gir_rewriter *rw, const gir_op *sum, size_t side) {
  const gir_op *product = sole_source(rw, sum->operands[side]);
  bool is_transposed = gir_op_is(product, &gir_op_transpose) &&
                       gir_axis(gir_op_dims(product, "perm").items[0], 2) == 1;
  if (is_transposed)
    product = sole_source(rw, product->operands[0]);
  if (!gir_op_is(product, &gir_op_matmul) || product->operand_count != 2 ||
      product->tags->phase != GIR_PHASE_BACKWARD ||
      gir_op_operand_type(rw->old, product, 0)->rank != 2 ||
      gir_op_operand_type(rw->old, product, 1)->rank != 2)
    return GIR_NO_VALUE;
  gir_value operands[] = {GIR_NO_VALUE, GIR_NO_VALUE, gir_rewriter_operand(rw, sum, 1 - side)};
  rw->builder->tags = product->tags;
  for (size_t i = 0; i < 2; i++)
    operands[i] = is_transposed
                      ? gir_swap_axes(rw->builder, gir_rewriter_operand(rw, product, 1 - i), 0, 1)
                      : gir_rewriter_operand(rw, product, i);
  return gir_emit(rw->builder, &gir_op_matmul, (gir_values){operands, 3}, product->details->attrs);
}

static gir_status rewrite(gir_rewriter *rw, const gir_op *op) {
  bool applies = gir_op_is(op, &gir_op_add) && gir_op_is_compiled(rw->old, op) &&
                 !rw->options->training.splits_layers && !rw->options->training.fuses_loss &&
                 gir_op_operand_type(rw->old, op, 0)->rank == 2 &&
                 gir_op_operand_type(rw->old, op, 0) == gir_op_operand_type(rw->old, op, 1);
  for (size_t side = 0; applies && side < 2; side++) {
    gir_value sum = add_to_product(rw, op, side);
    if (sum != GIR_NO_VALUE)
      return gir_rewriter_replace(rw, op, &sum);
  }
  return gir_rewriter_keep(rw, op);
}

const gir_pass_def gir_pass_fuse_addmm = {
    .name = "fuse-addmm",
    .summary = "Make one matmul of a product in the backward pass and a matrix that is added.",
    .state_size = sizeof(const uint32_t *),
    .prepare = prepare,
    .rewrite = rewrite,
};
