/* Parts: views of values, which is how slices come to be absorbed into the ops that read them. */
#ifndef GIR_PASSES_PARTS_H
#define GIR_PASSES_PARTS_H

#include "passes/rewriter.h"

/* The value is a new one. The view is empty if it is whole, and lives until the pass ends. */
typedef struct gir_part {
  gir_value value;
  gir_view view;
} gir_part;

/* The same elements, as a view of what the value was sliced from if that can be written. */
gir_part gir_part_of(gir_rewriter *rw, gir_value value, gir_view view);
static inline gir_part gir_operand_part(gir_rewriter *rw, const gir_op *op, size_t index) {
  return gir_part_of(rw, gir_rewriter_operand(rw, op, index), gir_op_view(op, index));
}
gir_span gir_part_span(gir_rewriter *rw, gir_part part, size_t axis);
bool gir_part_equal(gir_rewriter *rw, gir_part a, gir_part b);
/* Makes the part pick `span` along an axis. False, with no change, if no range is sure to. */
bool gir_part_set_span(gir_part *part, gir_rewriter *rw, size_t axis, gir_span span);
/* A slice, or the value itself. */
gir_value gir_part_emit(gir_rewriter *rw, gir_part part);

/* Keeps an op, but makes a slice of a slice into one, so that gir_part_of need look only one op
 * back. */
gir_status gir_keep_flattening_slices(gir_rewriter *rw, const gir_op *op);

/* The operands of an op that takes views. A zeroed list is empty and ready. */
typedef struct gir_parts {
  GIR_VEC(gir_value) values;
  GIR_VEC(gir_view) views;
} gir_parts;

/* Running out of memory is the builder's error. */
void gir_parts_add(gir_parts *parts, gir_builder *b, gir_part part);
static inline gir_part gir_parts_at(const gir_parts *parts, size_t index) {
  return (gir_part){parts->values.items[index], parts->views.items[index]};
}
/* Adds the op on these operands, and empties the list. */
gir_value gir_parts_build(gir_parts *parts, gir_builder *b, gir_op_spec spec);
void gir_parts_clear(gir_parts *parts);
void gir_parts_free(gir_parts *parts);

#endif
