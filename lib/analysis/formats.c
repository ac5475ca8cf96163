#include "analysis/formats.h"

#include "ir/strides.h"
#include "ops/ops.h"

enum { BATCH, CHANNELS, FIRST_SIDE };

gir_strides gir_strides_channels_last(gir_dims dims) {
  gir_strides strides = {.steps[CHANNELS] = 1};
  int64_t step = gir_max_i64(dims.items[CHANNELS], 1);
  for (size_t axis = dims.count; axis-- > FIRST_SIDE;) {
    strides.steps[axis] = step;
    step *= gir_max_i64(dims.items[axis], 1);
  }
  strides.steps[BATCH] = step;
  return strides;
}

/* PyTorch has the format for two and three dimensions. */
static bool is_images(const gir_type *type) {
  return (type->rank == FIRST_SIDE + 2 || type->rank == FIRST_SIDE + 3) &&
         gir_type_elements(type) > 0;
}

bool gir_steps_lie_channels_last(gir_dims dims, const int64_t *steps) {
  if (dims.count <= FIRST_SIDE || dims.items[CHANNELS] == 1)
    return false;
  int64_t inner = steps[CHANNELS];
  for (size_t axis = dims.count; axis-- > FIRST_SIDE;) {
    if (dims.items[axis] == 1)
      continue;
    if (steps[axis] <= inner)
      return false;
    inner = steps[axis];
  }
  return steps[CHANNELS] > 0 && inner > steps[CHANNELS] &&
         (dims.items[BATCH] == 1 || steps[BATCH] > inner);
}

bool gir_lies_channels_last(const gir_layout *layout, gir_value value) {
  const gir_type *type = gir_value_type(layout->graph, value);
  return is_images(type) &&
         gir_steps_lie_channels_last(gir_type_dims(type), layout->values[value].steps);
}

bool gir_is_contiguous(const gir_layout *layout, gir_value value, bool channels_last) {
  gir_dims dims = gir_type_dims(gir_value_type(layout->graph, value));
  gir_strides dense = channels_last ? gir_strides_channels_last(dims) : gir_strides_row_major(dims);
  for (size_t axis = 0; axis < dims.count; axis++)
    if (dims.items[axis] > 1 && layout->values[value].steps[axis] != dense.steps[axis])
      return false;
  return true;
}

const gir_op *gir_pool_of_gradient(const gir_graph *graph, const gir_op *op) {
  if (!gir_op_is(op, &gir_op_scatter_elements))
    return NULL;
  const gir_op *planes = gir_value_producer(graph, op->operands[1]);
  const gir_op *pool =
      gir_op_is(planes, &gir_op_reshape) ? gir_value_producer(graph, planes->operands[0]) : NULL;
  return gir_op_is(pool, &gir_op_max_pool) ? pool : NULL;
}

static bool is_from_forward(const gir_graph *graph, gir_value value) {
  const gir_op *producer = gir_value_producer(graph, value);
  return !producer || producer->tags->phase != GIR_PHASE_BACKWARD;
}

/* Channels last, if the input or the filters are. Both gradients go by those too, but only the
 * weight's has the input among its operands. Without it, the incoming gradient stands in. */
static bool convolves_channels_last(const gir_layout *layout, const gir_op *op) {
  const gir_graph *graph = layout->graph;
  if (layout->images == GIR_IMAGES_CHANNELS_LAST)
    return is_images(gir_op_operand_type(graph, op, 0));
  const gir_op *next = gir_op_index(graph, op) + 1 < graph->ops.count ? op + 1 : NULL;
  if (op->tags->phase == GIR_PHASE_BACKWARD && !gir_op_is(op, &gir_op_conv_weight_grad) &&
      gir_op_is(next, &gir_op_conv_weight_grad) && next->tags == op->tags &&
      next->operands[0] < op->first_result && next->operands[1] < op->first_result)
    op = next;
  for (size_t i = 0; i < 2; i++)
    if (gir_lies_channels_last(layout, op->operands[i]) &&
        (!gir_op_is(op, &gir_op_conv_weight_grad) || is_from_forward(graph, op->operands[i])))
      return true;
  return false;
}

bool gir_runs_channels_last(const gir_layout *layout, const gir_op *op) {
  if (layout->images == GIR_IMAGES_ROW_MAJOR)
    return false;
  switch (op->def->kernel) {
  case GIR_KERNEL_CONV:
  case GIR_KERNEL_CONV_TRANSPOSE:
  case GIR_KERNEL_CONV_WEIGHT_GRAD:
    return convolves_channels_last(layout, op);
  case GIR_KERNEL_WINDOW:
  case GIR_KERNEL_PAD:
    return gir_lies_channels_last(layout, op->operands[0]);
  case GIR_KERNEL_CHANNEL_NORM:
    return gir_op_is(op, &gir_op_batch_norm) && gir_lies_channels_last(layout, op->operands[0]);
  case GIR_KERNEL_CHANNEL_NORM_GRAD:
    return gir_op_is(op, &gir_op_batch_norm_grad) &&
           gir_lies_channels_last(layout, op->operands[1]);
  case GIR_KERNEL_SCATTER: {
    const gir_op *pool = gir_pool_of_gradient(layout->graph, op);
    return pool && gir_lies_channels_last(layout, pool->operands[0]);
  }
  default:
    return false;
  }
}

bool gir_arrives_channels_last(const gir_layout *layout, const gir_input *input) {
  const gir_type *type = gir_value_type(layout->graph, input->value);
  return layout->images == GIR_IMAGES_CHANNELS_LAST && input->role != GIR_ROLE_STATE &&
         is_images(type) && gir_dtype_is_float(type->dtype);
}

static bool all_lie_channels_last(const gir_layout *layout, const gir_op *op) {
  for (size_t i = 0; i < op->operand_count; i++)
    if (!gir_lies_channels_last(layout, op->operands[i]))
      return false;
  return true;
}

bool gir_writes_channels_last(const gir_layout *layout, const gir_op *op, gir_value result) {
  bool is_channels_last = gir_op_is(op, &gir_op_concat) ? layout->images != GIR_IMAGES_ROW_MAJOR &&
                                                              all_lie_channels_last(layout, op)
                                                        : gir_runs_channels_last(layout, op);
  if (!is_channels_last)
    return false;
  const gir_type *type = gir_value_type(layout->graph, result);
  return type->rank > FIRST_SIDE && gir_type_elements(type) > 0;
}
