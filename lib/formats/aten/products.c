/* Matrix products and attention. */
#include "formats/aten/rules.h"
#include "ops/einsum.h"

static gir_value product(gir_aten *a) {
  gir_value x = gir_aten_operand(a, 0);
  return gir_matmul(a->b, x, gir_aten_operand(a, 1));
}

/* beta * bias + alpha * (x @ y). */
static gir_value biased_product(gir_aten *a) {
  gir_builder *b = a->b;
  double beta = gir_aten_real(a, "beta", 1), alpha = gir_aten_real(a, "alpha", 1);
  gir_value bias = gir_aten_operand(a, 0), x = gir_aten_operand(a, 1), y = gir_aten_operand(a, 2);
  if (alpha != 1)
    x = gir_mul(b, x, gir_scalar_like(b, x, alpha));
  if (beta == 0)
    return gir_matmul(b, x, y);
  if (beta != 1)
    bias = gir_mul(b, bias, gir_scalar_like(b, bias, beta));
  return gir_emit(b, &gir_op_matmul, GIR_VALUES(x, y, bias), GIR_NO_ATTRS);
}

static gir_value activated_product(gir_aten *a) {
  const gir_op_def *activation = gir_aten_integer(a, "use_gelu", 0) ? &gir_op_gelu : &gir_op_relu;
  return gir_unary(a->b, activation, biased_product(a));
}

static gir_value linear(gir_aten *a) {
  gir_aten_operands list = {{gir_aten_operand(a, 0)}, 1};
  gir_value weight = gir_aten_operand(a, 1);
  bool is_matrix = gir_shape_of(a->b, weight).rank > 1;
  gir_aten_push(&list, is_matrix ? gir_swap_axes(a->b, weight, 0, 1) : weight);
  if (gir_aten_has(a, "bias"))
    gir_aten_push(&list, gir_aten_named_operand(a, "bias"));
  return gir_aten_emit(a, &gir_op_matmul, &list, GIR_NO_ATTRS);
}

static gir_value bilinear(gir_aten *a) {
  gir_value left = gir_aten_operand(a, 0), right = gir_aten_operand(a, 1);
  gir_value weight = gir_aten_operand(a, 2);
  gir_value y = gir_einsum(a->b, "...i,oij,...j->...o", GIR_VALUES(left, weight, right));
  return gir_aten_has(a, "bias") ? gir_add(a->b, y, gir_aten_named_operand(a, "bias")) : y;
}

static gir_value outer(gir_aten *a) {
  gir_value column = gir_reshape(a->b, gir_aten_operand(a, 0), GIR_DIMS(-1, 1));
  return gir_mul(a->b, column, gir_aten_operand(a, 1));
}

static gir_value einsum(gir_aten *a) {
  gir_aten_argument equation = gir_aten_at(a, 0), list = gir_aten_at(a, 1);
  gir_value *operands = gir_aten_values(a, list.count);
  if (!operands || list.count == 0 || equation.kind != GIR_ATEN_STRING)
    return gir_aten_refuse(a);
  for (size_t i = 0; i < list.count; i++)
    operands[i] = gir_aten_cast(a, list.items[i], a->type->dtype);
  return gir_einsum(a->b, equation.string, (gir_values){operands, list.count});
}

/* x as a matrix, whose columns or rows are the axes to sum over. */
static gir_value as_matrix(gir_aten *a, gir_value x, gir_shape summed, bool are_columns) {
  gir_shape shape = gir_shape_of(a->b, x), order = {0};
  bool is_summed[GIR_MAX_RANK] = {0};
  gir_dim inner = 1;
  for (size_t i = 0; i < summed.rank; i++) {
    size_t axis = gir_aten_check_axis(a, summed.dims[i], shape.rank);
    is_summed[axis] = true;
    inner = gir_dim_mul(a->b->context, inner, shape.dims[axis]);
  }
  gir_push_dims(a->b, &order, &summed, 0, are_columns ? 0 : summed.rank);
  for (size_t axis = 0; axis < shape.rank; axis++)
    if (!is_summed[axis])
      gir_push_dim(a->b, &order, (gir_dim)axis);
  gir_push_dims(a->b, &order, &summed, 0, are_columns ? summed.rank : 0);
  x = gir_transpose(a->b, x, gir_shape_dims(&order));
  return gir_reshape(a->b, x, are_columns ? GIR_DIMS(-1, inner) : GIR_DIMS(inner, -1));
}

static gir_value tensor_product(gir_aten *a) {
  gir_value x = as_matrix(a, gir_aten_operand(a, 0), gir_aten_integers(a, "dims_self", 0), true);
  gir_value y = as_matrix(a, gir_aten_operand(a, 1), gir_aten_integers(a, "dims_other", 0), false);
  return gir_matmul(a->b, x, y);
}

/* Euclidean distances between rows, from their products and their lengths. */
static gir_value distances(gir_aten *a) {
  gir_builder *b = a->b;
  if (gir_aten_real(a, "p", 2) != 2)
    return gir_aten_refuse(a);
  gir_value x = gir_aten_operand(a, 0), y = gir_swap_axes(b, gir_aten_operand(a, 1), -2, -1);
  gir_value sum = gir_times(b, gir_matmul(b, x, y), -2);
  sum = gir_add(b, sum, gir_reduce(b, &gir_op_reduce_sum, gir_square(b, x), GIR_DIMS(-1), true));
  sum = gir_add(b, sum, gir_reduce(b, &gir_op_reduce_sum, gir_square(b, y), GIR_DIMS(-2), true));
  return gir_unary(b, &gir_op_sqrt, gir_unary(b, &gir_op_relu, sum));
}

/* gir's attention has no dropout, which changes no matmul. No schema has `window` or `history`:
 * they say what a mask was found to hold. */
static gir_value emit_attention(gir_aten *a, const gir_aten_operands *list, gir_attr extra) {
  bool has_scale = gir_aten_named(a, "scale").kind != GIR_ATEN_NONE;
  int64_t window = gir_aten_integer(a, "window", 0), history = gir_aten_integer(a, "history", -1);
  return gir_aten_emit(
      a, a->rule->def, list,
      GIR_ATTRS(gir_attr_bool("causal", window || gir_aten_integer(a, "is_causal", 0)),
                gir_attr_dim("window", window),
                history < 0 ? (gir_attr){"history"} : gir_attr_dim("history", history),
                has_scale ? gir_attr_float("scale", gir_aten_real(a, "scale", 1))
                          : (gir_attr){"scale"},
                extra));
}

static gir_value attention(gir_aten *a) {
  gir_aten_operands list = {
      {gir_aten_input(a, "query"), gir_aten_input(a, "key"), gir_aten_input(a, "value")}, 3};
  const gir_type *saved = a->call->results.count > 1 ? a->call->results.items[1] : NULL;
  bool saves = saved && saved->rank >= 3 && !gir_aten_is_empty(saved) && a->type->rank == 4;
  gir_aten_push_given(&list, a, "attn_mask attn_bias");
  gir_value y = emit_attention(a, &list, gir_attr_bool("statistics", saves));
  if (saves) {
    /* One of PyTorch's kernels pads the rows of its log-sum-exp. */
    gir_dim pads[6] = {[5] = gir_dim_sub(a->b->context, saved->dims[2], a->type->dims[2])};
    gir_aten_set_result(a, 1, gir_pad_with_zeros(a->b, gir_later_result(y, 1), pads, 3));
  }
  return y;
}

/* Gives x the result's axes before its last three, as one batch axis. */
static gir_value with_one_batch_axis(gir_aten *a, gir_value x) {
  gir_shape given = gir_shape_of(a->b, x), shape = gir_type_shape(a->type);
  for (; given.rank < 4 || given.rank < shape.rank; given.rank++)
    x = gir_reshape_axes(a->b, x, 0, 0, GIR_DIMS(1));
  if (shape.rank <= 4)
    return x;
  given = gir_shape_of(a->b, x);
  for (size_t axis = shape.rank - 3; axis < shape.rank; axis++)
    shape.dims[axis] = given.dims[axis];
  x = gir_expand(a->b, x, gir_shape_dims(&shape));
  return gir_reshape_axes(a->b, x, 0, shape.rank - 3, GIR_DIMS(-1));
}

static gir_value attention_of_any_rank(gir_aten *a) {
  gir_aten_operands list = {0};
  while (list.count < 3)
    gir_aten_push(&list, with_one_batch_axis(a, gir_aten_operand(a, list.count)));
  if (gir_aten_has(a, "attn_mask")) {
    gir_value mask = gir_aten_input(a, "attn_mask");
    if (gir_builder_type_of(a->b, mask)->dtype != GIR_BOOL)
      mask = gir_cast(a->b, mask, a->type->dtype);
    gir_aten_push(&list, with_one_batch_axis(a, mask));
  }
  return emit_attention(a, &list, (gir_attr){"statistics"});
}

static gir_value attention_backward(gir_aten *a) {
  gir_builder *b = a->b;
  gir_value q = gir_aten_input(a, "query");
  const gir_type *type = gir_builder_type_of(b, q);
  if (type->rank != 4)
    return gir_aten_refuse(a);
  gir_value saved =
      gir_slice_axis(b, gir_aten_statistic(a, "logsumexp", q), 2, (gir_range){0, type->dims[2], 1});
  gir_aten_operands list = {
      {q, gir_aten_input(a, "key"), gir_aten_input(a, "value"), gir_aten_input(a, "out"),
       gir_reshape(b, saved, (gir_dims){type->dims, 3}), gir_aten_input(a, "grad_out grad_out_")},
      6};
  gir_aten_push_given(&list, a, "attn_mask attn_bias");
  gir_value dq = emit_attention(a, &list, (gir_attr){"scores"});
  gir_aten_set_result(a, 1, gir_later_result(dq, 1));
  gir_aten_set_result(a, 2, gir_later_result(dq, 2));
  return dq;
}

const gir_aten_rule gir_aten_product_rules[] = {
    {"mm bmm mv dot", product},
    {"addmm baddbmm addmv", biased_product},
    {"_addmm_activation", activated_product},
    {"_scaled_dot_product_flash_attention _scaled_dot_product_flash_attention_for_cpu "
     "_scaled_dot_product_efficient_attention _scaled_dot_product_cudnn_attention",
     attention, &gir_op_attention},
    {"_scaled_dot_product_flash_attention_backward "
     "_scaled_dot_product_flash_attention_for_cpu_backward "
     "_scaled_dot_product_efficient_attention_backward "
     "_scaled_dot_product_cudnn_attention_backward",
     attention_backward, &gir_op_attention_grad},
    COMPOSITE("matmul linalg_matmul", product),
    COMPOSITE("linear", linear),
    COMPOSITE("bilinear", bilinear),
    COMPOSITE("outer ger", outer),
    COMPOSITE("tensordot", tensor_product),
    COMPOSITE("cdist _cdist_forward", distances),
    COMPOSITE("einsum", einsum),
    COMPOSITE("scaled_dot_product_attention", attention_of_any_rank, &gir_op_attention),
    {0},
};
