#include "trace/strided.h"

#include "ops/emit.h"

/* The axes along which a view moves through memory, the longest stride first. */
static gir_shape memory_order(const gir_strided *view) {
  gir_shape order = {0};
  for (size_t axis = 0; axis < view->sizes.rank; axis++) {
    if (view->sizes.dims[axis] <= 1 || view->strides[axis] == 0)
      continue;
    size_t at = order.rank++;
    for (; at > 0 && view->strides[order.dims[at - 1]] < view->strides[axis]; at--)
      order.dims[at] = order.dims[at - 1];
    order.dims[at] = (gir_dim)axis;
  }
  return order;
}

static int64_t elements_of(const gir_shape *sizes) {
  int64_t count = 1;
  for (size_t axis = 0; axis < sizes->rank; axis++)
    count *= sizes->dims[axis];
  return count;
}

int64_t gir_strided_end(const gir_strided *view) {
  int64_t end = view->offset + 1;
  for (size_t axis = 0; axis < view->sizes.rank; axis++)
    end += (view->sizes.dims[axis] - 1) * view->strides[axis];
  return elements_of(&view->sizes) ? end : view->offset;
}

bool gir_strided_is_dense(const gir_strided *view) {
  gir_shape order = memory_order(view);
  int64_t expected = 1;
  for (size_t i = order.rank; i-- > 0; expected *= view->sizes.dims[order.dims[i]])
    if (view->strides[order.dims[i]] != expected)
      return false;
  return expected == elements_of(&view->sizes);
}

gir_strided gir_strided_cover(const gir_strided *view) {
  gir_shape order = memory_order(view);
  int64_t whole_rows =
      order.rank ? view->sizes.dims[order.dims[0]] * view->strides[order.dims[0]] : 1;
  return (gir_strided){
      view->offset, {1, {gir_max_i64(whole_rows, gir_strided_end(view) - view->offset)}}, {1}};
}

/* A view as a box of the stretch, once that is reshaped to `shape`. */
typedef struct box {
  gir_shape shape, extents;
  gir_range ranges[GIR_MAX_RANK];
} box;

static bool add_box_axis(box *out, int64_t *room, int64_t *offset, int64_t extent, int64_t stride) {
  if (*room % stride != 0 || out->shape.rank == GIR_MAX_RANK)
    return false;
  int64_t length = *room / stride, start = *offset / stride;
  out->shape.dims[out->shape.rank] = length;
  out->ranges[out->shape.rank++] = (gir_range){start, start + extent, 1};
  out->extents.dims[out->extents.rank++] = extent;
  *room = stride;
  *offset %= stride;
  return start + extent <= length;
}

static bool find_box(box *out, const gir_strided *held, const gir_strided *view) {
  *out = (box){0};
  gir_shape order = memory_order(view);
  int64_t room = elements_of(&held->sizes), offset = view->offset - held->offset, extent = 1;
  for (size_t i = 0; i < order.rank; i++) {
    int64_t stride = view->strides[order.dims[i]];
    extent *= view->sizes.dims[order.dims[i]];
    gir_dim next = order.dims[i + 1 < order.rank ? i + 1 : i];
    if (i + 1 < order.rank && stride == view->strides[next] * view->sizes.dims[next])
      continue;
    if (!add_box_axis(out, &room, &offset, extent, stride))
      return false;
    extent = 1;
  }
  return room == 1 || add_box_axis(out, &room, &offset, 1, 1);
}

/* Turns a view's elements from the order of its axes to that of memory, or back. The result has no
 * axes of one, unless nothing had to be done. */
static gir_value reorder(gir_builder *b, gir_value x, const gir_strided *view, bool to_memory) {
  gir_shape order = memory_order(view), sizes = {order.rank}, perm = {order.rank};
  bool is_sorted = true;
  for (size_t i = 0; i < order.rank; i++) {
    size_t place = 0; /* Among the moving axes, in the view's order. */
    for (size_t k = 0; k < order.rank; k++)
      place += order.dims[k] < order.dims[i];
    sizes.dims[to_memory ? place : i] = view->sizes.dims[order.dims[i]];
    perm.dims[to_memory ? i : place] = (gir_dim)(to_memory ? place : i);
    is_sorted &= place == i;
  }
  return is_sorted
             ? x
             : gir_transpose(b, gir_reshape(b, x, gir_shape_dims(&sizes)), gir_shape_dims(&perm));
}

static bool is_same(const gir_strided *a, const gir_strided *b) {
  bool same = a->offset == b->offset && a->sizes.rank == b->sizes.rank;
  for (size_t axis = 0; same && axis < a->sizes.rank; axis++)
    same = a->sizes.dims[axis] == b->sizes.dims[axis] &&
           (a->sizes.dims[axis] == 1 || a->strides[axis] == b->strides[axis]);
  return same;
}

static gir_value emit_opaque(gir_builder *b, const char *name, gir_values operands,
                             const gir_strided *view, const gir_shape *sizes) {
  const gir_type *type =
      gir_build_type(b, gir_builder_type_of(b, operands.items[0])->dtype, gir_shape_dims(sizes));
  gir_attrs attrs = GIR_ATTRS(gir_attr_dims("stride", (gir_dims){view->strides, view->sizes.rank}),
                              gir_attr_dim("storage_offset", view->offset));
  return gir_build(
      b, &(gir_op_spec){&gir_op_opaque, operands, attrs, .opaque_name = name, .types = {&type, 1}});
}

gir_value gir_strided_read(gir_builder *b, gir_value value, const gir_strided *held,
                           const gir_strided *view) {
  box part;
  if (is_same(held, view))
    return value;
  if (!find_box(&part, held, view))
    return emit_opaque(b, "aten::as_strided", GIR_VALUES(value), view, &view->sizes);
  gir_value x = reorder(b, value, held, true);
  if (elements_of(&part.extents) != elements_of(&part.shape))
    x = gir_slice(b, gir_reshape(b, x, gir_shape_dims(&part.shape)),
                  (gir_view){part.ranges, part.shape.rank});
  gir_shape unexpanded = view->sizes;
  for (size_t axis = 0; axis < unexpanded.rank; axis++)
    unexpanded.dims[axis] = view->strides[axis] ? unexpanded.dims[axis] : 1;
  x = gir_reshape(b, reorder(b, x, view, false), gir_shape_dims(&unexpanded));
  return gir_expand(b, x, gir_shape_dims(&view->sizes));
}

/* Concatenates what lies before and after the box, one axis at a time. */
static gir_value insert(gir_builder *b, gir_value whole, const box *part, size_t axis,
                        gir_value new) {
  if (axis == part->shape.rank)
    return new;
  gir_range range = part->ranges[axis];
  gir_value pieces[3];
  size_t count = 0;
  if (range.start > 0)
    pieces[count++] = gir_slice_axis(b, whole, (int64_t)axis, (gir_range){0, range.start, 1});
  bool is_last = axis + 1 == part->shape.rank;
  pieces[count++] = insert(b, is_last ? whole : gir_slice_axis(b, whole, (int64_t)axis, range),
                           part, axis + 1, new);
  if (range.stop < part->shape.dims[axis])
    pieces[count++] =
        gir_slice_axis(b, whole, (int64_t)axis, (gir_range){range.stop, GIR_DIM_NONE, 1});
  return gir_concat(b, (gir_values){pieces, count}, (int64_t)axis);
}

gir_value gir_strided_write(gir_builder *b, gir_value value, const gir_strided *held,
                            const gir_strided *view, gir_value part) {
  box place;
  if (!find_box(&place, held, view) || elements_of(&place.extents) != elements_of(&view->sizes))
    return emit_opaque(b, "aten::as_strided_scatter", GIR_VALUES(value, part), view, &held->sizes);
  gir_value whole = gir_reshape(b, reorder(b, value, held, true), gir_shape_dims(&place.shape));
  part = gir_reshape(b, reorder(b, part, view, true), gir_shape_dims(&place.extents));
  whole = reorder(b, insert(b, whole, &place, 0, part), held, false);
  return gir_reshape(b, whole, gir_shape_dims(&held->sizes));
}
