/* -fuse-bias: adding a vector along the channels of a matmul or a convolution becomes its bias. */
#include "ops/emit.h"
#include "passes/match.h"
#include "passes/passes.h"

typedef struct bias_state {
  const uint32_t *uses;
} bias_state;

static gir_status prepare(gir_rewriter *rw) {
  bias_state *state = rw->state;
  state->uses = gir_graph_count_uses(&rw->scratch, rw->old);
  return state->uses ? GIR_OK : gir_out_of_memory(rw->diags);
}

/* Whether `bias` has one element for each position along one axis of the result, and no more. */
static bool runs_along(const gir_type *bias, const gir_type *result, size_t axis) {
  size_t skipped = result->rank - bias->rank;
  for (size_t i = 0; i < bias->rank; i++)
    if (bias->dims[i] != (skipped + i == axis ? result->dims[axis] : 1))
      return false;
  return skipped <= axis;
}

static gir_value absorb(gir_rewriter *rw, const gir_op *add, size_t side) {
  const bias_state *state = rw->state;
  const gir_op *product = gir_private_producer(rw->old, state->uses, add, side);
  const gir_type *type = gir_op_result_type(rw->old, add, 0);
  bool is_conv = gir_op_is(product, &gir_op_conv) || gir_op_is(product, &gir_op_conv_transpose);
  if (!(is_conv || gir_op_is(product, &gir_op_matmul)) || product->operand_count != 2 ||
      gir_op_result_type(rw->old, product, 0) != type || type->rank == 0)
    return GIR_NO_VALUE;
  size_t axis = is_conv ? 1 : type->rank - 1;
  if (!runs_along(gir_op_operand_type(rw->old, add, 1 - side), type, axis))
    return GIR_NO_VALUE;

  rw->builder->tags = product->tags;
  gir_value bias = gir_rewriter_operand(rw, add, 1 - side);
  if (is_conv)
    bias = gir_reshape(rw->builder, bias, GIR_DIMS(type->dims[axis]));
  return gir_emit(
      rw->builder, product->def,
      GIR_VALUES(gir_rewriter_operand(rw, product, 0), gir_rewriter_operand(rw, product, 1), bias),
      product->details->attrs);
}

static gir_status rewrite(gir_rewriter *rw, const gir_op *op) {
  if (!gir_op_is(op, &gir_op_add))
    return gir_rewriter_keep(rw, op);
  gir_value value = absorb(rw, op, 0);
  return gir_replace_or_keep(rw, op, value != GIR_NO_VALUE ? value : absorb(rw, op, 1));
}

const gir_pass_def gir_pass_fuse_bias = {
    .name = "fuse-bias",
    .summary = "Make an added vector the bias of the matmul or convolution before it.",
    .state_size = sizeof(bias_state),
    .prepare = prepare,
    .rewrite = rewrite,
    .cleanup = &gir_pass_dce,
};
