#include "exec/lockstep.h"

#include "exec/exchange.h"
#include "exec/executor.h"
#include "ir/mesh.h"
#include "ir/quantized_types.h"

enum { ALIGNMENT = 16 };

typedef struct lockstep {
  const gir_graph *graph;
  int64_t devices;
  gir_device *device;
  gir_diags *diags;
  gir_arena arena;
  gir_pieces *values; /* An input's are borrowed, and a result's freed after their last use. */
  uint32_t *uses_left;
  GIR_VEC(void *) addresses; /* One device's operands and results. */
} lockstep;

static void release(lockstep *run, gir_value value) {
  if (!gir_value_input(run->graph, value))
    free(run->values[value].first);
  run->values[value].first = NULL;
}

static gir_status allocate(lockstep *run, gir_value value, int64_t copies) {
  int64_t bytes = gir_type_bytes(gir_value_type(run->graph, value));
  size_t pitch = (size_t)(bytes / ALIGNMENT + 1) * ALIGNMENT;
  run->values[value] = (gir_pieces){calloc((size_t)copies, pitch), copies > 1 ? pitch : 0};
  return run->values[value].first ? GIR_OK : gir_out_of_memory(run->diags);
}

static gir_status check_group(const lockstep *run, const gir_op *op) {
  int64_t devices = gir_op_dim(op, "devices"), stride = gir_op_dim(op, "stride");
  if (devices == 1 || run->devices % (devices * stride) == 0)
    return GIR_OK;
  return gir_error(run->diags, gir_op_location(run->graph, op),
                   "%s: groups of %" PRId64 " devices that lie %" PRId64
                   " apart do not tile a mesh of %" PRId64,
                   op->def->name, devices, stride, run->devices);
}

static gir_status compute(lockstep *run, const gir_op *op, int64_t device) {
  if (!GIR_VEC_RESERVE(&run->addresses, (size_t)op->operand_count + op->result_count))
    return gir_out_of_memory(run->diags);
  void **operands = run->addresses.items, **results = operands + op->operand_count;
  for (size_t i = 0; i < op->operand_count; i++)
    operands[i] = gir_piece_on(run->values[op->operands[i]], device);
  for (uint32_t i = 0; i < op->result_count; i++)
    results[i] = gir_piece_on(run->values[op->first_result + i], device);
  return gir_evaluate(results, run->device, run->graph, op, (const void *const *)operands,
                      run->diags);
}

/* What is the same on every device is computed once. */
static gir_status run_op(lockstep *run, const gir_op *op) {
  bool is_grouped = gir_op_is_grouped(op), differs = is_grouped;
  if (is_grouped)
    GIR_TRY(check_group(run, op));
  for (size_t i = 0; i < op->operand_count; i++)
    differs |= run->values[op->operands[i]].pitch != 0;
  int64_t copies = differs ? run->devices : 1;
  for (uint32_t i = 0; i < op->result_count; i++)
    GIR_TRY(allocate(run, op->first_result + i, copies));
  for (int64_t device = 0; device < copies; device++) {
    if (is_grouped)
      gir_exchange(gir_piece_on(run->values[op->first_result], device), run->graph, op, run->values,
                   device);
    else
      GIR_TRY(compute(run, op, device));
  }
  for (size_t i = 0; i < op->operand_count; i++)
    if (--run->uses_left[op->operands[i]] == 0)
      release(run, op->operands[i]);
  return GIR_OK;
}

static gir_status run_graph(const gir_array *outputs, lockstep *run, const gir_feed *feed) {
  const gir_graph *graph = run->graph;
  for (size_t i = 0; i < graph->inputs.count; i++) {
    const gir_input *input = &graph->inputs.items[i];
    const void *elements = NULL;
    if (run->uses_left[input->value] > 0)
      GIR_TRY(gir_feed_elements(&elements, feed, graph, input, run->diags));
    run->values[input->value].first = (char *)(elements ? elements : "");
  }
  GIR_FOR_EACH_OP (op, graph)
    GIR_TRY(run_op(run, op));
  for (size_t i = 0; i < graph->outputs.count; i++) {
    gir_value value = graph->outputs.items[i].value;
    size_t bytes = (size_t)gir_type_bytes(gir_value_type(graph, value));
    if (bytes > 0 && run->values[value].first)
      memcpy((void *)outputs[i].elements, run->values[value].first, bytes);
  }
  return GIR_OK;
}

gir_status gir_run_lockstep(const gir_array *outputs, double *seconds, const gir_graph *graph,
                            gir_device *device, const gir_feed *feed, gir_diags *diags) {
  int64_t devices = gir_mesh_devices(graph->mesh);
  if (!device->class->shares_host_memory)
    return gir_usage_error(diags, "a partitioned graph runs only on the CPU device");
  if (devices > GIR_MAX_LOCKSTEP_DEVICES)
    return gir_error(diags, gir_context_location(graph->context, 0),
                     "the mesh has %" PRId64 " devices, and at most %d can be run", devices,
                     GIR_MAX_LOCKSTEP_DEVICES);
  GIR_TRY(gir_graph_refuse_quantized_types(graph, "run on a mesh", diags));
  GIR_TRY(device->class->start_timer(device, diags));
  lockstep run = {graph, devices, device, diags};
  run.values = GIR_ARENA_NEW(&run.arena, gir_pieces, graph->values.count);
  run.uses_left = gir_graph_count_uses(&run.arena, graph);
  gir_status status =
      run.values && run.uses_left ? run_graph(outputs, &run, feed) : gir_out_of_memory(diags);
  if (status == GIR_OK)
    status = device->class->synchronize(seconds, device, diags);
  for (gir_value value = 0; run.values && value < graph->values.count; value++)
    release(&run, value);
  GIR_VEC_FREE(&run.addresses);
  gir_arena_free(&run.arena);
  return status;
}
