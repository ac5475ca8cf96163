/* Tensor types. They are interned in a context, so equality is ==. */
#ifndef GIR_IR_TYPE_H
#define GIR_IR_TYPE_H

#include "ir/dim.h"
#include "ir/dtype.h"
#include "support/diag.h"

enum { GIR_MAX_RANK = 16 };
/* Leaves room to add sizes and offsets without a check at each step. */
#define GIR_MAX_TENSOR_BYTES (INT64_C(1) << 60)

typedef struct gir_type {
  gir_dtype dtype;
  uint32_t rank;
  gir_dim dims[];
} gir_type;

/* A borrowed list. */
typedef struct gir_types {
  const gir_type *const *items;
  size_t count;
} gir_types;

/* A shape being worked out. */
typedef struct gir_shape {
  size_t rank;
  gir_dim dims[GIR_MAX_RANK];
} gir_shape;

/* Refuses a negative or invalid dim, and a rank or size past the limits above. Zero dims count as
 * one towards the size, so no product of static dims overflows. */
gir_status gir_type_get(const gir_type **out, gir_context *context, gir_dtype dtype, gir_dims dims,
                        gir_diags *diags, gir_location where);

static inline gir_dims gir_type_dims(const gir_type *type) {
  return (gir_dims){type->dims, type->rank};
}
static inline gir_dims gir_shape_dims(const gir_shape *shape) {
  return (gir_dims){shape->dims, shape->rank};
}
gir_shape gir_type_shape(const gir_type *type);
bool gir_type_same_shape(const gir_type *a, const gir_type *b);
bool gir_type_is_static(const gir_type *type);
/* For static types. */
int64_t gir_type_elements(const gir_type *type);
int64_t gir_type_bytes(const gir_type *type);

/* An axis that has been checked, counted from the front: -1 becomes rank - 1. */
static inline size_t gir_axis(int64_t axis, size_t rank) {
  return (size_t)(axis < 0 ? axis + (int64_t)rank : axis);
}

/* "f32[batch,128]". The context owns the text. */
const char *gir_type_text(gir_context *context, const gir_type *type);

#endif
