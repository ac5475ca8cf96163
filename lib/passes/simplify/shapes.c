#include "passes/simplify/shapes.h"

#include "ops/emit.h"

enum { MAX_STRIPPED_OPS = 4 };

bool gir_same_element_count(gir_context *context, gir_dims a, gir_dims b) {
  gir_dim count = gir_dim_product(context, a);
  return count != GIR_DIM_INVALID && count == gir_dim_product(context, b);
}

static gir_dims dims_of(const gir_builder *b, gir_value value) {
  return gir_type_dims(gir_builder_type_of(b, value));
}

static bool moves_only_unit_axes(gir_dims dims, gir_dims perm) {
  gir_dim last = -1;
  for (size_t i = 0; i < perm.count; i++) {
    if (dims.items[perm.items[i]] == 1)
      continue;
    if (perm.items[i] < last)
      return false;
    last = perm.items[i];
  }
  return true;
}

/* Goes back through the ops that keep every element in its row-major place. */
static gir_value before_reshapes(gir_builder *b, gir_value x) {
  for (size_t i = 0; i < MAX_STRIPPED_OPS; i++) {
    const gir_op *op = gir_builder_producer(b, x);
    bool keeps_order = gir_op_is(op, &gir_op_reshape) || gir_op_is(op, &gir_op_expand) ||
                       (gir_op_is(op, &gir_op_transpose) &&
                        moves_only_unit_axes(dims_of(b, op->operands[0]), gir_op_dims(op, "perm")));
    if (!keeps_order ||
        !gir_same_element_count(b->context, dims_of(b, op->operands[0]), dims_of(b, x)))
      break;
    x = op->operands[0];
  }
  return x;
}

/* Where each axis of `merged` starts among those of `split`, and then their end. False unless every
 * axis of `merged` is a run of whole axes of `split`. */
static bool find_runs(size_t *starts, gir_context *context, gir_dims split, gir_dims merged) {
  size_t next = 0;
  for (size_t axis = 0; axis < merged.count; axis++) {
    starts[axis] = next;
    gir_dim product = 1;
    while (product != merged.items[axis] && next < split.count)
      product = gir_dim_mul(context, product, split.items[next++]);
    if (product != merged.items[axis] || product == 0)
      return false;
  }
  starts[merged.count] = split.count;
  return merged.count > 0;
}

/* For transpose(reshape(y)), where the reshape only merges axes: the same elements in the same
 * order, as a transpose of y. */
static gir_value transpose_without_merging(gir_builder *b, gir_value x) {
  const gir_op *transpose = gir_builder_producer(b, x);
  if (!gir_op_is(transpose, &gir_op_transpose))
    return x;
  gir_value merged = transpose->operands[0];
  const gir_op *reshape = gir_builder_producer(b, merged);
  size_t starts[GIR_MAX_RANK + 1];
  if (!gir_op_is(reshape, &gir_op_reshape) ||
      !gir_same_element_count(b->context, dims_of(b, reshape->operands[0]), dims_of(b, merged)) ||
      !find_runs(starts, b->context, dims_of(b, reshape->operands[0]), dims_of(b, merged)))
    return x;

  gir_dims outer = gir_op_dims(transpose, "perm");
  gir_shape perm = {0};
  for (size_t i = 0; i < outer.count; i++)
    for (size_t axis = starts[outer.items[i]]; axis < starts[outer.items[i] + 1]; axis++)
      perm.dims[perm.rank++] = (gir_dim)axis;
  return gir_merged_transpose(b, reshape->operands[0], gir_shape_dims(&perm));
}

gir_value gir_merged_reshape(gir_builder *b, gir_value x, gir_dims shape) {
  if (!gir_same_element_count(b->context, dims_of(b, x), shape))
    return gir_reshape(b, x, shape);
  return gir_reshape(b, transpose_without_merging(b, before_reshapes(b, x)), shape);
}

gir_value gir_merged_transpose(gir_builder *b, gir_value x, gir_dims perm) {
  gir_shape composed = {.rank = perm.count}, shape = {.rank = perm.count};
  const gir_op *inner = gir_builder_producer(b, x);
  bool composes = gir_op_is(inner, &gir_op_transpose);
  for (size_t i = 0; i < perm.count && b->status == GIR_OK; i++) {
    shape.dims[i] = dims_of(b, x).items[perm.items[i]];
    composed.dims[i] = composes ? gir_op_dims(inner, "perm").items[perm.items[i]] : perm.items[i];
  }
  if (composes)
    x = inner->operands[0];
  gir_value source = before_reshapes(b, x);
  if (source != x && moves_only_unit_axes(dims_of(b, x), gir_shape_dims(&composed)))
    return gir_reshape(b, source, gir_shape_dims(&shape));
  return gir_transpose(b, x, gir_shape_dims(&composed));
}
