/* A tensor's elements with their type, apart from any graph. */
#ifndef GIR_IR_ARRAY_H
#define GIR_IR_ARRAY_H

#include "ir/type.h"

/* Row-major elements in the host's memory, which need not be aligned. */
typedef struct gir_array {
  gir_dtype dtype;
  gir_shape shape;
  const void *elements;
} gir_array;

/* -1 if a dim is negative, or the size is past the limit for a type. */
int64_t gir_array_bytes(const gir_array *array);
/* For people: the type, and then every element if there are few, or else their range and mean. */
void gir_array_summarize(gir_buffer *out, const gir_array *array);

#endif
