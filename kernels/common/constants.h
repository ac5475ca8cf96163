/* Attributes as elements of a dtype. */
#ifndef GIR_KERNELS_COMMON_CONSTANTS_H
#define GIR_KERNELS_COMMON_CONSTANTS_H

#include "ir/graph.h"

static inline bool gir_attr_is_list(const gir_attr *attr) {
  return attr->kind == GIR_ATTR_DIMS || attr->kind == GIR_ATTR_FLOATS;
}

/* Stores the first elements of a const op's value. */
void gir_store_constant(void *elements, gir_dtype dtype, const gir_attr *value, int64_t count);
/* The nearest value that an integer dtype has, after truncation. */
int64_t gir_saturate(double value, gir_dtype dtype);

#endif
