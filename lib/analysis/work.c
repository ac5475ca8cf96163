#include "analysis/work.h"

#include "analysis/overwrites.h"
#include "analysis/stored.h"

#include <math.h>

/* What the op being counted has read of one value, which it may name several times. */
typedef struct gir_operand_reads {
  const gir_op *op;
  const gir_range *last_view;
  int64_t elements;
} operand_reads;

bool gir_work_counter_init(gir_work_counter *out, gir_arena *arena, const gir_layout *layout) {
  *out =
      (gir_work_counter){layout, GIR_ARENA_NEW(arena, operand_reads, layout->graph->values.count)};
  return out->reads != NULL;
}

/* A broadcast axis repeats its elements. */
static int64_t distinct_elements(gir_dims dims, const int64_t *steps) {
  int64_t elements = 1;
  for (size_t axis = 0; axis < dims.count; axis++)
    if (steps[axis] != 0 || dims.items[axis] == 0)
      elements *= dims.items[axis];
  return elements;
}

static int64_t as_stored(const gir_layout *layout, gir_value value, int64_t bytes) {
  double share = gir_stored_share(layout, value);
  return share == 1 ? bytes : llround((double)bytes * share);
}

static int64_t bytes_read(gir_work_counter *counter, const gir_op *op, size_t operand) {
  const gir_graph *graph = counter->layout->graph;
  gir_value value = op->operands[operand];
  const gir_type *type = gir_value_type(graph, value);
  const int64_t *steps = counter->layout->values[value].steps;
  gir_view view = gir_op_view(op, operand);

  operand_reads *reads = &counter->reads[value];
  if (reads->op != op)
    *reads = (operand_reads){.op = op};
  else if (reads->last_view == view.ranges && !op->def->elements_read)
    return 0;
  reads->last_view = view.ranges;

  int64_t whole = distinct_elements(gir_type_dims(type), steps), elements = whole;
  if (view.count) {
    gir_shape shape = gir_view_shape(graph->context, view, type);
    elements = distinct_elements(gir_shape_dims(&shape), steps);
  }
  if (op->def->elements_read)
    elements = gir_min_i64(elements, op->def->elements_read(graph, op, operand));
  elements = gir_min_i64(elements, whole - reads->elements);
  reads->elements += elements;
  return as_stored(counter->layout, value, gir_dtype_bytes(type->dtype, elements));
}

static gir_work join_work(gir_work_counter *counter, const gir_op *join) {
  gir_work work = {0};
  for (size_t i = 0; i < join->operand_count; i++) {
    if (gir_join_copies(counter->layout->places, join, i))
      work.bytes_moved += bytes_read(counter, join, i) +
                          gir_type_bytes(gir_op_operand_type(counter->layout->graph, join, i));
  }
  work.launches = work.bytes_moved > 0;
  return work;
}

/* A scalar travels as a kernel's argument, and a table is loaded with the weights. Only a tensor
 * that is filled with one number is made as the graph runs. */
static bool is_ready_constant(const gir_graph *graph, const gir_op *op) {
  if (!gir_op_is(op, &gir_op_const))
    return false;
  gir_attr_kind kind = gir_op_attr(op, "value")->kind;
  return kind == GIR_ATTR_DIMS || kind == GIR_ATTR_FLOATS ||
         gir_type_elements(gir_op_result_type(graph, op, 0)) == 1;
}

/* A scatter into its own operand, such as a KV cache, leaves most of it untouched. */
static bool scatters_in_place(const gir_layout *layout, const gir_op *op) {
  return gir_op_has_trait(op, GIR_UPDATES_FIRST_OPERAND) && !gir_op_maps_elements(op) &&
         layout->values[op->first_result].storage == layout->values[op->operands[0]].storage;
}

gir_work gir_count_work(gir_work_counter *counter, const gir_op *op) {
  const gir_layout *layout = counter->layout;
  const gir_graph *graph = layout->graph;
  if (gir_op_is(op, &gir_op_join))
    return join_work(counter, op);
  if (gir_op_is(op, &gir_op_opaque) || is_ready_constant(graph, op))
    return (gir_work){0};

  bool in_place = scatters_in_place(layout, op);
  gir_work work = {0};
  if (in_place)
    work.bytes_moved = gir_type_bytes(gir_op_operand_type(graph, op, op->operand_count - 1));
  for (uint32_t i = in_place; i < op->result_count; i++)
    if (!layout->values[op->first_result + i].is_alias)
      work.bytes_moved +=
          as_stored(layout, op->first_result + i, gir_type_bytes(gir_op_result_type(graph, op, i)));
  if (work.bytes_moved == 0)
    return work;

  work.launches = true;
  if (op->def->count)
    work.counts = op->def->count(graph, op);
  for (size_t i = in_place; i < op->operand_count; i++)
    work.bytes_moved += bytes_read(counter, op, i);
  return work;
}
