#include "cost/schedule/pricer.h"

#include "cost/devices/collectives.h"
#include "cost/model/rates.h"
#include "cost/model/step.h"
#include "cost/scenario/at_scale.h"
#include "cost/schedule/folding/folding.h"
#include "cost/schedule/measured.h"
#include "cost/simulator/clock.h"
#include "ops/ops.h"
#include "passes/partition/partition.h"
#include "support/hash.h"

#include <stdlib.h>

void gir_pricer_init(gir_pricer *out, const gir_scenario *scenario, const gir_target *target) {
  *out = (gir_pricer){scenario, target};
  gir_time_settings settings = scenario->time;
  settings.trains = scenario->options.train;
  if (target->model)
    gir_time_model_init(&out->model, target->model, settings);
}

static gir_time_range range_of(const gir_prediction *kernel) {
  return (gir_time_range){kernel->time_us * kernel->range.low,
                          kernel->time_us * kernel->range.high};
}

static int64_t launches_of(const gir_prediction *kernel) {
  return (int64_t)fmax(round(kernel->launches), 1);
}

static void add_kernel(gir_task *task, const gir_prediction *kernel) {
  gir_launch_append(&task->launch, task->time_us, gir_launch_of(kernel));
  if (kernel->time_us >= task->time_us)
    task->bound = kernel->bound;
  task->time_us += kernel->time_us;
  task->kernels += launches_of(kernel);
  gir_range_add(&task->range, range_of(kernel), 1);
}

/* How much of a collective's time other kernels can hide. Each of NCCL's channels holds an SM for
 * as long as it runs, and all that a device sends is read from its memory and written to another's.
 * The other kernels lose both. */
static double hideable_us(const gir_gpu *gpu, const gir_collective_shape *shape, double time_us) {
  enum { NVLINK_CHANNELS = 24, NETWORK_CHANNELS = 16, PCIE_CHANNELS = 4 };
  if (!gpu)
    return time_us;
  double devices = (double)shape->group.devices, rounds = shape->kind == GIR_ALL_REDUCE ? 2 : 1;
  double sent_bytes = rounds * shape->bytes * (devices - 1) / devices;
  double channels = gir_links_by_pcie(gpu)          ? PCIE_CHANNELS
                    : gir_crosses_nodes(gpu, shape) ? NETWORK_CHANNELS
                                                    : NVLINK_CHANNELS;
  return fmax(time_us * (1 - channels / (double)gpu->sms) -
                  2 * sent_bytes / gir_memory_bytes_per_us(gpu),
              0);
}

static gir_step_part part_of_collective(const gir_mesh *mesh, const gir_op *op) {
  if (GIR_OP_IS_ONE_OF(op, &gir_op_dispatch, &gir_op_combine))
    return GIR_PART_EXPERT_PARALLEL;
  size_t axis = mesh ? gir_mesh_find_axis(mesh, gir_text_of(GIR_CONTEXT_AXIS)) : 0;
  bool is_along_cp = mesh && axis < mesh->rank && mesh->sizes[axis] > 1 &&
                     gir_mesh_group(mesh, axis).stride == gir_op_dim(op, "stride");
  return is_along_cp ? GIR_PART_CONTEXT_PARALLEL : GIR_PART_TENSOR_PARALLEL;
}

/* Whether it has tp or cp. It may be NULL. */
static bool splits_layers(const gir_mesh *mesh) {
  static const char *const names[] = {GIR_TENSOR_AXIS, GIR_CONTEXT_AXIS};
  for (size_t i = 0; mesh && i < GIR_COUNT_OF(names); i++) {
    size_t axis = gir_mesh_find_axis(mesh, gir_text_of(names[i]));
    if (axis < mesh->rank && mesh->sizes[axis] > 1)
      return true;
  }
  return false;
}

static gir_task describe_op(const gir_graph *graph, const gir_op *op, const gir_work *work,
                            gir_time_source source) {
  gir_phase phase = op->tags->phase;
  return (gir_task){op,
                    gir_op_name(op),
                    op->tags->scope,
                    work->counts.flops,
                    phase == GIR_PHASE_RECOMPUTE ? 0 : work->counts.matmul_flops,
                    work->bytes_moved,
                    .phase = phase,
                    .part = gir_op_has_trait(op, GIR_COLLECTIVE)
                                ? part_of_collective(graph->mesh, op)
                            : phase == GIR_PHASE_UPDATE ? GIR_PART_UPDATE
                                                        : GIR_PART_COMPUTE,
                    .source = source,
                    .launches = work->launches};
}

/* False if memory is short. */
static bool describe_ops(gir_task *tasks, gir_work *work, gir_arena *scratch,
                         const gir_fused_ops *fused, bool trains) {
  const gir_layout *layout = fused->layout;
  gir_work_counter counter;
  if (!gir_work_counter_init(&counter, scratch, layout))
    return false;
  GIR_FOR_EACH_OP (op, layout->graph) {
    size_t index = gir_op_index(layout->graph, op);
    bool stands_for_loss = trains && op->tags->phase == GIR_PHASE_FORWARD && *op->tags->origin;
    work[index] = stands_for_loss ? (gir_work){0} : gir_count_work(&counter, op);
    if (fused->ops)
      gir_count_fused_work(&work[index], fused, op);
    tasks[index] = describe_op(layout->graph, op, &work[index],
                               stands_for_loss                 ? GIR_TIME_STAND_IN
                               : gir_op_is(op, &gir_op_opaque) ? GIR_TIME_LEFT_OUT
                                                               : GIR_TIME_KNOWN);
  }
  return true;
}

typedef struct kernel_call {
  uint32_t op, kernel;
} kernel_call;

enum { KERNEL_PLACES = 1024 };

/* Layers repeat, so most kernels are some earlier one's twin, and are listed once. */
typedef struct step_kernels {
  GIR_VEC(gir_kernel) kernels;
  GIR_VEC(double) counts;
  GIR_VEC(kernel_call) calls;
  uint32_t latest[KERNEL_PLACES]; /* By hash. */
} step_kernels;

/* False if memory is short. */
static bool call_kernel(step_kernels *step, const gir_kernel *kernel, size_t op, double times) {
  uint32_t *twin = &step->latest[gir_hash_bytes(kernel, sizeof *kernel) % KERNEL_PLACES];
  if (*twin >= step->kernels.count ||
      /* Padding that differs only costs a prediction. NOLINTNEXTLINE(*-memory-comparison,cert-*) */
      memcmp(&step->kernels.items[*twin], kernel, sizeof *kernel) != 0) {
    *twin = (uint32_t)step->kernels.count;
    if (!GIR_VEC_PUSH(&step->counts, 0) || !GIR_VEC_PUSH(&step->kernels, *kernel))
      return false;
  }
  step->counts.items[*twin] += times;
  return GIR_VEC_PUSH(&step->calls, ((kernel_call){(uint32_t)op, *twin}));
}

/* False if memory is short. */
static bool time_calls(gir_task *tasks, gir_timed_part *parts, const step_kernels *step,
                       const gir_time_model *model) {
  gir_prediction *predictions = malloc((step->kernels.count + 1) * sizeof *predictions);
  if (!predictions)
    return false;
  if (step->calls.count == 1)
    gir_predict_step(predictions, model, step->kernels.items, 1);
  else
    gir_predict_repeated(predictions, model, step->kernels.items, step->counts.items,
                         step->kernels.count);
  for (size_t i = 0; i < step->calls.count; i++)
    add_kernel(&tasks[step->calls.items[i].op], &predictions[step->calls.items[i].kernel]);
  for (size_t i = step->calls.count; parts && i-- > 0;)
    parts[step->calls.items[i].op].in_step_us = predictions[step->calls.items[i].kernel].time_us;
  free(predictions);
  return true;
}

/* `parts` is NULL unless the target measures. False if memory is short. */
static bool predict_ops(gir_task *tasks, gir_timed_part *parts, const gir_work *work,
                        const gir_pricer *pricer, gir_dispatcher *dispatcher,
                        const gir_fused_ops *fused, gir_narrowing *narrowing) {
  step_kernels step = {0};
  bool has_room = true;
  for (size_t i = 0; has_room && i < dispatcher->layout->graph->ops.count; i++) {
    if (!work[i].launches)
      continue;
    gir_kernels kernels;
    kernels.host = (gir_host_calls){0};
    gir_fused_op own = fused->ops ? fused->ops[i] : (gir_fused_op){0};
    if (own.kernel)
      gir_dispatch_fused(&kernels, dispatcher, tasks[i].op, own.kernel);
    else
      pricer->scenario->framework->dispatch(&kernels, dispatcher, tasks[i].op, &work[i]);
    if (parts)
      parts[i] = gir_choose_timed_part(pricer, fused, tasks[i].op, &work[i], &kernels);
    if (narrowing->is_product && narrowing->is_product[i]) {
      gir_narrow_product(&kernels, narrowing, dispatcher->layout, tasks[i].op);
      if (parts)
        parts[i] = gir_narrow_timed_part(parts[i], pricer, fused->layout, tasks[i].op, &kernels);
    }
    double host_us = gir_host_calls_us(&pricer->model, kernels.host);
    tasks[i].time_us = kernels.host.follows_sync ? host_us : 0;
    tasks[i].launch = (gir_launch_time){host_us, host_us - tasks[i].time_us};
    if (own.chunks && !own.kernel)
      gir_chunk_product(&kernels, (double)own.chunks);
    for (size_t k = 0; pricer->listener.hear && k < kernels.count; k++)
      pricer->listener.hear(pricer->listener.state, dispatcher->layout->graph, tasks[i].op,
                            &kernels.items[k]);
    for (size_t k = 0; has_room && k < kernels.count; k++)
      for (int64_t chunk = 0; has_room && chunk < gir_max_i64(own.chunks, 1); chunk++)
        has_room = call_kernel(&step, &kernels.items[k], i,
                               gir_folded_count(pricer->folding, tasks[i].op));
  }
  has_room = has_room && time_calls(tasks, parts, &step, &pricer->model);
  GIR_VEC_FREE(&step.kernels);
  GIR_VEC_FREE(&step.counts);
  GIR_VEC_FREE(&step.calls);
  return has_room;
}

/* False if memory is short. */
static bool hide_collectives(gir_task *tasks, gir_arena *scratch, const gir_pricer *pricer,
                             const gir_dispatcher *dispatcher) {
  const gir_graph *graph = dispatcher->layout->graph;
  double *time_us = GIR_ARENA_NEW(scratch, double, graph->ops.count);
  double *head_start_us = GIR_ARENA_NEW(scratch, double, graph->ops.count);
  for (size_t i = 0; time_us && i < graph->ops.count; i++)
    time_us[i] = tasks[i].time_us;
  if (!time_us || !head_start_us ||
      !pricer->scenario->framework->overlap(head_start_us, dispatcher, time_us))
    return false;
  for (size_t i = 0; i < graph->ops.count; i++) {
    if (head_start_us[i] <= 0)
      continue;
    gir_collective_shape shape = gir_collective_shape_of(graph, tasks[i].op);
    tasks[i].hidden_us =
        fmin(hideable_us(pricer->target->model, &shape, time_us[i]), head_start_us[i]);
  }
  return true;
}

static bool passes_keys(const gir_task *task) {
  return task->part == GIR_PART_CONTEXT_PARALLEL &&
         GIR_OP_IS_ONE_OF(task->op, &gir_op_all_gather, &gir_op_reduce_scatter);
}

/* In a ring, each block of keys and values moves on while attention works on it, and so do their
 * gradients. The graph has those moves as collectives just before and after the op. */
static void hide_rings(gir_task *tasks, const gir_graph *graph, const gir_gpu *gpu) {
  enum { REACH = 16 };
  for (size_t at = 0; at < graph->ops.count; at++) {
    if (!GIR_OP_IS_ONE_OF(tasks[at].op, &gir_op_attention, &gir_op_attention_grad))
      continue;
    double cover_us = tasks[at].time_us;
    for (size_t i = at > REACH ? at - REACH : 0; i < at + REACH && i < graph->ops.count; i++) {
      if (!passes_keys(&tasks[i]) || (i < at) != gir_op_is(tasks[i].op, &gir_op_all_gather))
        continue;
      gir_collective_shape shape = gir_collective_shape_of(graph, tasks[i].op);
      double beside = 1 - 1 / (double)shape.group.devices; /* Nothing moves in the last round. */
      tasks[i].hidden_us = fmin(hideable_us(gpu, &shape, tasks[i].time_us), cover_us * beside);
      cover_us -= tasks[i].hidden_us / beside;
    }
  }
}

gir_status gir_price_ops(gir_task *tasks, gir_measurement *measurements, const gir_pricer *pricer,
                         const gir_fused_ops *fused, const bool *is_weight_gradient,
                         gir_narrowing *narrowing, gir_diags *diags) {
  const gir_layout *layout = fused->layout;
  const gir_target *target = pricer->target;
  const gir_options *options = &pricer->scenario->options;
  size_t count = layout->graph->ops.count;
  gir_arena scratch = {0};
  gir_dispatcher dispatcher = {layout};
  gir_work *work = calloc(count + 1, sizeof *work);
  gir_timed_part *parts = measurements ? GIR_ARENA_NEW(&scratch, gir_timed_part, count) : NULL;
  bool has_room =
      work && (parts || !measurements) &&
      describe_ops(tasks, work, &scratch, fused, options->train) &&
      (!target->model || gir_dispatcher_init(&dispatcher, &scratch, layout, target->model));
  dispatcher.fused = fused->ops;
  dispatcher.has_fp8_blocks = pricer->scenario->has_fp8_blocks;
  dispatcher.gpu = target->model;
  dispatcher.attention = options->attention == GIR_ATTENTION_FLASH    ? GIR_LIBRARY_FLASH
                         : options->attention == GIR_ATTENTION_TRITON ? GIR_LIBRARY_TRITON
                                                                      : GIR_LIBRARY_DEFAULT;
  dispatcher.library = pricer->scenario->framework->library;
  dispatcher.is_weight_gradient = is_weight_gradient;
  dispatcher.overlaps_tp = options->tp_overlap == GIR_TP_OVERLAP_ON;
  dispatcher.overlaps_ep =
      gir_overlaps_ep(pricer->scenario, target->model, splits_layers(layout->graph->mesh));
  dispatcher.expert_exchange = gir_expert_exchange_of(pricer->scenario);
  dispatcher.has_f32_gradients = options->mixed_precision && !options->precision_aware;

  gir_status status = GIR_OK;
  if (has_room && target->model)
    has_room = predict_ops(tasks, parts, work, pricer, &dispatcher, fused, narrowing);
  if (has_room && measurements)
    status = gir_measure_tasks(tasks, measurements, parts, work, pricer, fused, diags);
  if (has_room && pricer->scenario->framework->overlap)
    has_room = hide_collectives(tasks, &scratch, pricer, &dispatcher);
  if (has_room && layout->graph->mesh)
    hide_rings(tasks, layout->graph, target->model);
  free(work);
  gir_arena_free(&scratch);
  return has_room ? status : gir_out_of_memory(diags);
}

gir_task gir_price_pass(const gir_pricer *pricer, gir_task task, int64_t tensors,
                        gir_wide listed_elements, gir_wide instructions) {
  task.launches = task.bytes_moved > 0;
  if (!task.launches)
    return task;
  if (!pricer->target->model) {
    gir_scale_task(&task, pricer->target);
    return task;
  }
  gir_tensor_list list = {(double)gir_max_i64(tensors, 1), (double)listed_elements};
  double count = listed_elements ? 1 : list.tensors, bytes = (double)task.bytes_moved / count;
  /* Where only the bytes count, most measurements of such kernels are in 16 bits. */
  gir_kernel each = {GIR_FAMILY_ELEMENTWISE,
                     instructions ? GIR_F32 : GIR_BF16,
                     .flops = (double)task.flops / count,
                     .bytes = bytes,
                     .cold_bytes = bytes,
                     .stream = {.arithmetic = {(double)instructions / count}, .list = list}};
  gir_prediction prediction = gir_predict_in_step(&pricer->model, &each);
  task.time_us = count * prediction.time_us;
  task.kernels = (int64_t)count * launches_of(&prediction);
  task.bound = prediction.bound;
  task.launch = gir_launch_repeat(gir_launch_of(&prediction), prediction.time_us, count);
  gir_range_add(&task.range, range_of(&prediction), count);
  return task;
}

static bool is_same_collective(const gir_collective_shape *a, const gir_collective_shape *b) {
  return a->bytes == b->bytes && a->group.devices == b->group.devices &&
         a->group.per_node == b->group.per_node && a->stride == b->stride;
}

gir_task gir_price_collective(gir_pricer *pricer, gir_collective_shape shape) {
  const gir_gpu *gpu = pricer->target->model;
  gir_task *task = &pricer->last_collectives[shape.kind];
  if (task->kind && is_same_collective(&pricer->last_shapes[shape.kind], &shape))
    return *task;
  pricer->last_shapes[shape.kind] = shape;
  gir_kernel kernel = gir_collective_kernel(shape);
  *task = (gir_task){.kind = kernel.op_name, .scope = ""};
  if (shape.group.devices < 2 || shape.bytes == 0)
    return *task;
  if (!gpu) {
    task->source = GIR_TIME_LEFT_OUT;
    return *task;
  }
  shape.group = gir_collective_group(gpu, &shape);
  shape.stride = 0;
  kernel = gir_collective_kernel(shape);
  gir_prediction prediction = gir_predict_kernel(&pricer->model, &kernel);
  task->launches = true;
  task->time_us = prediction.time_us;
  task->hidden_us = hideable_us(gpu, &shape, prediction.time_us);
  task->range = range_of(&prediction);
  task->bound = GIR_BOUND_LINK;
  return *task;
}
