/* Rearrangements that take a few ops each, for importers. Axes count from the front. */
#ifndef GIR_OPS_SHAPING_H
#define GIR_OPS_SHAPING_H

#include "ops/emit.h"

static inline gir_shape gir_shape_of(const gir_builder *b, gir_value x) {
  return gir_type_shape(gir_builder_type_of(b, x));
}
/* Fails through the builder past the greatest rank. */
void gir_push_dim(gir_builder *b, gir_shape *shape, gir_dim dim);
/* Pushes the dims of `from` on the axes [first, end) that it has. */
void gir_push_dims(gir_builder *b, gir_shape *shape, const gir_shape *from, size_t first,
                   size_t end);
/* The list first, first + 1, ..., end - 1, which is at most GIR_MAX_RANK long. */
gir_shape gir_axes_between(size_t first, size_t end);

/* x with `count` axes from `first` on reshaped into `dims`. */
gir_value gir_reshape_axes(gir_builder *b, gir_value x, size_t first, size_t count, gir_dims dims);
/* Takes `count` axes from `first` on, and puts them where they start at `to` in the result. */
gir_value gir_move_axes(gir_builder *b, gir_value x, size_t first, size_t count, size_t to);
/* Undoes the transpose with that `perm`, which is valid and counts from the front. */
gir_value gir_untranspose(gir_builder *b, gir_value x, gir_dims perm);
/* The range of one position, which may count from the back. */
gir_range gir_range_at(gir_context *context, gir_dim index);
/* That position of an axis, without the axis. */
gir_value gir_pick(gir_builder *b, gir_value x, size_t axis, gir_dim index);
/* Concatenates along a new axis. Overwrites `parts`. */
gir_value gir_stack(gir_builder *b, gir_value *parts, size_t count, size_t axis);
/* The elements whose positions on two axes are equal, as the last axis. */
gir_value gir_diagonal(gir_builder *b, gir_value x, size_t first, size_t second);
/* The i64 vector first, first + step, ... */
gir_value gir_span_positions(gir_builder *b, gir_span span);
/* `whole` with `part` in place of a range of one axis. */
gir_value gir_replace_range(gir_builder *b, gir_value whole, size_t axis, gir_range range,
                            gir_value part);
/* The matrix whose row order[i] is rows[i], where `order` names each row once. */
gir_value gir_unsort(gir_builder *b, gir_value rows, gir_value order);

#endif
