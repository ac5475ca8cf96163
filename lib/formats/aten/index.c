/* Reading and writing tensors at positions that other tensors give. */
#include "formats/aten/rules.h"

static gir_value take(gir_builder *b, const gir_op_def *def, gir_value x, gir_value indices,
                      int64_t axis) {
  return gir_emit(b, def, GIR_VALUES(x, indices), GIR_ATTRS(gir_attr_dim("dim", axis)));
}

static gir_value gather(gir_aten *a) {
  gir_value x = gir_aten_operand(a, 0), indices = gir_aten_input(a, "index");
  return take(a->b, a->rule->def, x, indices, gir_aten_integer(a, "dim", 0));
}

static gir_value embedding(gir_aten *a) {
  gir_value table = gir_aten_operand(a, 0);
  int64_t padding = gir_aten_integer(a, "padding_idx", -1);
  return gir_emit(
      a->b, &gir_op_gather, GIR_VALUES(table, gir_aten_input(a, "indices")),
      GIR_ATTRS(padding < 0 ? (gir_attr){"padding"} : gir_attr_dim("padding", padding)));
}

static gir_value take_along_dim(gir_aten *a) {
  if (!gir_aten_has(a, "dim"))
    return gir_aten_refuse(a);
  size_t axis = gir_aten_axis(a, 0, a->type->rank);
  gir_shape whole = gir_type_shape(a->type);
  whole.dims[axis] = gir_shape_of(a->b, gir_aten_self(a)).dims[axis];
  gir_value x = gir_expand(a->b, gir_aten_self(a), gir_shape_dims(&whole));
  gir_value indices = gir_expand(a->b, gir_aten_input(a, "indices"), gir_type_dims(a->type));
  return take(a->b, &gir_op_gather_elements, x, indices, (int64_t)axis);
}

static gir_value put(gir_builder *b, gir_values operands, size_t axis, const char *reduce) {
  return gir_emit(b, &gir_op_scatter_elements, operands,
                  GIR_ATTRS(gir_attr_dim("dim", (gir_dim)axis), gir_attr_word("reduce", reduce)));
}

/* NULL for one that gir lacks. */
static const char *scatter_reduction(gir_aten *a) {
  static const char *const names[][2] = {{"add", "add"},  {"sum", "add"},  {"multiply", "mul"},
                                         {"prod", "mul"}, {"amin", "min"}, {"amax", "max"}};
  for (size_t i = 0; i < GIR_COUNT_OF(names); i++)
    if (gir_aten_string_is(a, "reduce", names[i][0]))
      return names[i][1];
  return gir_aten_has(a, "reduce") ? NULL : a->rule->def == &gir_op_add ? "add" : "none";
}

/* The source may be a number, or larger than the indices. */
static gir_value scatter(gir_aten *a) {
  gir_builder *b = a->b;
  gir_value x = gir_aten_operand(a, 0), indices = gir_aten_input(a, "index");
  gir_value updates = gir_aten_named_operand(a, "src value");
  gir_shape shape = gir_shape_of(b, indices);
  for (size_t axis = 0; axis < gir_shape_of(b, updates).rank; axis++)
    updates = gir_slice_axis(b, updates, (int64_t)axis, (gir_range){0, shape.dims[axis], 1});
  updates = gir_expand(b, updates, gir_shape_dims(&shape));
  const char *reduce = scatter_reduction(a);
  if (!reduce || !gir_aten_integer(a, "include_self", 1))
    return gir_aten_refuse(a);
  return put(b, GIR_VALUES(x, indices, updates), gir_aten_axis(a, 0, a->type->rank), reduce);
}

/* Writes whole slices of one axis, which a vector of indices names. */
static gir_value put_slices(gir_builder *b, gir_value x, size_t axis, gir_value indices,
                            gir_value updates, bool adds) {
  gir_shape shape = gir_shape_of(b, x), column = {1, {-1}};
  for (size_t later = axis + 1; later < shape.rank; later++)
    gir_push_dim(b, &column, 1);
  if (!adds && axis == 0 && shape.rank == 2 && gir_aten_is_permutation(b, indices, shape.dims[0]))
    return gir_unsort(b, gir_expand(b, updates, gir_shape_dims(&shape)), indices);
  indices = gir_reshape(b, indices, gir_shape_dims(&column));
  shape.dims[axis] = gir_shape_of(b, indices).dims[0];
  indices = gir_expand(b, indices, gir_shape_dims(&shape));
  updates = gir_expand(b, updates, gir_shape_dims(&shape));
  return put(b, GIR_VALUES(x, indices, updates), axis, adds ? "add" : "none");
}

/* index_add, index_copy and index_fill. */
static gir_value index_update(gir_aten *a) {
  gir_value x = gir_aten_operand(a, 0), updates = gir_aten_named_operand(a, "source value");
  if (gir_aten_real(a, "alpha", 1) != 1)
    updates = gir_mul(a->b, updates, gir_aten_named_operand(a, "alpha"));
  return put_slices(a->b, x, gir_aten_axis(a, 0, a->type->rank), gir_aten_input(a, "index"),
                    updates, a->rule->def == &gir_op_add);
}

/* The subscripts of x[:, i, j]. */
typedef struct subscripts {
  gir_value indices[GIR_MAX_RANK];
  gir_shape axes;  /* Those with an index. */
  gir_shape order; /* The same, and then the others. */
  gir_shape shape; /* To which the indices broadcast. */
  size_t place;    /* Of that shape in the result: first, unless the axes are neighbours. */
  bool has_mask;
} subscripts;

static void broadcast_with(gir_shape *shape, gir_shape other) {
  gir_shape shorter = other.rank > shape->rank ? *shape : other;
  *shape = other.rank > shape->rank ? other : *shape;
  for (size_t i = 0; i < shorter.rank; i++) {
    gir_dim *dim = &shape->dims[shape->rank - shorter.rank + i];
    *dim = *dim == 1 ? shorter.dims[i] : *dim;
  }
}

static bool read_subscripts(subscripts *out, gir_aten *a) {
  gir_aten_argument list = gir_aten_named(a, "indices");
  size_t rank = gir_shape_of(a->b, gir_aten_self(a)).rank;
  gir_shape others = {0};
  *out = (subscripts){0};
  for (size_t axis = 0; axis < rank; axis++) {
    if (axis >= list.count || list.items[axis].kind == GIR_ATEN_NONE) {
      gir_push_dim(a->b, &others, (gir_dim)axis);
      continue;
    }
    gir_value index = gir_aten_tensor(a, list.items[axis]);
    gir_dtype dtype = gir_builder_type_of(a->b, index)->dtype;
    out->has_mask |= dtype == GIR_BOOL || dtype == GIR_U8;
    broadcast_with(&out->shape, gir_shape_of(a->b, index));
    out->indices[out->axes.rank] = index;
    gir_push_dim(a->b, &out->axes, (gir_dim)axis);
  }
  size_t count = out->axes.rank;
  if (count == 0 || list.count > rank)
    return false;
  out->order = out->axes;
  gir_push_dims(a->b, &out->order, &others, 0, others.rank);
  if (out->axes.dims[count - 1] - out->axes.dims[0] == (gir_dim)count - 1)
    out->place = (size_t)out->axes.dims[0];
  return true;
}

static gir_value as_tuples(gir_builder *b, subscripts s) {
  for (size_t i = 0; i < s.axes.rank; i++)
    s.indices[i] = gir_expand(b, gir_cast(b, s.indices[i], GIR_I64), gir_shape_dims(&s.shape));
  return gir_stack(b, s.indices, s.axes.rank, s.shape.rank);
}

/* What a mask picks has a size that depends on data. */
static gir_value subscript(gir_aten *a) {
  gir_builder *b = a->b;
  subscripts s;
  if (!read_subscripts(&s, a) || s.has_mask)
    return gir_aten_refuse(a);
  if (s.axes.rank == 1)
    return take(b, &gir_op_gather, gir_aten_self(a), s.indices[0], s.axes.dims[0]);
  gir_value x = gir_transpose(b, gir_aten_self(a), gir_shape_dims(&s.order));
  x = gir_binary(b, &gir_op_gather_nd, x, as_tuples(b, s));
  return gir_move_axes(b, x, 0, s.shape.rank, s.place);
}

/* x[mask] = value, where the value is the same for all that the mask picks. */
static gir_value put_under_mask(gir_aten *a, const subscripts *s, gir_value updates, bool adds) {
  gir_builder *b = a->b;
  gir_shape mask = s->shape;
  for (size_t axis = s->place + s->shape.rank; axis < a->type->rank; axis++)
    gir_push_dim(b, &mask, 1);
  if (s->axes.rank != 1 || gir_shape_of(b, updates).rank > mask.rank - s->shape.rank)
    return gir_aten_refuse(a);
  gir_value x = gir_aten_self(a);
  gir_value picked = gir_reshape(b, gir_cast(b, s->indices[0], GIR_BOOL), gir_shape_dims(&mask));
  return gir_where(b, picked, adds ? gir_add(b, x, updates) : updates, x);
}

static gir_value put_at_subscripts(gir_aten *a) {
  gir_builder *b = a->b;
  gir_value x = gir_aten_self(a), updates = gir_aten_named_operand(a, "values");
  bool adds = gir_aten_integer(a, "accumulate", 0);
  subscripts s;
  if (!read_subscripts(&s, a))
    return gir_aten_refuse(a);
  if (s.has_mask)
    return put_under_mask(a, &s, updates, adds);
  if (s.axes.rank == 1 && s.shape.rank == 1)
    return put_slices(b, x, s.place, s.indices[0], updates, adds);
  x = gir_transpose(b, x, gir_shape_dims(&s.order));
  gir_shape moved = gir_shape_of(b, x), picked = {0};
  gir_push_dims(b, &picked, &moved, s.axes.rank, s.axes.rank + s.place);
  gir_push_dims(b, &picked, &s.shape, 0, s.shape.rank);
  gir_push_dims(b, &picked, &moved, s.axes.rank + s.place, moved.rank);
  updates = gir_expand(b, updates, gir_shape_dims(&picked));
  updates = gir_move_axes(b, updates, s.place, s.shape.rank, 0);
  x = gir_emit(b, &gir_op_scatter_nd, GIR_VALUES(x, as_tuples(b, s), updates),
               GIR_ATTRS(gir_attr_word("reduce", adds ? "add" : "none")));
  return gir_untranspose(b, x, gir_shape_dims(&s.order));
}

static gir_value count_before(gir_builder *b, gir_value marks) {
  return gir_emit(b, &gir_op_cumsum, GIR_VALUES(marks),
                  GIR_ATTRS(gir_attr_dim("dim", 0), gir_attr_bool("exclusive", true)));
}

/* Each place under the mask takes the source's next element. */
static gir_value masked_scatter(gir_aten *a) {
  gir_builder *b = a->b;
  gir_value mask = gir_expand(b, gir_aten_input(a, "mask"), gir_type_dims(a->type));
  gir_value marks = gir_reshape(b, gir_cast(b, mask, GIR_I64), GIR_DIMS(-1));
  gir_value places = gir_mul(b, count_before(b, marks), marks);
  gir_value source = gir_reshape(b, gir_aten_named_operand(a, "source"), GIR_DIMS(-1));
  source = gir_reshape(b, take(b, &gir_op_gather, source, places, 0), gir_type_dims(a->type));
  return gir_where(b, mask, source, gir_aten_self(a));
}

/* Adds up the rows of `updates` in `count` bins. */
static gir_value sum_in_bins(gir_builder *b, gir_dim count, gir_value bins, gir_value updates) {
  gir_shape shape = gir_shape_of(b, updates);
  shape.dims[0] = count;
  return gir_sum_at_slices(b, shape, bins, updates, 0);
}

static gir_value ones_for(gir_builder *b, gir_value x, gir_dtype dtype) {
  return gir_expand(b, gir_scalar(b, dtype, 1), gir_type_dims(gir_builder_type_of(b, x)));
}

static gir_value histogram(gir_aten *a) {
  gir_builder *b = a->b;
  double low = gir_aten_real(a, "min", 0), high = gir_aten_real(a, "max", 0);
  int64_t count = gir_aten_integer(a, "bins", 100);
  if (!(low < high))
    return gir_aten_refuse(a);
  gir_value x = gir_reshape(b, gir_cast(b, gir_aten_self(a), GIR_F32), GIR_DIMS(-1));
  gir_value above = gir_with_number(b, &gir_op_ge, x, low);
  gir_value inside = gir_binary(b, &gir_op_and, above, gir_with_number(b, &gir_op_le, x, high));
  gir_value bins = gir_times(b, gir_plus(b, x, -low), (double)count);
  bins = gir_with_number(b, &gir_op_div, gir_masked(b, inside, bins), high - low);
  bins = gir_cast(b, gir_with_number(b, &gir_op_min, bins, (double)count - 1), GIR_I64);
  return sum_in_bins(b, count, bins, gir_cast(b, inside, a->type->dtype));
}

/* An index lies in the bag after as many as have started by its position. */
static gir_value embedding_bag(gir_aten *a) {
  enum { SUM, MEAN };
  gir_builder *b = a->b;
  int64_t mode = gir_aten_integer(a, "mode", SUM);
  if (mode > MEAN || gir_aten_integer(a, "padding_idx", -1) >= 0 || a->type->rank != 2)
    return gir_aten_refuse(a);
  gir_value indices = gir_aten_input(a, "indices");
  gir_dim length = gir_shape_of(b, indices).dims[0], count = a->type->dims[0];
  gir_value starts = gir_slice_axis(b, gir_aten_input(a, "offsets"), 0, (gir_range){1, count, 1});
  gir_value marks =
      sum_in_bins(b, gir_dim_add(b->context, length, 1), starts, ones_for(b, starts, GIR_I64));
  gir_value bags = gir_slice_axis(b, count_before(b, marks), 0, (gir_range){1, GIR_DIM_NONE, 1});
  gir_value rows = take(b, &gir_op_gather, gir_aten_self(a), indices, 0);
  if (gir_aten_has(a, "per_sample_weights"))
    rows = gir_mul(b, rows,
                   gir_reshape(b, gir_aten_input(a, "per_sample_weights"), GIR_DIMS(length, 1)));
  gir_value sums = sum_in_bins(b, count, bags, rows);
  if (mode == SUM)
    return sums;
  gir_value sizes = sum_in_bins(b, count, bags, ones_for(b, bags, a->type->dtype));
  sizes = gir_with_number(b, &gir_op_max, sizes, 1);
  return gir_div(b, sums, gir_reshape(b, sizes, GIR_DIMS(count, 1)));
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
  return gir_emit(b, &gir_op_scatter_nd, GIR_VALUES(gir_aten_filled(a, a->type, 0), indices, dy),
                  GIR_ATTRS(gir_attr_word("reduce", "add")));
}

const gir_aten_rule gir_aten_index_rules[] = {
    {"embedding", embedding},
    {"index_select", gather, &gir_op_gather},
    {"gather", gather, &gir_op_gather_elements},
    {"scatter scatter_reduce", scatter},
    {"scatter_add", scatter, &gir_op_add},
    {"index_copy index_fill", index_update},
    {"index_add", index_update, &gir_op_add},
    {"index _unsafe_index", subscript},
    {"index_put _index_put_impl _unsafe_index_put", put_at_subscripts},
    {"masked_scatter", masked_scatter},
    {"histc", histogram},
    {"embedding_dense_backward", embedding_backward},
    COMPOSITE("take_along_dim", take_along_dim),
    COMPOSITE("embedding_bag _embedding_bag _embedding_bag_forward_only", embedding_bag),
    {0},
};
