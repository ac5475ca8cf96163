#include "ops/emit.h"

gir_value gir_unary(gir_builder *b, const gir_op_def *def, gir_value x) {
  return gir_emit(b, def, GIR_VALUES(x), GIR_NO_ATTRS);
}

gir_value gir_binary(gir_builder *b, const gir_op_def *def, gir_value x, gir_value y) {
  return gir_emit(b, def, GIR_VALUES(x, y), GIR_NO_ATTRS);
}

gir_value gir_add(gir_builder *b, gir_value x, gir_value y) {
  return gir_binary(b, &gir_op_add, x, y);
}
gir_value gir_sub(gir_builder *b, gir_value x, gir_value y) {
  return gir_binary(b, &gir_op_sub, x, y);
}
gir_value gir_mul(gir_builder *b, gir_value x, gir_value y) {
  return gir_binary(b, &gir_op_mul, x, y);
}
gir_value gir_div(gir_builder *b, gir_value x, gir_value y) {
  return gir_binary(b, &gir_op_div, x, y);
}
gir_value gir_matmul(gir_builder *b, gir_value x, gir_value y) {
  return gir_binary(b, &gir_op_matmul, x, y);
}

gir_value gir_where(gir_builder *b, gir_value condition, gir_value x, gir_value y) {
  return gir_emit(b, &gir_op_where, GIR_VALUES(condition, x, y), GIR_NO_ATTRS);
}

gir_value gir_cast(gir_builder *b, gir_value x, gir_dtype dtype) {
  if (gir_builder_type_of(b, x)->dtype == dtype)
    return x;
  return gir_emit(b, &gir_op_cast, GIR_VALUES(x),
                  GIR_ATTRS(gir_attr_word("to", gir_dtype_name(dtype))));
}

gir_value gir_const(gir_builder *b, const gir_type *type, gir_attr value) {
  return gir_build(b,
                   &(gir_op_spec){.def = &gir_op_const, .attrs = {&value, 1}, .types = {&type, 1}});
}

gir_value gir_scalar(gir_builder *b, gir_dtype dtype, double value) {
  return gir_const(b, gir_build_type(b, dtype, (gir_dims){0}), gir_attr_float("value", value));
}

gir_value gir_scalar_like(gir_builder *b, gir_value like, double value) {
  return gir_scalar(b, gir_builder_type_of(b, like)->dtype, value);
}

gir_value gir_scalar_dim(gir_builder *b, gir_dtype dtype, gir_dim value) {
  bool direct =
      gir_dtype_is_integer(dtype) || (gir_dtype_is_float(dtype) && gir_dim_is_static(value));
  const gir_type *type = gir_build_type(b, direct ? dtype : GIR_I64, (gir_dims){0});
  return gir_cast(b, gir_const(b, type, gir_attr_dim("value", value)), dtype);
}

gir_value gir_iota(gir_builder *b, gir_dtype dtype, gir_dim length) {
  const gir_type *type = gir_build_type(b, dtype, GIR_DIMS(length));
  return gir_build(b, &(gir_op_spec){.def = &gir_op_iota, .types = {&type, 1}});
}

static gir_value to_shape(gir_builder *b, const gir_op_def *def, gir_value x, gir_dims shape) {
  const gir_type *type = gir_builder_type_of(b, x);
  bool same = type->rank == shape.count;
  for (size_t i = 0; same && i < shape.count; i++)
    same = type->dims[i] == shape.items[i];
  return same ? x : gir_emit(b, def, GIR_VALUES(x), GIR_ATTRS(gir_attr_dims("shape", shape)));
}

gir_value gir_reshape(gir_builder *b, gir_value x, gir_dims shape) {
  return to_shape(b, &gir_op_reshape, x, shape);
}

gir_value gir_expand(gir_builder *b, gir_value x, gir_dims shape) {
  return to_shape(b, &gir_op_expand, x, shape);
}

gir_value gir_transpose(gir_builder *b, gir_value x, gir_dims perm) {
  bool same = perm.count == gir_builder_type_of(b, x)->rank;
  for (size_t i = 0; same && i < perm.count; i++)
    same = perm.items[i] == (gir_dim)i;
  if (same)
    return x;
  return gir_emit(b, &gir_op_transpose, GIR_VALUES(x), GIR_ATTRS(gir_attr_dims("perm", perm)));
}

static bool find_axis(size_t *out, gir_builder *b, gir_value x, int64_t axis) {
  const gir_type *type = gir_builder_type_of(b, x);
  *out = gir_axis(axis, type->rank);
  if (*out < type->rank)
    return true;
  gir_builder_fail(b, "%s has no axis %" PRId64, gir_type_text(b->context, type), axis);
  return false;
}

gir_value gir_swap_axes(gir_builder *b, gir_value x, int64_t first, int64_t second) {
  size_t i, j;
  if (!find_axis(&i, b, x, first) || !find_axis(&j, b, x, second))
    return GIR_NO_VALUE;
  gir_shape perm = {.rank = gir_builder_type_of(b, x)->rank};
  for (size_t axis = 0; axis < perm.rank; axis++)
    perm.dims[axis] = (gir_dim)(axis == i ? j : axis == j ? i : axis);
  return gir_transpose(b, x, gir_shape_dims(&perm));
}

gir_value gir_slice(gir_builder *b, gir_value x, gir_view view) {
  const gir_type *type = gir_builder_type_of(b, x);
  bool whole = view.count <= type->rank;
  for (size_t axis = 0; whole && axis < view.count; axis++) {
    whole = view.ranges[axis].step == 1;
    if (whole)
      whole = gir_range_resolve(b->context, view.ranges[axis], type->dims[axis]).extent ==
              type->dims[axis];
  }
  if (whole)
    return x;
  return gir_build(b,
                   &(gir_op_spec){.def = &gir_op_slice, .operands = GIR_VALUES(x), .views = &view});
}

gir_value gir_slice_axis(gir_builder *b, gir_value x, int64_t axis, gir_range range) {
  gir_range ranges[GIR_MAX_RANK];
  size_t last;
  if (!find_axis(&last, b, x, axis))
    return GIR_NO_VALUE;
  for (size_t i = 0; i < last; i++)
    ranges[i] = GIR_WHOLE_RANGE;
  ranges[last] = range;
  return gir_slice(b, x, (gir_view){ranges, last + 1});
}

gir_value gir_concat(gir_builder *b, gir_values parts, int64_t axis) {
  if (parts.count == 1)
    return parts.items[0];
  return gir_emit(b, &gir_op_concat, parts, GIR_ATTRS(gir_attr_dim("dim", axis)));
}

gir_value gir_reduce(gir_builder *b, const gir_op_def *def, gir_value x, gir_dims axes, bool keep) {
  if (axes.count == 0)
    return x;
  return gir_emit(b, def, GIR_VALUES(x),
                  GIR_ATTRS(gir_attr_dims("dims", axes), gir_attr_bool("keep", keep)));
}
