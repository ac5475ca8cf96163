/* A tensor as a kernel sees it: a static shape, and where each element lies in some memory. */
#ifndef GIR_EXEC_TENSOR_H
#define GIR_EXEC_TENSOR_H

#include "ir/graph.h"

typedef struct gir_tensor {
  char *data; /* The element at index 0, 0, ..., aligned to its size. */
  gir_dtype dtype;
  size_t rank;
  int64_t dims[GIR_MAX_RANK];
  int64_t steps[GIR_MAX_RANK]; /* In elements. Zero repeats an element, and negative reverses. */
} gir_tensor;

static inline bool gir_is_aligned(const void *elements, gir_dtype dtype) {
  return (uintptr_t)elements % (uintptr_t)gir_dtype_size(dtype) == 0;
}

/* Row-major tensors. */
gir_tensor gir_tensor_dense(const void *data, gir_dtype dtype, gir_dims dims);
static inline gir_tensor gir_tensor_of_type(const void *data, const gir_type *type) {
  return gir_tensor_dense(data, type->dtype, gir_type_dims(type));
}

static inline gir_dims gir_tensor_dims(const gir_tensor *tensor) {
  return (gir_dims){tensor->dims, tensor->rank};
}
/* The product of the dims from `first` up to `end`. */
int64_t gir_tensor_extent(const gir_tensor *tensor, size_t first, size_t end);
static inline int64_t gir_tensor_elements(const gir_tensor *tensor) {
  return gir_tensor_extent(tensor, 0, tensor->rank);
}
bool gir_tensor_is_dense(const gir_tensor *tensor);
/* Lists the axes from the longest step to the shortest. */
void gir_tensor_memory_order(int64_t *order, const gir_tensor *tensor);

/* The functions below see the same memory another way. */

/* The same elements in the same row-major order, on as few axes as can be, but at least one. */
gir_tensor gir_tensor_coalesce(const gir_tensor *tensor);
/* As NumPy broadcasts. */
gir_tensor gir_tensor_broadcast(const gir_tensor *tensor, gir_dims dims);
/* Axis i of the result is axis order[i]. */
gir_tensor gir_tensor_permute(const gir_tensor *tensor, const int64_t *order);
/* Takes an axis out and puts it back so that it has the number `to`. */
gir_tensor gir_tensor_move_axis(const gir_tensor *tensor, size_t from, size_t to);
gir_tensor gir_tensor_narrow(const gir_tensor *tensor, size_t axis, int64_t first, int64_t count);
/* The last `rank` axes, at a row-major position among the others. */
gir_tensor gir_tensor_select(const gir_tensor *tensor, int64_t position, size_t rank);
/* `tensor` has the static type `type`. */
gir_tensor gir_tensor_view(const gir_tensor *tensor, gir_context *context, gir_view view,
                           const gir_type *type);

#endif
