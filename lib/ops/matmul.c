/* matmul. */
#include "ops/rules.h"

static gir_dims batch_dims(const gir_type *type) {
  return (gir_dims){type->dims, type->rank > 2 ? type->rank - 2 : 0};
}

static gir_status infer_matmul(gir_infer *in) {
  const gir_type *a = in->operands[0], *b = in->operands[1];
  GIR_TRY(gir_check_operands(in, GIR_NUMBERS));
  GIR_TRY(gir_check_min_rank(in, 0, 1));
  GIR_TRY(gir_check_min_rank(in, 1, 1));
  gir_dim columns = a->dims[a->rank - 1], rows = b->dims[batch_dims(b).count];
  if (!gir_infer_same_dim(in, columns, rows))
    return gir_infer_error(in, "cannot multiply %s by %s: the inner dims %s and %s differ",
                           gir_infer_operand_text(in, 0), gir_infer_operand_text(in, 1),
                           gir_dim_text(in->context, columns), gir_dim_text(in->context, rows));
  gir_shape shape = gir_type_shape(a);
  shape.rank = batch_dims(a).count;
  if (!gir_infer_broadcast(in, &shape, batch_dims(b)))
    return gir_infer_error(in, "cannot broadcast the batch dims of %s with those of %s",
                           gir_infer_operand_text(in, 0), gir_infer_operand_text(in, 1));
  if (a->rank > 1)
    shape.dims[shape.rank++] = a->dims[a->rank - 2];
  if (b->rank > 1)
    shape.dims[shape.rank++] = b->dims[b->rank - 1];
  if (in->operand_count > 2)
    GIR_TRY(gir_check_broadcasts_to(in, 2, "the bias", gir_shape_dims(&shape)));
  return gir_infer_result(in, a->dtype, gir_shape_dims(&shape));
}

static gir_counts count_matmul(const gir_graph *graph, const gir_op *op) {
  const gir_type *a = gir_op_operand_type(graph, op, 0);
  return gir_count_products(graph, op, gir_result_elements(graph, op) * a->dims[a->rank - 1]);
}

const gir_op_def gir_op_matmul = {
    .name = "matmul",
    .summary =
        "`a, b, bias?`: the matrix product, batched as in NumPy, plus a bias that broadcasts "
        "to the result.",
    .operands = {2, 3},
    .traits = GIR_PURE,
    .infer = infer_matmul,
    .count = count_matmul,
};
