#include "analysis/layout.h"

#include "analysis/formats.h"
#include "analysis/overwrites.h"
#include "ir/strides.h"
#include "ops/ops.h"

typedef struct placer {
  gir_layout *layout;
  const gir_graph *graph;
  const int64_t **row_major;    /* By type id: most values share these steps. */
  const gir_value *overwritten; /* NULL, or by value. */
  bool unpacks;
} placer;

gir_strides gir_layout_strides(const gir_layout *layout, gir_value value) {
  const gir_placement *placement = &layout->values[value];
  gir_strides strides = {placement->offset};
  for (size_t axis = 0; axis < gir_value_type(layout->graph, value)->rank; axis++)
    strides.steps[axis] = placement->steps[axis];
  return strides;
}

gir_strides gir_layout_operand(gir_shape *shape, const gir_layout *layout, const gir_op *op,
                               size_t operand) {
  gir_context *context = layout->graph->context;
  const gir_type *type = gir_op_operand_type(layout->graph, op, operand);
  gir_view view = gir_op_view(op, operand);
  gir_strides strides = gir_layout_strides(layout, op->operands[operand]);
  *shape = view.count ? gir_view_shape(context, view, type) : gir_type_shape(type);
  return view.count ? gir_strides_view(context, &strides, type, view) : strides;
}

/* The functions that place a value are false if memory is short. */

static const int64_t *copy_steps(placer *p, const gir_strides *strides, size_t rank) {
  return gir_arena_copy(&p->layout->arena, strides->steps, (rank ? rank : 1) * sizeof(int64_t));
}

static const int64_t *row_major_steps(placer *p, const gir_type *type) {
  const int64_t **steps = &p->row_major[gir_intern_id(type)];
  if (!*steps) {
    gir_strides strides = gir_strides_row_major(gir_type_dims(type));
    *steps = copy_steps(p, &strides, type->rank);
  }
  return *steps;
}

static bool place_in(placer *p, gir_value value, uint32_t storage, const gir_strides *strides) {
  const int64_t *steps = copy_steps(p, strides, gir_value_type(p->graph, value)->rank);
  p->layout->values[value] = (gir_placement){steps, strides->offset, storage};
  return steps != NULL;
}

static bool place_alone(placer *p, gir_value value, const int64_t *steps) {
  gir_layout *layout = p->layout;
  const gir_type *type = gir_value_type(p->graph, value);
  layout->values[value] = (gir_placement){steps, 0, (uint32_t)layout->storage_count};
  layout->storages[layout->storage_count++] = (gir_storage){
      .bytes = p->unpacks && gir_dtype_is_packed(type->dtype) ? gir_type_elements(type)
                                                              : gir_type_bytes(type),
      .owner = value,
      .first = UINT32_MAX,
  };
  return steps != NULL;
}

static bool place_row_major(placer *p, gir_value value) {
  return place_alone(p, value, row_major_steps(p, gir_value_type(p->graph, value)));
}

static bool place_channels_last(placer *p, gir_value value) {
  const gir_type *type = gir_value_type(p->graph, value);
  gir_strides strides = gir_strides_channels_last(gir_type_dims(type));
  return place_alone(p, value, copy_steps(p, &strides, type->rank));
}

/* Whether the operand is a stretch of the result along `dim`, as in a plain concatenation. */
static bool is_stretch_of(const gir_type *part, const gir_type *whole, size_t dim) {
  if (part->rank != whole->rank || dim >= part->rank)
    return false;
  for (size_t axis = 0; axis < part->rank; axis++)
    if (axis != dim && part->dims[axis] != whole->dims[axis])
      return false;
  return true;
}

static int64_t elements_between(const gir_type *type, size_t first, size_t end) {
  int64_t elements = 1;
  for (size_t axis = first; axis < end; axis++)
    elements *= type->dims[axis];
  return elements;
}

/* The strides of the block that starts `start` elements into each row of a join's result. */
static bool block_strides(gir_strides *out, const gir_layout *layout, const gir_op *join,
                          const gir_type *part, size_t dim, int64_t start) {
  const gir_type *whole = gir_op_result_type(layout->graph, join, 0);
  gir_strides strides = gir_layout_strides(layout, join->first_result);
  if (gir_type_elements(part) == 0)
    return false;
  int64_t inner = elements_between(part, dim + 1, part->rank);
  if (is_stretch_of(part, whole, dim) && start % inner == 0) {
    *out = strides;
    out->offset += start / inner * strides.steps[dim];
    return true;
  }
  if (dim >= GIR_MAX_RANK)
    return false;
  gir_shape rows = gir_type_shape(part);
  rows.rank = dim + 1;
  rows.dims[dim] = gir_type_elements(whole) / elements_between(part, 0, dim);
  if (!gir_strides_reshape(&strides, &strides, gir_type_dims(whole), gir_shape_dims(&rows)))
    return false;
  strides.offset += start * strides.steps[dim];
  rows.dims[dim] = elements_between(part, dim, part->rank);
  return gir_strides_reshape(out, &strides, gir_shape_dims(&rows), gir_type_dims(part));
}

static bool place_join_operands(placer *p, const gir_op *join) {
  gir_layout *layout = p->layout;
  if (!layout->values[join->first_result].steps && !place_row_major(p, join->first_result))
    return false;
  size_t dim = gir_axis(gir_op_dim(join, "dim"), gir_op_operand_type(p->graph, join, 0)->rank);
  int64_t start = 0;
  for (size_t i = 0; i < join->operand_count; i++) {
    gir_value value = join->operands[i];
    const gir_type *part = gir_value_type(p->graph, value);
    if (!gir_join_copies(layout->places, join, i)) {
      gir_strides strides;
      if (!block_strides(&strides, layout, join, part, dim, start))
        layout->places[value].join = NULL;
      else if (!place_in(p, value, layout->values[join->first_result].storage, &strides))
        return false;
    }
    start += elements_between(part, dim, part->rank);
  }
  return true;
}

/* Whether an operand has the result's shape and repeats no element, so that it has a dim order. */
static bool gives_dim_order(const gir_type *result, const gir_shape *shape,
                            const gir_strides *strides, size_t axes_to_match) {
  if (shape->rank != result->rank)
    return false;
  for (size_t axis = 0; axis < shape->rank; axis++)
    if ((axis < axes_to_match && shape->dims[axis] != result->dims[axis]) ||
        (shape->dims[axis] > 1 && strides->steps[axis] == 0))
      return false;
  return true;
}

static const int64_t *steps_ordered_like(placer *p, const gir_type *type,
                                         const gir_strides *model) {
  gir_strides strides = gir_strides_ordered_like(gir_type_dims(type), model->steps);
  const int64_t *row_major = row_major_steps(p, type);
  if (!row_major || memcmp(row_major, strides.steps, type->rank * sizeof(int64_t)) == 0)
    return row_major;
  return copy_steps(p, &strides, type->rank);
}

static const int64_t *fresh_steps(placer *p, const gir_op *op, size_t result) {
  const gir_type *type = gir_op_result_type(p->graph, op, result);
  size_t first = 0, end = 0, axes_to_match = 0;
  if (gir_op_has_trait(op, GIR_KEEPS_DIM_ORDER)) {
    first = result;
    end = result + 1;
  } else if (gir_op_maps_elements(op) && !gir_op_is(op, &gir_op_copy)) {
    end = op->operand_count;
    axes_to_match = type->rank;
  }
  for (size_t i = first; type->rank > 1 && i < end && i < op->operand_count; i++) {
    if (p->layout->values[op->operands[i]].steps == p->row_major[gir_intern_id(type)] &&
        !op->details->views)
      break;
    gir_shape shape;
    gir_strides strides = gir_layout_operand(&shape, p->layout, op, i);
    if (gives_dim_order(type, &shape, &strides, axes_to_match))
      return steps_ordered_like(p, type, &strides);
  }
  return row_major_steps(p, type);
}

static bool place_result(placer *p, const gir_op *op, gir_value value) {
  gir_layout *layout = p->layout;
  if (layout->values[value].steps)
    return true;
  if (p->overwritten && p->overwritten[value] != GIR_NO_VALUE) {
    layout->values[value] = layout->values[p->overwritten[value]];
    return true;
  }
  if (gir_writes_channels_last(layout, op, value))
    return place_channels_last(p, value);
  if (!op->def->alias || value != op->first_result)
    return place_alone(p, value, fresh_steps(p, op, value - op->first_result));

  gir_strides in = gir_layout_strides(layout, op->operands[0]), strides = {0};
  if (!op->def->alias(&strides, p->graph, op, &in))
    return place_row_major(p, value);
  bool placed = place_in(p, value, layout->values[op->operands[0]].storage, &strides);
  layout->values[value].is_alias = true;
  return placed;
}

static bool place_values(placer *p) {
  const gir_graph *graph = p->graph;
  for (size_t i = 0; i < graph->inputs.count; i++) {
    const gir_input *input = &graph->inputs.items[i];
    if (!(gir_arrives_channels_last(p->layout, input) ? place_channels_last(p, input->value)
                                                      : place_row_major(p, input->value)))
      return false;
    p->layout->storages[i].is_input = true;
  }
  /* Backwards, because a join may itself have a place in a later one. */
  for (size_t i = graph->ops.count; i-- > 0;)
    if (gir_op_is(&graph->ops.items[i], &gir_op_join) &&
        !place_join_operands(p, &graph->ops.items[i]))
      return false;
  GIR_FOR_EACH_OP (op, graph) {
    for (uint32_t i = 0; i < op->result_count; i++)
      if (!place_result(p, op, op->first_result + i))
        return false;
  }
  return true;
}

static void keep_alive(gir_layout *layout, gir_value value, uint32_t op_index) {
  gir_storage *storage = &layout->storages[layout->values[value].storage];
  if (op_index < storage->first)
    storage->first = op_index;
  if (op_index > storage->last)
    storage->last = op_index;
}

static void find_lifetimes(gir_layout *layout) {
  const gir_graph *graph = layout->graph;
  uint32_t end = (uint32_t)graph->ops.count;
  for (size_t i = 0; i < graph->inputs.count; i++) {
    layout->storages[i].first = 0;
    layout->storages[i].last = end;
  }
  for (uint32_t index = 0; index < end; index++) {
    const gir_op *op = &graph->ops.items[index];
    for (uint32_t i = 0; i < op->operand_count; i++)
      keep_alive(layout, op->operands[i], index);
    for (uint32_t i = 0; i < op->result_count; i++)
      keep_alive(layout, op->first_result + i, index);
  }
  for (size_t i = 0; i < graph->outputs.count; i++)
    keep_alive(layout, graph->outputs.items[i].value, end);
}

gir_status gir_layout_compute(gir_layout *out, const gir_graph *graph, gir_layout_options options,
                              gir_diags *diags) {
  *out = (gir_layout){.graph = graph, .images = options.images};
  gir_arena *arena = &out->arena;
  out->values = GIR_ARENA_NEW(arena, gir_placement, graph->values.count);
  out->storages = GIR_ARENA_NEW(arena, gir_storage, graph->values.count);
  out->places = gir_find_join_places(arena, graph);
  placer p = {
      .layout = out,
      .graph = graph,
      .row_major = GIR_ARENA_NEW(arena, const int64_t *, graph->context->types.entries.count),
      .overwritten = options.overwrites_inputs ? gir_find_overwrites(arena, graph) : NULL,
      .unpacks = options.unpacks,
  };
  if (!out->values || !out->storages || !out->places || !p.row_major ||
      (options.overwrites_inputs && !p.overwritten) || !place_values(&p))
    return gir_out_of_memory(diags);
  find_lifetimes(out);
  return GIR_OK;
}

void gir_layout_free(gir_layout *layout) {
  gir_arena_free(&layout->arena);
  *layout = (gir_layout){0};
}
