#include "ops/shaping.h"

void gir_push_dim(gir_builder *b, gir_shape *shape, gir_dim dim) {
  if (shape->rank < GIR_MAX_RANK)
    shape->dims[shape->rank++] = dim;
  else
    gir_builder_fail(b, "this needs a tensor of more than %d axes", GIR_MAX_RANK);
}

void gir_push_dims(gir_builder *b, gir_shape *shape, const gir_shape *from, size_t first,
                   size_t end) {
  for (size_t axis = first; axis < end && axis < from->rank; axis++)
    gir_push_dim(b, shape, from->dims[axis]);
}

gir_shape gir_axes_between(size_t first, size_t end) {
  gir_shape axes = {0};
  for (size_t axis = first; axis < end && axes.rank < GIR_MAX_RANK; axis++)
    axes.dims[axes.rank++] = (gir_dim)axis;
  return axes;
}

static bool has_axes(gir_builder *b, gir_value x, size_t first, size_t count) {
  const gir_type *type = gir_builder_type_of(b, x);
  if (first > type->rank || count > type->rank - first)
    gir_builder_fail(b, "%s has too few axes", gir_type_text(b->context, type));
  return b->status == GIR_OK;
}

gir_value gir_reshape_axes(gir_builder *b, gir_value x, size_t first, size_t count, gir_dims dims) {
  if (!has_axes(b, x, first, count))
    return GIR_NO_VALUE;
  gir_shape from = gir_shape_of(b, x), to = from;
  to.rank = first;
  for (size_t i = 0; i < dims.count; i++)
    gir_push_dim(b, &to, dims.items[i]);
  gir_push_dims(b, &to, &from, first + count, from.rank);
  return gir_reshape(b, x, gir_shape_dims(&to));
}

gir_value gir_move_axes(gir_builder *b, gir_value x, size_t first, size_t count, size_t to) {
  if (!has_axes(b, x, first, count) || !has_axes(b, x, to, count))
    return GIR_NO_VALUE;
  gir_shape perm = gir_shape_of(b, x);
  for (size_t axis = 0; axis < perm.rank; axis++) {
    size_t other = axis < to ? axis : axis - count; /* Among the axes that stay. */
    bool is_moved = axis >= to && axis < to + count;
    perm.dims[axis] = (gir_dim)(is_moved ? first + axis - to : other + (other < first ? 0 : count));
  }
  return gir_transpose(b, x, gir_shape_dims(&perm));
}

gir_value gir_untranspose(gir_builder *b, gir_value x, gir_dims perm) {
  gir_shape inverse = {perm.count};
  for (size_t i = 0; i < perm.count; i++)
    inverse.dims[perm.items[i]] = (gir_dim)i;
  return gir_transpose(b, x, gir_shape_dims(&inverse));
}

gir_range gir_range_at(gir_context *context, gir_dim index) {
  return (gir_range){index, index == -1 ? GIR_DIM_NONE : gir_dim_add(context, index, 1), 1};
}

gir_value gir_pick(gir_builder *b, gir_value x, size_t axis, gir_dim index) {
  gir_range range = gir_range_at(b->context, index);
  return gir_reshape_axes(b, gir_slice_axis(b, x, (int64_t)axis, range), axis, 1, (gir_dims){0});
}

gir_value gir_stack(gir_builder *b, gir_value *parts, size_t count, size_t axis) {
  for (size_t i = 0; i < count; i++)
    parts[i] = gir_reshape_axes(b, parts[i], axis, 0, GIR_DIMS(1));
  return gir_concat(b, (gir_values){parts, count}, (int64_t)axis);
}

gir_value gir_span_positions(gir_builder *b, gir_span span) {
  gir_value x = gir_iota(b, GIR_I64, span.extent);
  if (span.step != 1)
    x = gir_mul(b, x, gir_scalar_dim(b, GIR_I64, span.step));
  return span.first == 0 ? x : gir_add(b, x, gir_scalar_dim(b, GIR_I64, span.first));
}

gir_value gir_diagonal(gir_builder *b, gir_value x, size_t first, size_t second) {
  size_t low = first < second ? first : second, high = first < second ? second : first;
  if (!has_axes(b, x, high, 1))
    return GIR_NO_VALUE;
  gir_shape from = gir_shape_of(b, x);
  gir_dim length = from.dims[low], step = gir_dim_add(b->context, length, 1);
  if (low == high || !gir_builder_same_dim(b, length, from.dims[high]))
    return gir_builder_fail(b, "a diagonal needs two axes of equal length");
  x = gir_move_axes(b, gir_move_axes(b, x, high, 1, from.rank - 1), low, 1, from.rank - 2);
  x = gir_reshape_axes(b, x, from.rank - 2, 2, GIR_DIMS(gir_dim_mul(b->context, length, length)));
  if (gir_dim_is_static(step))
    return gir_slice_axis(b, x, -1, (gir_range){0, GIR_DIM_NONE, step});
  gir_value places = gir_mul(b, gir_iota(b, GIR_I64, length), gir_scalar_dim(b, GIR_I64, step));
  return gir_emit(b, &gir_op_gather, GIR_VALUES(x, places), GIR_ATTRS(gir_attr_dim("dim", -1)));
}

gir_value gir_replace_range(gir_builder *b, gir_value whole, size_t axis, gir_range range,
                            gir_value part) {
  if (!has_axes(b, whole, axis, 1))
    return GIR_NO_VALUE;
  gir_shape shape = gir_shape_of(b, whole);
  gir_span span = gir_range_resolve(b->context, range, shape.dims[axis]);
  if (span.step != 1) {
    gir_value places = gir_reshape(b, gir_span_positions(b, span), GIR_DIMS(span.extent, 1));
    gir_value base = gir_move_axes(b, whole, axis, 1, 0), rows = gir_move_axes(b, part, axis, 1, 0);
    return gir_move_axes(
        b, gir_emit(b, &gir_op_scatter_nd, GIR_VALUES(base, places, rows), GIR_NO_ATTRS), 0, 1,
        axis);
  }
  gir_dim end = gir_dim_add(b->context, span.first, span.extent);
  gir_value pieces[3];
  size_t count = 0;
  if (span.first != 0)
    pieces[count++] = gir_slice_axis(b, whole, (int64_t)axis, (gir_range){0, span.first, 1});
  pieces[count++] = part;
  if (end != shape.dims[axis])
    pieces[count++] = gir_slice_axis(b, whole, (int64_t)axis, (gir_range){end, GIR_DIM_NONE, 1});
  return gir_concat(b, (gir_values){pieces, count}, (int64_t)axis);
}

/* A gather, so that a partial sum passes through. It goes by element, because that saves the rows
 * for the backward pass, as index_copy does. */
gir_value gir_unsort(gir_builder *b, gir_value rows, gir_value order) {
  const gir_type *type = gir_builder_type_of(b, rows);
  gir_value places =
      gir_emit(b, &gir_op_scatter_elements,
               GIR_VALUES(order, order, gir_iota(b, GIR_I64, type->dims[0])), GIR_NO_ATTRS);
  places = gir_reshape(b, places, GIR_DIMS(type->dims[0], 1));
  return gir_binary(b, &gir_op_gather_elements, rows, gir_expand(b, places, gir_type_dims(type)));
}
