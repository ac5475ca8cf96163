#include "exec/executor.h"

#include "analysis/buffer_plan.h"
#include "ops/ops.h"

typedef struct loaded_input {
  const char *address; /* On the device. */
  void *copy;    /* Memory of the executor's own, if the elements could not be used in place. */
  bool is_fixed; /* Its elements never change. */
} loaded_input;

struct gir_executor {
  const gir_graph *graph;
  gir_device *device;
  gir_layout layout; /* Its arena holds the arrays below. */
  gir_buffer_plan plan;
  void *block;
  uint32_t *uses;
  loaded_input *inputs;
  const gir_device_kernel **kernels; /* By op; NULL for one that launches nothing. */
  GIR_VEC(gir_tensor) tensors;       /* Room for any one op's operands and results. */
  double seconds;
};

static gir_tensor tensor_of(const gir_executor *executor, gir_value value) {
  const gir_layout *layout = &executor->layout;
  const gir_placement *place = &layout->values[value];
  const char *storage = layout->storages[place->storage].is_input
                            ? executor->inputs[place->storage].address
                            : (char *)executor->block + executor->plan.offsets[place->storage];
  gir_tensor tensor = gir_tensor_of_type(storage, gir_value_type(layout->graph, value));
  for (size_t axis = 0; axis < tensor.rank; axis++)
    tensor.steps[axis] = place->steps[axis];
  if (gir_tensor_elements(&tensor) > 0)
    tensor.data += place->offset * gir_dtype_size(tensor.dtype);
  return tensor;
}

static uint32_t fixed_operands(const gir_executor *executor, const gir_op *op) {
  const gir_layout *layout = &executor->layout;
  uint32_t fixed = 0;
  for (uint32_t i = 0; i < op->operand_count && i < 32; i++) {
    size_t storage = layout->values[op->operands[i]].storage;
    if (layout->storages[storage].is_input && executor->inputs[storage].is_fixed)
      fixed |= 1U << i;
  }
  return fixed;
}

static gir_call call_of(gir_executor *executor, const gir_op *op) {
  const gir_graph *graph = executor->graph;
  gir_tensor *operands = executor->tensors.items, *results = operands + op->operand_count;
  for (size_t i = 0; i < op->operand_count; i++) {
    gir_tensor whole = tensor_of(executor, op->operands[i]);
    operands[i] = gir_tensor_view(&whole, graph->context, gir_op_view(op, i),
                                  gir_op_operand_type(graph, op, i));
  }
  for (uint32_t i = 0; i < op->result_count; i++)
    results[i] = tensor_of(executor, op->first_result + i);
  return (gir_call){graph, op, operands, results, .fixed_operands = fixed_operands(executor, op)};
}

/* True for an alias, and for a join whose operands are all in place. */
static bool launches_nothing(const gir_layout *layout, const gir_op *op) {
  if (!gir_op_is(op, &gir_op_join))
    return op->result_count == 1 && layout->values[op->first_result].is_alias;
  for (size_t i = 0; i < op->operand_count; i++)
    if (gir_join_copies(layout->places, op, i))
      return false;
  return true;
}

static gir_status prepare_ops(gir_executor *executor, gir_diags *diags) {
  gir_device *device = executor->device;
  GIR_FOR_EACH_OP (op, executor->graph) {
    if (launches_nothing(&executor->layout, op))
      continue;
    if (!GIR_VEC_RESERVE(&executor->tensors, (size_t)op->operand_count + op->result_count + 1))
      return gir_out_of_memory(diags);
    gir_call call = call_of(executor, op);
    const gir_device_kernel *kernel;
    GIR_TRY(device->class->prepare(&kernel, device, &call, diags));
    executor->kernels[gir_op_index(executor->graph, op)] = kernel;
  }
  return GIR_OK;
}

static gir_status copy_in_unpacked(gir_device *device, void *to, const void *packed,
                                   const gir_type *type, gir_diags *diags) {
  size_t count = (size_t)gir_type_elements(type);
  uint8_t *bytes = malloc(count + 1);
  if (!bytes)
    return gir_out_of_memory(diags);
  gir_unpack_elements(bytes, type->dtype, packed, count);
  gir_status status = device->class->copy_in(device, to, bytes, count, diags);
  free(bytes);
  return status;
}

static gir_status load_input(gir_executor *executor, size_t index, const gir_feed *feed,
                             gir_diags *diags) {
  const gir_input *input = &executor->graph->inputs.items[index];
  const gir_type *type = gir_value_type(executor->graph, input->value);
  const gir_device_class *class = executor->device->class;
  loaded_input *loaded = &executor->inputs[index];
  const gir_feed_entry *fed = gir_feed_find(feed, gir_value_name(executor->graph, input->value));
  bool is_fixed = !fed || (fed->owned && feed->draws_are_fixed && input->role == GIR_ROLE_PARAM);
  if (is_fixed && loaded->is_fixed)
    return GIR_OK;
  const void *elements;
  GIR_TRY(gir_feed_elements(&elements, feed, executor->graph, input, diags));
  loaded->is_fixed = is_fixed;
  bool is_packed = gir_dtype_is_packed(type->dtype);
  if (class->shares_host_memory && elements && !is_packed &&
      gir_is_aligned(elements, type->dtype)) {
    loaded->address = elements;
    return GIR_OK;
  }
  size_t size = (size_t)executor->layout.storages[index].bytes;
  if (!loaded->copy)
    GIR_TRY(gir_device_allocate(&loaded->copy, executor->device, size, diags));
  loaded->address = loaded->copy;
  if (is_packed)
    return copy_in_unpacked(executor->device, loaded->copy, elements, type, diags);
  return class->copy_in(executor->device, loaded->copy, elements, size, diags);
}

gir_status gir_executor_load(gir_executor *executor, const gir_feed *feed, gir_diags *diags) {
  for (size_t i = 0; i < executor->graph->inputs.count; i++)
    if (executor->uses[executor->graph->inputs.items[i].value] > 0)
      GIR_TRY(load_input(executor, i, feed, diags));
  return GIR_OK;
}

static gir_status set_up(gir_executor *executor, const gir_feed *feed, gir_diags *diags) {
  const gir_graph *graph = executor->graph;
  gir_arena *arena = &executor->layout.arena;
  GIR_TRY(
      gir_layout_compute(&executor->layout, graph, (gir_layout_options){.unpacks = true}, diags));
  GIR_TRY(gir_plan_buffers(&executor->plan, &executor->layout, diags));
  executor->uses = gir_graph_count_uses(arena, graph);
  executor->inputs = GIR_ARENA_NEW(arena, loaded_input, graph->inputs.count);
  executor->kernels = GIR_ARENA_NEW(arena, const gir_device_kernel *, graph->ops.count);
  if (!executor->uses || !executor->inputs || !executor->kernels)
    return gir_out_of_memory(diags);
  GIR_TRY(
      gir_device_allocate(&executor->block, executor->device, (size_t)executor->plan.bytes, diags));
  GIR_TRY(gir_executor_load(executor, feed, diags));
  return prepare_ops(executor, diags);
}

gir_status gir_executor_new(gir_executor **out, const gir_graph *graph, gir_device *device,
                            const gir_feed *feed, gir_diags *diags) {
  *out = NULL;
  gir_executor *executor = calloc(1, sizeof *executor);
  if (!executor)
    return gir_out_of_memory(diags);
  *executor = (gir_executor){graph, device};
  gir_status status = set_up(executor, feed, diags);
  if (status == GIR_OK)
    *out = executor;
  else
    gir_executor_free(executor);
  return status;
}

void gir_executor_free(gir_executor *executor) {
  if (!executor)
    return;
  const gir_graph *graph = executor->graph;
  gir_device *device = executor->device;
  for (size_t i = 0; executor->kernels && i < graph->ops.count; i++)
    if (executor->kernels[i])
      device->class->discard(device, executor->kernels[i]);
  for (size_t i = 0; executor->inputs && i < graph->inputs.count; i++)
    gir_device_release(device, executor->inputs[i].copy,
                       (size_t)executor->layout.storages[i].bytes);
  gir_device_release(device, executor->block, (size_t)executor->plan.bytes);
  GIR_VEC_FREE(&executor->tensors);
  gir_layout_free(&executor->layout);
  free(executor);
}

gir_status gir_executor_run(gir_executor *executor, const gir_observer *observer,
                            gir_diags *diags) {
  gir_device *device = executor->device;
  GIR_TRY(device->class->start_timer(device, diags));
  GIR_FOR_EACH_OP (op, executor->graph) {
    const gir_device_kernel *kernel = executor->kernels[gir_op_index(executor->graph, op)];
    if (kernel) {
      gir_call call = call_of(executor, op);
      GIR_TRY(device->class->launch(device, kernel, &call, diags));
    }
    if (observer)
      GIR_TRY(observer->after_op(observer->state, executor, op));
  }
  return device->class->synchronize(&executor->seconds, device, diags);
}

double gir_executor_seconds(const gir_executor *executor) { return executor->seconds; }

gir_status gir_executor_read(void *out, gir_executor *executor, gir_value value, gir_diags *diags) {
  gir_tensor tensor = tensor_of(executor, value);
  gir_device *device = executor->device;
  if (!gir_dtype_is_packed(tensor.dtype))
    return device->class->copy_out(device, out, &tensor, diags);
  size_t count = (size_t)gir_tensor_elements(&tensor);
  uint8_t *bytes = malloc(count + 1);
  if (!bytes)
    return gir_out_of_memory(diags);
  gir_status status = device->class->copy_out(device, bytes, &tensor, diags);
  if (status == GIR_OK)
    gir_pack_elements(out, tensor.dtype, bytes, count);
  free(bytes);
  return status;
}
