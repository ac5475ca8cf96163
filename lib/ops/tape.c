#include "ops/tape.h"

bool gir_tape_init(gir_tape *tape, gir_builder *b, gir_arena *arena) {
  if (b->status != GIR_OK)
    return false;
  size_t values = b->graph->values.count, operands = 0;
  GIR_FOR_EACH_OP (op, b->graph) {
    operands = op->operand_count > operands ? op->operand_count : operands;
  }
  *tape = (gir_tape){.builder = b,
                     .op_count = b->graph->ops.count,
                     .launch_capacity = SIZE_MAX,
                     .active = GIR_ARENA_NEW(arena, bool, values),
                     .gradients = GIR_ARENA_NEW(arena, gir_value, values),
                     .wanted = GIR_ARENA_NEW(arena, bool, operands),
                     .dx = GIR_ARENA_NEW(arena, gir_value, operands)};
  bool allocated = tape->active && tape->gradients && tape->wanted && tape->dx;
  for (size_t i = 0; allocated && i < values; i++)
    tape->gradients[i] = GIR_NO_VALUE;
  return gir_builder_check_memory(b, allocated) && allocated;
}

void gir_spread_activity(bool *active, const gir_graph *graph) {
  GIR_FOR_EACH_OP (op, graph) {
    bool depends = false;
    for (size_t i = 0; i < op->operand_count; i++)
      depends = depends || active[op->operands[i]];
    depends = depends && !gir_op_is(op, &gir_op_detach);
    for (uint32_t i = 0; depends && i < op->result_count; i++)
      active[op->first_result + i] = gir_dtype_is_float(gir_op_result_type(graph, op, i)->dtype);
  }
}

/* Autograd adds into the sum so far unless that is a view, as a batched product's result is. */
static gir_value accumulate(gir_builder *b, gir_value sum, gir_value term) {
  const gir_tags *tags = b->tags;
  bool is_view = gir_op_is(gir_builder_producer(b, sum), &gir_op_matmul) &&
                 gir_builder_type_of(b, sum)->rank > 2;
  if (!b->is_body && !is_view)
    gir_builder_work_in_place(b, true);
  sum = gir_add(b, sum, term);
  b->tags = tags;
  return sum;
}

void gir_tape_add(gir_tape *tape, gir_value value, gir_value gradient) {
  gir_value *sum = &tape->gradients[value];
  if (tape->active[value])
    *sum = *sum == GIR_NO_VALUE ? gradient : accumulate(tape->builder, *sum, gradient);
}

bool gir_tape_reaches(const gir_tape *tape, const gir_op *op) {
  for (uint32_t i = 0; i < op->result_count; i++)
    if (tape->gradients[op->first_result + i] != GIR_NO_VALUE)
      return true;
  return false;
}

static gir_value undo_broadcast(gir_builder *b, gir_value gradient, const gir_shape *to) {
  const gir_type *from = gir_builder_type_of(b, gradient);
  size_t added = from->rank > to->rank ? from->rank - to->rank : 0;
  gir_shape axes = {0};
  for (size_t axis = 0; axis < from->rank; axis++)
    if (from->dims[axis] != 1 && (axis < added || to->dims[axis - added] == 1))
      axes.dims[axes.rank++] = (gir_dim)axis;
  gradient = gir_reduce(b, &gir_op_reduce_sum, gradient, gir_shape_dims(&axes), added == 0);
  return gir_reshape(b, gradient, gir_shape_dims(to));
}

/* Puts step - 1 zeros after each slice along the axis. The dims before it stay apart from it, so
 * that a split of either can pass. */
static gir_value spread_out(gir_builder *b, gir_value x, size_t axis, int64_t step) {
  gir_shape shape = gir_type_shape(gir_builder_type_of(b, x));
  if (axis >= shape.rank)
    return GIR_NO_VALUE; /* After an error. */
  gir_dim rows = gir_dim_product(b->context, (gir_dims){shape.dims, axis});
  gir_dim width =
      gir_dim_product(b->context, (gir_dims){shape.dims + axis + 1, shape.rank - axis - 1});
  x = gir_reshape(b, x, GIR_DIMS(rows, shape.dims[axis], 1, width));
  x = gir_pad_with_zeros(b, x, (gir_dim[]){0, 0, 0, 0, 0, 0, step - 1, 0}, 4);
  shape.dims[axis] = gir_dim_mul(b->context, shape.dims[axis], step);
  return gir_reshape(b, x, gir_shape_dims(&shape));
}

/* Zeros of the whole type, with the gradient where the view picks. */
static gir_value undo_view(gir_builder *b, gir_value gradient, gir_view view,
                           const gir_type *whole) {
  gir_context *context = b->context;
  gir_dim pads[2 * GIR_MAX_RANK];
  for (size_t axis = 0; axis < whole->rank; axis++) {
    gir_span span = gir_view_span(context, view, whole, axis);
    gir_dim length = whole->dims[axis];
    if (span.extent == 0 || span.extent == 1)
      span = (gir_span){span.extent ? span.first : 0, span.extent, 1};
    if (span.step < 0) {
      gradient =
          gir_slice_axis(b, gradient, (int64_t)axis, (gir_range){GIR_DIM_NONE, GIR_DIM_NONE, -1});
      gir_dim travel = gir_dim_mul(context, gir_dim_sub(context, span.extent, 1), span.step);
      span.first = gir_dim_add(context, span.first, travel);
      span.step = gir_dim_sub(context, 0, span.step);
    }
    /* A view that is empty once its symbols are bound may start outside the axis. */
    span.first = gir_dim_min(context, gir_dim_max(context, span.first, 0), length);
    if (span.step != 1)
      gradient = spread_out(b, gradient, axis, span.step);
    gir_dim end = gir_dim_add(context, span.first, gir_dim_mul(context, span.extent, span.step));
    pads[axis] = span.first;
    pads[whole->rank + axis] = gir_dim_sub(context, length, end);
  }
  return gir_pad_with_zeros(b, gradient, pads, whole->rank);
}

static gir_value fit_to_operand(const gir_backward *g, size_t operand) {
  gir_builder *b = g->builder;
  const gir_type *type = gir_forward_type(g, operand);
  gir_view view = gir_op_view(g->op, operand);
  gir_shape shape = gir_forward_shape(g, operand);
  gir_value gradient = gir_cast(b, undo_broadcast(b, g->dx[operand], &shape), type->dtype);
  return view.count ? undo_view(b, gradient, view, type) : gradient;
}

static bool check_differentiable(const gir_tape *tape, const gir_op *op) {
  gir_builder *b = tape->builder;
  if (!op->def->gradient)
    gir_builder_fail(b, "the loss depends on a param through %s, which has no gradient",
                     gir_op_name(op));
  for (uint32_t i = 1; op->def->saves && i < op->result_count; i++)
    if (tape->gradients[op->first_result + i] != GIR_NO_VALUE)
      gir_builder_fail(b, "the loss depends on the %s of %s, which have no gradient",
                       op->def->saves, op->def->name);
  return op->def->gradient && b->status == GIR_OK;
}

void gir_tape_step(gir_tape *tape, size_t op_index) {
  gir_op op = tape->builder->graph->ops.items[op_index];
  if (!gir_tape_reaches(tape, &op) || !check_differentiable(tape, &op))
    return;
  for (size_t i = 0; i < op.operand_count; i++) {
    tape->wanted[i] = tape->active[op.operands[i]];
    tape->dx[i] = GIR_NO_VALUE;
  }
  gir_backward g = {tape->builder, &op,      &tape->gradients[op.first_result],
                    tape->wanted,  tape->dx, tape->launch_capacity};
  op.def->gradient(&g);
  for (size_t i = 0; i < op.operand_count; i++)
    if (g.wanted[i] && g.dx[i] != GIR_NO_VALUE)
      g.dx[i] = fit_to_operand(&g, i);
  for (size_t i = 0; i < op.operand_count; i++)
    if (g.wanted[i] && g.dx[i] != GIR_NO_VALUE)
      gir_tape_add(tape, op.operands[i], g.dx[i]);
}
