/* torch.matmul copies an operand whose batch axes do not merge, and autograd saves that copy. This
 * changes memory where the operand is a part of a fused projection, as the keys of a Swin block
 * are: the projection is freed, and only the parts that the matmuls read are kept. */
#include "ops/emit.h"
#include "passes/rewriter.h"
#include "passes/training/training.h"

enum { MOST_VIEWS = 8 };

static bool moves_batch_axes(const gir_op *transpose) {
  gir_dims order = gir_op_dims(transpose, "perm");
  for (size_t axis = 0; axis + 2 < order.count; axis++)
    if (order.items[axis] != (gir_dim)axis)
      return true;
  return false;
}

static bool is_heads_of_part(const gir_graph *graph, gir_value value) {
  const gir_type *type = gir_value_type(graph, value);
  if (type->rank < 4 || type->dims[0] == 1 || type->dims[1] == 1)
    return false;
  bool is_part = false, is_permuted = false;
  const gir_op *view = gir_value_producer(graph, value);
  for (int i = 0; i < MOST_VIEWS && view && view->def->alias; i++) {
    is_part |= gir_op_is(view, &gir_op_slice);
    is_permuted |= gir_op_is(view, &gir_op_transpose) && moves_batch_axes(view);
    view = gir_value_producer(graph, view->operands[0]);
  }
  return is_part && is_permuted && view;
}

static gir_status rewrite(gir_rewriter *rw, const gir_op *op) {
  gir_value *operands = gir_op_is(op, &gir_op_matmul) ? gir_rewriter_operands(rw, op) : NULL;
  if (!operands)
    return gir_rewriter_keep(rw, op);
  for (size_t i = 0; i < 2; i++)
    if (is_heads_of_part(rw->old, op->operands[i]))
      operands[i] = gir_unary(rw->builder, &gir_op_copy, operands[i]);
  return gir_rewriter_keep_with_operands(rw, op, operands);
}

const gir_pass_def gir_pass_copy_heads = {"copy-heads", .rewrite = rewrite};
