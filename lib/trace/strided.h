/* PyTorch's strided views of a storage, as ops on a value that holds a stretch of that storage. */
#ifndef GIR_TRACE_STRIDED_H
#define GIR_TRACE_STRIDED_H

#include "ir/builder.h"

/* In elements. No stride is negative. */
typedef struct gir_strided {
  int64_t offset;
  gir_shape sizes;
  int64_t strides[GIR_MAX_RANK];
} gir_strided;

/* One past its last element. */
int64_t gir_strided_end(const gir_strided *view);
/* Whether it has each element from its first to its last once, in any order. */
bool gir_strided_is_dense(const gir_strided *view);
/* A vector from the view's offset on, of which the view is a box. */
gir_strided gir_strided_cover(const gir_strided *view);

/* `value` has the dense layout `held`, and the view lies within that. A view that is no box of it,
 * such as overlapping windows, takes an opaque op. */
gir_value gir_strided_read(gir_builder *b, gir_value value, const gir_strided *held,
                           const gir_strided *view);
/* `value` with `part` in place of the view. */
gir_value gir_strided_write(gir_builder *b, gir_value value, const gir_strided *held,
                            const gir_strided *view, gir_value part);

#endif
