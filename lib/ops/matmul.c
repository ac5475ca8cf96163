/* matmul and integer_matmul. */
#include "ops/quantization.h"
#include "ops/rules.h"
#include "ops/shaping.h"

static gir_dims batch_dims(const gir_type *type) {
  return (gir_dims){type->dims, type->rank > 2 ? type->rank - 2 : 0};
}

static gir_status product_shape(gir_shape *out, gir_infer *in) {
  const gir_type *a = in->operands[0], *b = in->operands[1];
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
  *out = shape;
  return GIR_OK;
}

static gir_status infer_matmul(gir_infer *in) {
  gir_shape shape;
  GIR_TRY(gir_check_operands(in, GIR_NUMBERS));
  GIR_TRY(product_shape(&shape, in));
  if (in->operand_count > 2)
    GIR_TRY(gir_check_broadcasts_to(in, 2, "the bias", gir_shape_dims(&shape)));
  return gir_infer_result(in, in->operands[0]->dtype, gir_shape_dims(&shape));
}

static gir_counts count_matmul(const gir_graph *graph, const gir_op *op) {
  const gir_type *a = gir_op_operand_type(graph, op, 0);
  return gir_count_products(graph, op, gir_result_elements(graph, op) * a->dims[a->rank - 1]);
}

/* Puts an axis of length 1 before the last `after` axes. */
static gir_value with_unit_axis(gir_builder *b, gir_value x, size_t after) {
  return gir_reshape_axes(b, x, gir_builder_type_of(b, x)->rank - after, 0, GIR_DIMS(1));
}

static gir_value as_rows(gir_builder *b, gir_value x) {
  const gir_type *type = gir_builder_type_of(b, x);
  if (type->rank <= 2)
    return x;
  gir_dim rows = gir_dim_product(b->context, (gir_dims){type->dims, type->rank - 1});
  return gir_reshape(b, x, GIR_DIMS(rows, type->dims[type->rank - 1]));
}

static gir_value right_gradient(gir_backward *g, gir_value left, gir_value dy) {
  gir_builder *b = g->builder;
  const gir_type *right = gir_forward_type(g, 1);
  if (right->rank <=
      2) { /* One product sums over the batch, with no copy of the weight for each. */
    left = as_rows(b, left);
    dy = as_rows(b, dy);
  }
  gir_value gradient = gir_matmul(b, gir_swap_axes(b, left, -1, -2), dy);
  return right->rank == 1 ? gir_reshape(b, gradient, gir_type_dims(right)) : gradient;
}

static void matmul_gradient(gir_backward *g) {
  gir_builder *b = g->builder;
  gir_value left = g->op->operands[0], right = g->op->operands[1], dy = g->dy[0];
  size_t right_rank = gir_forward_type(g, 1)->rank;
  if (gir_wants(g, 2))
    g->dx[2] = dy;
  if (right_rank == 1) {
    right = with_unit_axis(b, right, 0);
    dy = with_unit_axis(b, dy, 0);
  }
  if (gir_forward_type(g, 0)->rank == 1) {
    left = with_unit_axis(b, left, 1);
    dy = with_unit_axis(b, dy, 1);
  }
  /* Autograd begins with the right factor, unless there is a bias. */
  bool has_bias = g->op->operand_count > 2;
  if (g->wanted[1] && !has_bias)
    g->dx[1] = right_gradient(g, left, dy);
  if (g->wanted[0])
    g->dx[0] = gir_matmul(b, dy, gir_swap_axes(b, right, -1, -2));
  if (g->wanted[1] && has_bias)
    g->dx[1] = right_gradient(g, left, dy);
}

const gir_op_def gir_op_matmul = {
    .name = "matmul",
    .summary =
        "`a, b, bias?`: the matrix product, batched as in NumPy, plus a bias that broadcasts "
        "to the result.",
    .operands = {2, 3},
    .traits = GIR_PURE,
    .kernel = GIR_KERNEL_MATMUL,
    .infer = infer_matmul,
    .gradient = matmul_gradient,
    .sharding = &gir_shard_matmul,
    .count = count_matmul,
};

static gir_status infer_integer_matmul(gir_infer *in) {
  gir_shape shape;
  GIR_TRY(product_shape(&shape, in));
  return gir_infer_integer_product(in, &shape);
}

static gir_counts count_integer_matmul(const gir_graph *graph, const gir_op *op) {
  const gir_type *a = gir_op_operand_type(graph, op, 0);
  return gir_count_integer_product(graph, op, a->dims[a->rank - 1]);
}

const gir_op_def gir_op_integer_matmul = {
    .name = "integer_matmul",
    .summary =
        "`a, b, a_zero, b_zero, a_scale?, b_scale?, bias?, y_scale?, y_zero?`: the i32 matmul of "
        "8-bit factors less their zero points. The scales make it a float, and the last two "
        "operands "
        "quantize that. An i32 bias is added before the scales, and a float one after them. "
        "All from `a_scale` on broadcast to the result.",
    .operands = {GIR_LEFT_SCALE, GIR_INTEGER_PRODUCT_OPERANDS},
    .traits = GIR_PURE,
    .kernel = GIR_KERNEL_MATMUL,
    .infer = infer_integer_matmul,
    .count = count_integer_matmul,
};
