#include "exec/tensor.h"

gir_tensor gir_tensor_dense(const void *data, gir_dtype dtype, gir_dims dims) {
  gir_tensor tensor = {.data = (char *)data, .dtype = dtype, .rank = dims.count};
  int64_t step = 1;
  for (size_t axis = dims.count; axis-- > 0;) {
    tensor.dims[axis] = dims.items[axis];
    tensor.steps[axis] = step;
    step *= dims.items[axis];
  }
  return tensor;
}

int64_t gir_tensor_extent(const gir_tensor *tensor, size_t first, size_t end) {
  int64_t product = 1;
  for (size_t axis = first; axis < end; axis++)
    product *= tensor->dims[axis];
  return product;
}

bool gir_tensor_is_dense(const gir_tensor *tensor) {
  gir_tensor flat = gir_tensor_coalesce(tensor);
  return flat.rank == 1 && flat.steps[0] == 1;
}

gir_tensor gir_tensor_coalesce(const gir_tensor *tensor) {
  int64_t elements = gir_tensor_elements(tensor);
  if (elements <= 1)
    return gir_tensor_dense(tensor->data, tensor->dtype, GIR_DIMS(elements));

  gir_tensor flat = {.data = tensor->data, .dtype = tensor->dtype};
  for (size_t axis = 0; axis < tensor->rank; axis++) {
    int64_t dim = tensor->dims[axis], step = tensor->steps[axis];
    if (dim == 1)
      continue;
    if (flat.rank == 0 || flat.steps[flat.rank - 1] != step * dim)
      flat.dims[flat.rank++] = 1;
    flat.dims[flat.rank - 1] *= dim;
    flat.steps[flat.rank - 1] = step;
  }
  return flat;
}

gir_tensor gir_tensor_broadcast(const gir_tensor *tensor, gir_dims dims) {
  gir_tensor wide = {.data = tensor->data, .dtype = tensor->dtype, .rank = dims.count};
  size_t added = dims.count - tensor->rank;
  for (size_t axis = 0; axis < dims.count; axis++) {
    wide.dims[axis] = dims.items[axis];
    if (axis >= added && tensor->dims[axis - added] != 1)
      wide.steps[axis] = tensor->steps[axis - added];
  }
  return wide;
}

gir_tensor gir_tensor_permute(const gir_tensor *tensor, const int64_t *order) {
  gir_tensor permuted = *tensor;
  for (size_t axis = 0; axis < tensor->rank; axis++) {
    size_t source = gir_axis(order[axis], tensor->rank);
    permuted.dims[axis] = tensor->dims[source];
    permuted.steps[axis] = tensor->steps[source];
  }
  return permuted;
}

gir_tensor gir_tensor_move_axis(const gir_tensor *tensor, size_t from, size_t to) {
  int64_t order[GIR_MAX_RANK];
  for (size_t axis = 0; axis < tensor->rank; axis++) {
    size_t among_others = axis - (axis > to);
    order[axis] = (int64_t)(axis == to ? from : among_others + (among_others >= from));
  }
  return gir_tensor_permute(tensor, order);
}

void gir_tensor_memory_order(int64_t *order, const gir_tensor *tensor) {
  for (size_t axis = 0; axis < tensor->rank; axis++) {
    size_t place = axis;
    for (; place > 0 && llabs(tensor->steps[order[place - 1]]) < llabs(tensor->steps[axis]);
         place--)
      order[place] = order[place - 1];
    order[place] = (int64_t)axis;
  }
}

gir_tensor gir_tensor_narrow(const gir_tensor *tensor, size_t axis, int64_t first, int64_t count) {
  gir_tensor part = *tensor;
  part.dims[axis] = count;
  if (gir_tensor_elements(&part) > 0)
    part.data += first * part.steps[axis] * gir_dtype_size(part.dtype);
  return part;
}

gir_tensor gir_tensor_select(const gir_tensor *tensor, int64_t position, size_t rank) {
  gir_tensor part = {.data = tensor->data, .dtype = tensor->dtype, .rank = rank};
  size_t leading = tensor->rank - rank;
  memcpy(part.dims, tensor->dims + leading, rank * sizeof *part.dims);
  memcpy(part.steps, tensor->steps + leading, rank * sizeof *part.steps);
  if (gir_tensor_elements(&part) == 0)
    return part;
  for (size_t axis = leading; axis-- > 0 && position > 0; position /= tensor->dims[axis])
    part.data += position % tensor->dims[axis] * tensor->steps[axis] * gir_dtype_size(part.dtype);
  return part;
}

gir_tensor gir_tensor_view(const gir_tensor *tensor, gir_context *context, gir_view view,
                           const gir_type *type) {
  gir_tensor box = *tensor;
  for (size_t axis = 0; axis < view.count; axis++) {
    gir_span span = gir_view_span(context, view, type, axis);
    box = gir_tensor_narrow(&box, axis, span.first, span.extent);
    /* The step of a lone element may be any size. */
    if (span.extent > 1)
      box.steps[axis] *= span.step;
  }
  return box;
}
