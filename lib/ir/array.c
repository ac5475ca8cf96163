#include "ir/array.h"

#include <math.h>

enum { MOST_SHOWN = 16 };

int64_t gir_array_bytes(const gir_array *array) {
  int64_t bytes = gir_dtype_size(array->dtype);
  bool is_empty = false;
  for (size_t axis = 0; axis < array->shape.rank; axis++) {
    int64_t dim = array->shape.dims[axis];
    is_empty |= dim == 0;
    if (dim < 0 || !gir_checked_mul(&bytes, bytes, dim ? dim : 1) || bytes > GIR_MAX_TENSOR_BYTES)
      return -1;
  }
  return is_empty ? 0 : bytes;
}

static void print_element(gir_buffer *out, const gir_array *array, size_t index) {
  gir_dtype dtype = array->dtype;
  if (gir_dtype_is_float(dtype)) {
    gir_print_float(out, gir_load_float(dtype, array->elements, index), gir_dtype_precision(dtype));
    return;
  }
  int64_t value = gir_load_integer(dtype, array->elements, index);
  if (dtype == GIR_BOOL)
    gir_buffer_string(out, value ? "true" : "false");
  else
    gir_buffer_integer(out, dtype == GIR_U64 ? (gir_int128)(uint64_t)value : value);
}

/* The range and mean are those of the finite elements. */
static void print_statistics(gir_buffer *out, const gir_array *array, size_t count) {
  size_t nans = 0, finite = 0, lowest = 0, highest = 0;
  double low = INFINITY, high = -INFINITY, sum = 0;
  for (size_t i = 0; i < count; i++) {
    double value = gir_load_float(array->dtype, array->elements, i);
    nans += isnan(value) != 0;
    if (!isfinite(value))
      continue;
    finite++;
    sum += value;
    lowest = value < low ? i : lowest;
    highest = value > high ? i : highest;
    low = value < low ? value : low;
    high = value > high ? value : high;
  }
  if (finite) {
    gir_buffer_string(out, ", min ");
    print_element(out, array, lowest);
    gir_buffer_string(out, ", max ");
    print_element(out, array, highest);
    gir_buffer_format(out, ", mean %.6g", sum / (double)finite);
  }
  if (nans)
    gir_buffer_format(out, ", %zu NaN", nans);
  if (count > finite + nans)
    gir_buffer_format(out, ", %zu infinite", count - finite - nans);
}

void gir_array_summarize(gir_buffer *out, const gir_array *array) {
  size_t count = (size_t)(gir_array_bytes(array) / gir_dtype_size(array->dtype));
  gir_buffer_format(out, "%s[", gir_dtype_name(array->dtype));
  for (size_t axis = 0; axis < array->shape.rank; axis++)
    gir_buffer_format(out, "%s%" PRId64, axis ? "," : "", array->shape.dims[axis]);
  gir_buffer_char(out, ']');
  if (count > MOST_SHOWN) {
    print_statistics(out, array, count);
    return;
  }
  gir_buffer_string(out, count ? " =" : "");
  for (size_t i = 0; i < count; i++) {
    gir_buffer_char(out, ' ');
    print_element(out, array, i);
  }
}
