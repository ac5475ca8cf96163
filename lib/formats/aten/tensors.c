/* Making, copying, indexing and reducing tensors. */
#include "formats/aten/rules.h"
#include "ops/backward.h"

enum { NO_REDUCTION, MEAN_REDUCTION };

static gir_value zeros(gir_aten *a) { return gir_aten_filled(a, a->type, 0); }
static gir_value ones(gir_aten *a) { return gir_aten_filled(a, a->type, 1); }

/* A result always has storage of its own, though a cast has given it that already. */
static gir_value copy_of(gir_aten *a, gir_aten_argument source, bool broadcasts) {
  gir_value x = gir_aten_cast(a, source, a->type->dtype);
  gir_value whole = broadcasts ? gir_expand(a->b, x, gir_type_dims(a->type)) : x;
  bool is_new = source.kind != GIR_ATEN_TENSOR || x != source.value;
  return is_new && whole == x ? x : gir_unary(a->b, &gir_op_copy, whole);
}

static gir_value copy(gir_aten *a) { return copy_of(a, gir_aten_at(a, 0), false); }
static gir_value assign(gir_aten *a) { return copy_of(a, gir_aten_at(a, 1), true); }

static gir_value fill(gir_aten *a) {
  gir_aten_argument value = gir_aten_named(a, "value fill_value s");
  if (value.kind == GIR_ATEN_TENSOR || !gir_dtype_is_float(a->type->dtype))
    return copy_of(a, value, true);
  return gir_aten_filled(a, a->type, gir_aten_real(a, value.name, 0));
}

static gir_value arange(gir_aten *a) {
  gir_dtype dtype = a->type->dtype;
  gir_value x = gir_iota(a->b, dtype, gir_type_elements(a->type));
  if (gir_aten_real(a, "step", 1) != 1)
    x = gir_mul(a->b, x, gir_aten_cast(a, gir_aten_named(a, "step"), dtype));
  if (gir_aten_real(a, "start", 0) != 0)
    x = gir_add(a->b, x, gir_aten_cast(a, gir_aten_named(a, "start"), dtype));
  return x;
}

static gir_value concat(gir_aten *a) {
  gir_aten_argument list = gir_aten_at(a, 0);
  GIR_VEC(gir_value) parts = {0};
  for (size_t i = 0; list.kind == GIR_ATEN_LIST && i < list.count; i++) {
    gir_value part = gir_aten_cast(a, list.items[i], a->type->dtype);
    /* PyTorch lets an empty vector stand for nothing, whatever the rank. */
    if (gir_type_elements(gir_builder_type_of(a->b, part)) > 0)
      gir_builder_check_memory(a->b, GIR_VEC_PUSH(&parts, part));
  }
  gir_value y = gir_emit(a->b, &gir_op_concat, (gir_values){parts.items, parts.count},
                         GIR_ATTRS(gir_attr_dim("dim", gir_aten_integer(a, "dim", 0))));
  GIR_VEC_FREE(&parts);
  return y;
}

/* tril and triu. */
static gir_value triangle(gir_aten *a) {
  gir_builder *b = a->b;
  if (a->type->rank < 2)
    return gir_aten_refuse(a);
  const gir_dim *last = a->type->dims + a->type->rank - 2;
  gir_value rows = gir_reshape(b, gir_iota(b, GIR_I64, last[0]), GIR_DIMS(last[0], 1));
  gir_value edge = gir_add(b, rows, gir_scalar_dim(b, GIR_I64, gir_aten_integer(a, "diagonal", 0)));
  gir_value kept = gir_binary(b, a->rule->def, gir_iota(b, GIR_I64, last[1]), edge);
  gir_value x = gir_aten_operand(a, 0);
  return gir_where(b, kept, x,
                   gir_aten_filled(a, gir_build_type(b, a->type->dtype, (gir_dims){0}), 0));
}

/* The list has a start and an end for each axis, the last axis first. */
static gir_value constant_pad(gir_aten *a) {
  gir_shape list = gir_aten_integers(a, "pad", 0);
  size_t rank = a->type->rank;
  gir_dim pads[2 * GIR_MAX_RANK] = {0};
  for (size_t i = 0; i < list.rank && i < 2 * rank; i++)
    pads[i % 2 * rank + rank - 1 - i / 2] = list.dims[i];
  gir_value x = gir_aten_operand(a, 0);
  return gir_emit(a->b, &gir_op_pad, GIR_VALUES(x, gir_aten_operand(a, 2)),
                  GIR_ATTRS(gir_attr_dims("pads", (gir_dims){pads, 2 * rank})));
}

/* The gradient of a select or a slice, with zeros around it. */
static gir_value slice_backward(gir_aten *a) {
  size_t rank = a->type->rank, axis = gir_axis(gir_aten_integer(a, "dim", 0), rank);
  gir_value dy = gir_aten_operand(a, 0);
  const gir_type *given = gir_builder_type_of(a->b, dy);
  if (axis >= rank)
    return gir_aten_refuse(a);
  gir_shape shape = gir_type_shape(a->type);
  int64_t length = shape.dims[axis], start = gir_aten_integer(a, "index start", 0);
  start = gir_min_i64(start < 0 ? gir_max_i64(start + length, 0) : start, length);
  shape.dims[axis] = given->rank == rank ? given->dims[axis] : 1;
  int64_t step = gir_aten_integer(a, "step", 1);
  if (step != 1) {
    gir_value places = gir_iota(a->b, GIR_I64, shape.dims[axis]);
    places = gir_mul(a->b, places, gir_scalar_dim(a->b, GIR_I64, step));
    places = gir_add(a->b, places, gir_scalar_dim(a->b, GIR_I64, start));
    return gir_sum_at_slices(a->b, gir_type_shape(a->type), places, dy, axis);
  }
  gir_dim pads[2 * GIR_MAX_RANK] = {0};
  pads[axis] = start;
  pads[rank + axis] = length - start - shape.dims[axis];
  return gir_pad_with_zeros(a->b, gir_reshape(a->b, dy, gir_shape_dims(&shape)), pads, rank);
}

static gir_value gather(gir_aten *a) {
  gir_value x = gir_aten_operand(a, 0),
            indices = gir_aten_tensor(a, gir_aten_named(a, "index indices"));
  return gir_emit(a->b, a->rule->def, GIR_VALUES(x, indices),
                  GIR_ATTRS(gir_attr_dim("dim", gir_aten_integer(a, "dim", 0))));
}

static gir_value scatter_add(gir_aten *a) {
  gir_value x = gir_aten_operand(a, 0), indices = gir_aten_tensor(a, gir_aten_at(a, 2));
  return gir_emit(a->b, &gir_op_scatter_elements, GIR_VALUES(x, indices, gir_aten_operand(a, 3)),
                  GIR_ATTRS(gir_attr_dim("dim", gir_aten_integer(a, "dim", 0)),
                            gir_attr_word("reduce", "add")));
}

static gir_value embedding_backward(gir_aten *a) {
  gir_builder *b = a->b;
  if (a->type->rank != 2 || gir_aten_integer(a, "scale_grad_by_freq", 0))
    return gir_aten_refuse(a);
  gir_value indices = gir_reshape(b, gir_aten_tensor(a, gir_aten_at(a, 1)), GIR_DIMS(-1, 1));
  gir_value dy = gir_reshape(b, gir_aten_operand(a, 0), GIR_DIMS(-1, a->type->dims[1]));
  int64_t padding = gir_aten_integer(a, "padding_idx", -1);
  if (padding >= 0) {
    gir_value row = gir_scalar_dim(b, gir_builder_type_of(b, indices)->dtype, padding);
    gir_value counts = gir_binary(b, &gir_op_ne, indices, row);
    dy = gir_where(b, counts, dy, gir_scalar_like(b, dy, 0));
  }
  return gir_emit(b, &gir_op_scatter_nd, GIR_VALUES(zeros(a), indices, dy),
                  GIR_ATTRS(gir_attr_word("reduce", "add")));
}

/* No axes means all of them. */
static gir_value reduce_over_dims(gir_aten *a, const gir_op_def *def, gir_value x) {
  gir_shape axes = gir_aten_integers(a, "dim", 0);
  if (axes.rank == 0)
    for (; axes.rank < gir_builder_type_of(a->b, x)->rank; axes.rank++)
      axes.dims[axes.rank] = (gir_dim)axes.rank;
  return gir_reduce(a->b, def, x, gir_shape_dims(&axes), gir_aten_integer(a, "keepdim", 0));
}

static gir_value reduce(gir_aten *a) {
  return reduce_over_dims(a, a->rule->def, gir_aten_operand(a, 0));
}

static gir_value norm(gir_aten *a) {
  if (gir_aten_real(a, "ord p", 2) != 2)
    return gir_aten_refuse(a);
  gir_value x = gir_aten_operand(a, 0);
  return gir_unary(a->b, &gir_op_sqrt,
                   reduce_over_dims(a, &gir_op_reduce_sum, gir_mul(a->b, x, x)));
}

static gir_value position_of(gir_aten *a, const gir_op_def *def) {
  gir_value x = gir_aten_tensor(a, gir_aten_at(a, 0));
  if (gir_aten_named(a, "dim").kind == GIR_ATEN_NONE)
    x = gir_reshape(a->b, x, GIR_DIMS(-1));
  return gir_emit(a->b, def, GIR_VALUES(x),
                  GIR_ATTRS(gir_attr_dim("dim", gir_aten_integer(a, "dim", 0))));
}

static gir_value position(gir_aten *a) { return position_of(a, a->rule->def); }

/* max and min, which with a second tensor are elementwise, and with an axis give positions too. */
static gir_value extreme(gir_aten *a) {
  bool is_max = a->rule->def == &gir_op_reduce_max;
  if (gir_aten_named(a, "other").kind != GIR_ATEN_NONE) {
    gir_value x = gir_aten_operand(a, 0);
    return gir_binary(a->b, is_max ? &gir_op_max : &gir_op_min, x, gir_aten_operand(a, 1));
  }
  if (a->call->results.count > 1)
    gir_aten_set_result(a, 1, position_of(a, is_max ? &gir_op_arg_max : &gir_op_arg_min));
  return reduce(a);
}

static gir_value along_dim(gir_aten *a) {
  return gir_emit(a->b, a->rule->def, GIR_VALUES(gir_aten_operand(a, 0)),
                  GIR_ATTRS(gir_attr_dim("dim", gir_aten_integer(a, "dim", -1))));
}

static gir_value top_k(gir_aten *a) {
  gir_value y = gir_emit(a->b, &gir_op_top_k, GIR_VALUES(gir_aten_operand(a, 0)),
                         GIR_ATTRS(gir_attr_dim("k", gir_aten_integer(a, "k", 1)),
                                   gir_attr_dim("dim", gir_aten_integer(a, "dim", -1)),
                                   gir_attr_bool("largest", gir_aten_integer(a, "largest", 1))));
  gir_aten_set_result(a, 1, gir_later_result(y, 1));
  return y;
}

static gir_value softmax_backward(gir_aten *a) {
  gir_value dy = gir_aten_operand(a, 0);
  return gir_emit(a->b, &gir_op_softmax_grad, GIR_VALUES(dy, gir_aten_operand(a, 1)),
                  GIR_ATTRS(gir_attr_dim("dim", gir_aten_integer(a, "dim", -1)),
                            gir_attr_bool("log", a->rule->def == &gir_op_log_softmax)));
}

/* Columns of [samples, 1]: each sample's class, or 0 if it is ignored, and its weight. */
typedef struct targets {
  gir_value classes, weights;
} targets;

static targets read_targets(gir_aten *a) {
  gir_builder *b = a->b;
  gir_value given = gir_aten_cast(a, gir_aten_named(a, "target"), GIR_I64);
  given = gir_reshape(b, given, GIR_DIMS(-1, 1));
  gir_value ignored = gir_scalar_dim(b, GIR_I64, gir_aten_integer(a, "ignore_index", -100));
  gir_value counts = gir_binary(b, &gir_op_ne, given, ignored);
  targets t = {gir_where(b, counts, given, gir_scalar_dim(b, GIR_I64, 0))};
  t.weights = gir_cast(b, counts, a->type->dtype);
  gir_aten_argument weight = gir_aten_named(a, "weight");
  if (weight.kind == GIR_ATEN_TENSOR)
    t.weights =
        gir_mul(b, t.weights,
                gir_emit(b, &gir_op_gather, GIR_VALUES(weight.value, t.classes), GIR_NO_ATTRS));
  return t;
}

static gir_value nll_loss(gir_aten *a) {
  gir_builder *b = a->b;
  targets t = read_targets(a);
  gir_value picked =
      gir_emit(b, &gir_op_gather_elements, GIR_VALUES(gir_aten_operand(a, 0), t.classes),
               GIR_ATTRS(gir_attr_dim("dim", 1)));
  gir_value losses = gir_unary(b, &gir_op_neg, gir_mul(b, picked, t.weights));
  gir_value total = gir_reduce(b, &gir_op_reduce_sum, t.weights, GIR_DIMS(0, 1), false);
  gir_aten_set_result(a, 1, total);
  int64_t reduction = gir_aten_integer(a, "reduction", MEAN_REDUCTION);
  if (reduction == NO_REDUCTION)
    return losses;
  gir_value sum = gir_reduce(b, &gir_op_reduce_sum, losses, GIR_DIMS(0, 1), false);
  return reduction == MEAN_REDUCTION ? gir_div(b, sum, total) : sum;
}

static gir_value nll_loss_backward(gir_aten *a) {
  gir_builder *b = a->b;
  targets t = read_targets(a);
  gir_value dy = gir_reshape(b, gir_aten_operand(a, 0), GIR_DIMS(-1, 1));
  if (gir_aten_integer(a, "reduction", MEAN_REDUCTION) == MEAN_REDUCTION)
    dy = gir_div(b, dy, gir_aten_cast(a, gir_aten_named(a, "total_weight"), a->type->dtype));
  gir_value updates = gir_mul(b, gir_unary(b, &gir_op_neg, dy), t.weights);
  return gir_emit(b, &gir_op_scatter_elements, GIR_VALUES(zeros(a), t.classes, updates),
                  GIR_ATTRS(gir_attr_dim("dim", 1)));
}

static gir_value difference(gir_aten *a, size_t first) {
  gir_value x = gir_aten_operand(a, first);
  return gir_sub(a->b, x, gir_aten_operand(a, first + 1));
}

static gir_value mse_loss(gir_aten *a) {
  gir_value error = difference(a, 0), squares = gir_mul(a->b, error, error);
  int64_t reduction = gir_aten_integer(a, "reduction", MEAN_REDUCTION);
  if (reduction == NO_REDUCTION)
    return squares;
  return reduce_over_dims(a, reduction == MEAN_REDUCTION ? &gir_op_reduce_mean : &gir_op_reduce_sum,
                          squares);
}

static gir_value mse_loss_backward(gir_aten *a) {
  bool is_mean = gir_aten_integer(a, "reduction", MEAN_REDUCTION) == MEAN_REDUCTION;
  double factor = 2.0 / (double)(is_mean ? gir_max_i64(gir_type_elements(a->type), 1) : 1);
  gir_value dy = gir_aten_operand(a, 0);
  dy = gir_mul(a->b, dy, gir_scalar_like(a->b, dy, factor));
  return gir_mul(a->b, difference(a, 1), dy);
}

const gir_aten_rule gir_aten_tensor_rules[] = {
    {"zero zeros zeros_like new_zeros", zeros},
    {"ones ones_like new_ones", ones},
    {"fill full full_like new_full scalar_tensor", fill},
    {"arange", arange},
    {"clone contiguous reshape reshape_as flatten to _to_copy type_as lift_fresh_copy", copy},
    {"copy", assign},
    {"cat", concat},
    {"tril", triangle, &gir_op_le},
    {"triu", triangle, &gir_op_ge},
    {"constant_pad_nd", constant_pad},
    {"select_backward slice_backward", slice_backward},
    {"embedding index_select", gather, &gir_op_gather},
    {"gather", gather, &gir_op_gather_elements},
    {"scatter_add", scatter_add},
    {"embedding_dense_backward", embedding_backward},
    {"sum", reduce, &gir_op_reduce_sum},
    {"mean", reduce, &gir_op_reduce_mean},
    {"prod", reduce, &gir_op_reduce_prod},
    {"amax any", reduce, &gir_op_reduce_max},
    {"amin all", reduce, &gir_op_reduce_min},
    {"max", extreme, &gir_op_reduce_max},
    {"min", extreme, &gir_op_reduce_min},
    {"argmax", position, &gir_op_arg_max},
    {"argmin", position, &gir_op_arg_min},
    {"linalg_vector_norm norm", norm},
    {"cumsum", along_dim, &gir_op_cumsum},
    {"topk", top_k},
    {"_softmax _safe_softmax", along_dim, &gir_op_softmax},
    {"_log_softmax", along_dim, &gir_op_log_softmax},
    {"_softmax_backward_data", softmax_backward, &gir_op_softmax},
    {"_log_softmax_backward_data", softmax_backward, &gir_op_log_softmax},
    {"nll_loss_forward", nll_loss},
    {"nll_loss_backward", nll_loss_backward},
    {"mse_loss", mse_loss},
    {"mse_loss_backward", mse_loss_backward},
    {0},
};
