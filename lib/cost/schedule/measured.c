#include "cost/schedule/measured.h"

#include "cost/devices/sample.h"
#include "cost/model/step.h"
#include "ops/ops.h"

#include <stdlib.h>

/* Any library's kernel for such an op runs at the memory's limit. */
static bool streams_vectors(const gir_op *op, const gir_kernel *kernel) {
  const gir_stream_shape *s = &kernel->stream;
  bool is_light = op->def->kernel == GIR_KERNEL_INSTRUCTION ||
                  op->def->kernel == GIR_KERNEL_DIVISION || op->def->kernel == GIR_KERNEL_FUNCTION;
  double chores = 0;
  for (gir_chore chore = 0; chore < GIR_CHORE_COUNT; chore++)
    chores += s->chores[chore];
  return is_light && s->indexed_elements + chores == 0;
}

/* The device calls cuBLAS and cuDNN as a framework does. Its other kernels are gir's own. */
static bool device_has_kernel(const gir_gpu *gpu, const gir_op *op, const gir_kernel *kernel) {
  gir_kernel of_cudnn = *kernel;
  of_cudnn.library = GIR_LIBRARY_CUDNN;
  switch (kernel->family) {
  case GIR_FAMILY_MATMUL:
    return kernel->library == GIR_LIBRARY_DEFAULT && !kernel->matmul.is_grouped;
  case GIR_FAMILY_COLLECTIVE:
    return kernel->library == GIR_LIBRARY_DEFAULT;
  case GIR_FAMILY_CONV:
    return kernel->library == GIR_LIBRARY_CUDNN;
  case GIR_FAMILY_ATTENTION:
    /* The device draws no dropout here, and under a mask it takes another pass. */
    return !kernel->attention.has_dropout && !kernel->attention.has_mask &&
           gir_formula_of(kernel, gpu, false) == gir_formula_of(&of_cudnn, gpu, false);
  case GIR_FAMILY_ELEMENTWISE:
    return kernel->library == GIR_LIBRARY_DEFAULT && streams_vectors(op, kernel);
  default:
    return false;
  }
}

/* It is not if the framework first copies an operand, or has a product do more. */
static bool is_same_work(const gir_kernel *a, const gir_kernel *b) {
  return a->family == b->family && a->dtype == b->dtype && a->flops == b->flops &&
         a->bytes == b->bytes;
}

static bool adds_bias_apart(const gir_op *op, const gir_kernels *kernels) {
  enum { BIAS = 2 };
  return kernels->count > 1 && op->operand_count > BIAS &&
         GIR_OP_IS_ONE_OF(op, &gir_op_matmul, &gir_op_conv, &gir_op_conv_transpose);
}

gir_timed_part gir_choose_timed_part(const gir_pricer *pricer, const gir_fused_ops *fused,
                                     const gir_op *op, const gir_work *work,
                                     const gir_kernels *kernels) {
  gir_fused_op own =
      fused->ops ? fused->ops[gir_op_index(fused->layout->graph, op)] : (gir_fused_op){0};
  if (kernels->count == 0 || own.kernel || own.chunks || own.next_merged)
    return (gir_timed_part){0};
  gir_kernel plain = gir_describe_kernel(fused->layout, op, work), first = kernels->items[0];
  bool tf32 = plain.dtype == GIR_F32 && gir_families[plain.family]->multiplies &&
              gir_kernel_may_use_tf32(pricer->model.settings, &plain);
  if (pricer->target->times_own_kernels)
    return (gir_timed_part){{true, .allows_tf32 = tf32}};
  if (!is_same_work(&first, &plain) || !device_has_kernel(pricer->target->model, op, &first))
    return (gir_timed_part){0};
  first.cold_bytes = gir_rotated_bytes(fused->layout->graph, op, &first);
  return (gir_timed_part){{true, adds_bias_apart(op, kernels), tf32},
                          .in_loop = gir_predict_in_loop(&pricer->model, &first)};
}

gir_timed_part gir_narrow_timed_part(gir_timed_part wide, const gir_pricer *pricer,
                                     const gir_layout *layout, const gir_op *op,
                                     const gir_kernels *kernels) {
  if (!wide.request.is_wanted || !gir_op_is(op, &gir_op_matmul))
    return (gir_timed_part){0};
  gir_kernel first = kernels->items[0];
  if (first.family != GIR_FAMILY_MATMUL || first.matmul.weight_dtype != GIR_F8E4M3)
    return (gir_timed_part){0};
  first.cold_bytes = gir_rotated_bytes(layout->graph, op, &first) / 2;
  wide.request.has_fp8_factors = true;
  wide.in_loop = gir_predict_in_loop(&pricer->model, &first);
  return wide;
}

void gir_scale_task(gir_task *task, const gir_target *target) {
  bool has_rate = target->copy_bytes_per_us > 0;
  task->time_us = has_rate ? (double)task->bytes_moved / target->copy_bytes_per_us : 0;
  task->bound = GIR_BOUND_MEMORY;
  task->source = has_rate ? GIR_TIME_SCALED : GIR_TIME_LEFT_OUT;
}

/* In a step the kernel shares the power limit with others, and may find its operands in L2. The
 * model tells how far the step's clock lies from the full one towards that of the kernel's own
 * loop, and the device has told what each of those two is. */
static double carry_to_step(const gir_measurement *measured, const gir_timed_part *part) {
  double in_step = part->in_step_us / part->in_loop.full_clock_us;
  if (measured->full_clock_us == 0)
    return measured->median_us * in_step;
  double limited = part->in_loop.limited_us / part->in_loop.full_clock_us;
  double share = in_step <= 1 ? 0 : in_step >= limited ? 1 : (in_step - 1) / (limited - 1);
  return measured->full_clock_us * (in_step - share * limited) + share * measured->median_us;
}

static void take_time(gir_task *task, const gir_measurement *measured, const gir_timed_part *part,
                      bool is_lone) {
  bool is_carried = part->in_loop.full_clock_us > 0 && !gir_op_has_trait(task->op, GIR_COLLECTIVE);
  double others_us = is_carried ? task->time_us - part->in_step_us : 0;
  task->measured_us = is_carried && !is_lone ? carry_to_step(measured, part) : measured->median_us;
  task->time_us = task->measured_us + others_us;
  if (!is_carried)
    task->bound = gir_op_has_trait(task->op, GIR_COLLECTIVE) ? GIR_BOUND_LINK
                  : measured->is_compute_bound               ? GIR_BOUND_COMPUTE
                                                             : GIR_BOUND_MEMORY;
}

gir_status gir_measure_tasks(gir_task *tasks, gir_measurement *measurements,
                             const gir_timed_part *parts, const gir_work *work,
                             const gir_pricer *pricer, const gir_fused_ops *fused,
                             gir_diags *diags) {
  const gir_target *target = pricer->target;
  size_t count = fused->layout->graph->ops.count, launched = 0;
  gir_timing_request *requests = calloc(count + 1, sizeof *requests);
  if (!requests)
    return gir_out_of_memory(diags);
  for (size_t i = 0; i < count; i++) {
    launched += work[i].launches;
    bool is_fused = fused->ops && fused->ops[i].kernel;
    requests[i] =
        target->model ? parts[i].request : (gir_timing_request){work[i].launches && !is_fused};
  }
  gir_status status =
      target->measure(measurements, target->meter, fused->layout, work, requests, diags);
  for (size_t i = 0; status == GIR_OK && i < count; i++) {
    gir_outcome *outcome = &measurements[i].outcome;
    if (tasks[i].source == GIR_TIME_LEFT_OUT)
      *outcome = GIR_IS_OPAQUE;
    else if (work[i].launches && !requests[i].is_wanted)
      *outcome = GIR_OTHER_KERNEL;
    /* A step that is partly measured has no range, and nor have its sums of ops. */
    tasks[i].range = (gir_time_range){0};
    if (*outcome == GIR_MEASURED)
      take_time(&tasks[i], &measurements[i], &parts[i], launched == 1);
    else if (*outcome == GIR_OTHER_KERNEL && !target->model)
      gir_scale_task(&tasks[i], target);
    else if (*outcome != GIR_NOTHING_TO_MEASURE && !target->model)
      tasks[i].source = GIR_TIME_LEFT_OUT;
  }
  free(requests);
  return status;
}
