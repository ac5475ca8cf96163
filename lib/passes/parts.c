#include "passes/parts.h"

#include "ops/emit.h"

static bool same_span(gir_span a, gir_span b) {
  return a.first == b.first && a.extent == b.extent && (a.step == b.step || a.extent == 1);
}

static bool is_whole(gir_span span, gir_dim length) {
  return same_span(span, (gir_span){0, length, 1});
}

/* Symbolic bounds are clamped as they are resolved, so a range counts only if it gives the span
 * back. */
static bool find_range(gir_range *out, gir_context *context, gir_span span, gir_dim length) {
  if (span.first == GIR_DIM_INVALID || span.extent == GIR_DIM_INVALID)
    return false;
  if (span.extent == 0) {
    *out = (gir_range){0, 0, 1};
    return true;
  }
  *out = gir_range_from_span(context, span, length);
  return out->start != GIR_DIM_INVALID && out->stop != GIR_DIM_INVALID &&
         same_span(gir_range_resolve(context, *out, length), span);
}

/* The range that is `first`, on an axis of that length, followed by `second`. */
static bool compose(gir_range *out, gir_context *context, gir_range first, gir_range second,
                    gir_dim length) {
  gir_span outer = gir_range_resolve(context, first, length);
  gir_span inner = gir_range_resolve(context, second, outer.extent);
  if (is_whole(inner, outer.extent) || is_whole(outer, length)) {
    *out = is_whole(outer, length) ? second : first;
    return true;
  }
  gir_dim skipped = gir_dim_mul(context, inner.first, gir_dim_of(outer.step));
  gir_span span = {gir_dim_add(context, outer.first, skipped), inner.extent, 1};
  return gir_checked_mul(&span.step, outer.step, inner.step) && gir_dim_is_static(span.step) &&
         find_range(out, context, span, length);
}

static gir_range range_at(gir_view view, size_t axis) {
  return axis < view.count ? view.ranges[axis] : GIR_WHOLE_RANGE;
}

static gir_part plainest(gir_rewriter *rw, gir_value value, gir_view view) {
  bool whole = !view.count || gir_view_is_whole(rw->context, view, gir_rewriter_type(rw, value));
  return (gir_part){value, whole ? (gir_view){0} : view};
}

static gir_range *new_ranges(gir_rewriter *rw, size_t rank) {
  gir_range *ranges = GIR_ARENA_NEW(&rw->scratch, gir_range, rank);
  return gir_builder_check_memory(rw->builder, ranges != NULL) ? ranges : NULL;
}

gir_part gir_part_of(gir_rewriter *rw, gir_value value, gir_view view) {
  const gir_op *slice = gir_rewriter_producer(rw, value);
  if (!gir_op_is(slice, &gir_op_slice))
    return plainest(rw, value, view);
  gir_value source = slice->operands[0];
  if (!view.count)
    return plainest(rw, source, gir_op_view(slice, 0));

  const gir_type *type = gir_rewriter_type(rw, source);
  gir_range *ranges = new_ranges(rw, type->rank);
  for (size_t axis = 0; axis < type->rank; axis++)
    if (!ranges || !compose(&ranges[axis], rw->context, range_at(gir_op_view(slice, 0), axis),
                            range_at(view, axis), type->dims[axis]))
      return plainest(rw, value, view);
  return plainest(rw, source, (gir_view){ranges, type->rank});
}

gir_span gir_part_span(gir_rewriter *rw, gir_part part, size_t axis) {
  return gir_view_span(rw->context, part.view, gir_rewriter_type(rw, part.value), axis);
}

bool gir_part_equal(gir_rewriter *rw, gir_part a, gir_part b) {
  if (a.value != b.value)
    return false;
  for (size_t axis = 0; axis < a.view.count || axis < b.view.count; axis++)
    if (!same_span(gir_part_span(rw, a, axis), gir_part_span(rw, b, axis)))
      return false;
  return true;
}

bool gir_part_set_span(gir_part *part, gir_rewriter *rw, size_t axis, gir_span span) {
  const gir_type *type = gir_rewriter_type(rw, part->value);
  gir_range range;
  if (!find_range(&range, rw->context, span, type->dims[axis]))
    return false;
  gir_range *ranges = new_ranges(rw, type->rank);
  if (!ranges)
    return false;
  for (size_t i = 0; i < type->rank; i++)
    ranges[i] = i == axis ? range : range_at(part->view, i);
  *part = plainest(rw, part->value, (gir_view){ranges, type->rank});
  return true;
}

gir_value gir_part_emit(gir_rewriter *rw, gir_part part) {
  return part.view.count ? gir_slice(rw->builder, part.value, part.view) : part.value;
}

gir_status gir_keep_flattening_slices(gir_rewriter *rw, const gir_op *op) {
  if (!gir_op_is(op, &gir_op_slice) ||
      !gir_op_is(gir_rewriter_producer(rw, gir_rewriter_operand(rw, op, 0)), &gir_op_slice))
    return gir_rewriter_keep(rw, op);
  return gir_rewriter_map(rw, op->first_result, gir_part_emit(rw, gir_operand_part(rw, op, 0)));
}

void gir_parts_add(gir_parts *parts, gir_builder *b, gir_part part) {
  if (gir_builder_check_memory(b, GIR_VEC_PUSH(&parts->views, part.view)))
    gir_builder_check_memory(b, GIR_VEC_PUSH(&parts->values, part.value));
}

gir_value gir_parts_build(gir_parts *parts, gir_builder *b, gir_op_spec spec) {
  spec.operands = (gir_values){parts->values.items, parts->values.count};
  spec.views = spec.def->traits & GIR_TAKES_VIEWS ? parts->views.items : NULL;
  gir_parts_clear(parts);
  return gir_build(b, &spec);
}

void gir_parts_clear(gir_parts *parts) { parts->values.count = parts->views.count = 0; }

void gir_parts_free(gir_parts *parts) {
  GIR_VEC_FREE(&parts->values);
  GIR_VEC_FREE(&parts->views);
}
