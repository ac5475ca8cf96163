#include "passes/training/split.h"

#include "ops/ops.h"
#include "ops/provenance.h"

/* Where a slice starts on `axis`, if it ends at `end` there and takes the other axes whole. */
static bool find_start(gir_dim *start, const gir_graph *graph, const gir_op *slice, size_t axis,
                       gir_dim end) {
  const gir_type *whole = gir_op_operand_type(graph, slice, 0);
  for (size_t i = 0; i < whole->rank; i++) {
    gir_span span = gir_view_span(graph->context, gir_op_view(slice, 0), whole, i);
    if (span.step != 1 || span.extent == 0 || (i != axis && span.extent != whole->dims[i]))
      return false;
    if (i == axis && gir_dim_add(graph->context, span.first, span.extent) != end)
      return false;
    if (i == axis)
      *start = span.first;
  }
  return true;
}

/* The text format has no split, so slices that are written one after another stand for one. */
static bool find_tiling(gir_split *out, const gir_graph *graph, size_t last_op) {
  const gir_op *last = &graph->ops.items[last_op];
  if (!gir_op_is(last, &gir_op_slice))
    return false;
  const gir_type *whole = gir_op_operand_type(graph, last, 0);
  const gir_type *piece = gir_op_result_type(graph, last, 0);
  size_t axis = 0;
  while (axis < whole->rank && piece->dims[axis] == whole->dims[axis])
    axis++;
  if (axis == whole->rank)
    return false;

  gir_dim start = whole->dims[axis];
  for (size_t index = last_op + 1; index-- > 0;) {
    const gir_op *op = &graph->ops.items[index];
    if (!gir_op_is(op, &gir_op_slice) || op->operands[0] != last->operands[0] ||
        !find_start(&start, graph, op, axis, start))
      return false;
    if (start == 0) {
      *out = (gir_split){index, last_op + 1 - index, axis};
      return index < last_op;
    }
  }
  return false;
}

gir_status gir_note_splits(gir_graph *graph, gir_diags *diags) {
  gir_buffer names = {0};
  gir_split split;
  GIR_FOR_EACH_OP (op, graph)
    if (find_tiling(&split, graph, gir_op_index(graph, op)) &&
        graph->ops.items[split.first_op].position == op->position)
      gir_buffer_format(&names, "%s%s", names.size ? "\n" : "",
                        gir_value_name(graph, op->first_result));
  if (names.size > 0)
    names.failed |= !gir_graph_add_metadata(graph, GIR_META_SPLITS, gir_buffer_c_string(&names));
  bool failed = names.failed;
  gir_buffer_free(&names);
  return failed ? gir_out_of_memory(diags) : GIR_OK;
}

static bool has_line(const char *lines, const char *wanted) {
  for (size_t length; *lines; lines += length + (lines[length] == '\n')) {
    length = strcspn(lines, "\n");
    if (gir_text_is((gir_text){lines, length}, wanted))
      return true;
  }
  return false;
}

bool gir_find_split(gir_split *out, const gir_graph *graph, size_t last_op) {
  if (!find_tiling(out, graph, last_op))
    return false;
  if (!gir_graph_is_exported(graph))
    return true;
  const char *splits = gir_graph_metadata(graph, GIR_META_SPLITS);
  const char *name = graph->values.items[graph->ops.items[last_op].first_result].name;
  return splits && name && has_line(splits, name);
}

void gir_tape_step_split(gir_tape *tape, gir_split split, gir_arena *scratch) {
  gir_builder *b = tape->builder;
  gir_value whole = b->graph->ops.items[split.first_op].operands[0];
  gir_value *gradients = GIR_ARENA_NEW(scratch, gir_value, split.count);
  if (!gir_builder_check_memory(b, gradients != NULL) || !gradients)
    return;
  for (size_t i = 0; i < split.count; i++) {
    gir_value piece = b->graph->ops.items[split.first_op + i].first_result;
    const gir_type *type = gir_builder_type_of(b, piece);
    gradients[i] = tape->gradients[piece] != GIR_NO_VALUE
                       ? tape->gradients[piece]
                       : gir_zeros(b, type->dtype, gir_type_dims(type));
  }
  gir_value sum = gir_concat(b, (gir_values){gradients, split.count}, (int64_t)split.axis);
  gir_tape_add(tape, whole, gir_reshape(b, sum, gir_type_dims(gir_builder_type_of(b, whole))));
}
