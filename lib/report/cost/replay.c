#include "report/cost/replay.h"

#include "report/cost/report.h"

#include <inttypes.h>

/* Those of filling and draining the pipeline, about. */
enum { UNSTEADY_ROUNDS = 3 };

static int64_t replayed_rounds(const gir_schedule *schedule) {
  double kernels = 1, rounds = (double)schedule->steady_rounds;
  for (size_t stage = 0; stage < schedule->stage_count; stage++)
    kernels += (double)schedule->programs[stage]->work.tasks;
  double affordable =
      GIR_MOST_REPLAYED_KERNELS / kernels * (rounds + UNSTEADY_ROUNDS) - UNSTEADY_ROUNDS;
  return affordable >= rounds ? schedule->steady_rounds : affordable > 0 ? (int64_t)affordable : 0;
}

void gir_replay_step(gir_buffer *out, const gir_cost *cost, gir_listener *listener, void *state) {
  const gir_schedule *schedule = &cost->step.schedule;
  if (gir_replay(schedule, replayed_rounds(schedule), listener, state, NULL) != GIR_OK)
    out->failed = true;
}

const char *gir_replay_caveat(const gir_cost *cost) {
  return replayed_rounds(&cost->step.schedule) < cost->step.schedule.steady_rounds
             ? "The step is too long to draw, so like micro-batches are left out of its middle."
             : NULL;
}

const char *gir_task_name(const gir_cost *cost, const gir_task *task) {
  return task->op ? gir_value_name(gir_cost_graph(cost), task->op->first_result) : task->kind;
}

const char *gir_task_type(const gir_cost *cost, const gir_task *task) {
  const gir_graph *graph = gir_cost_graph(cost);
  return task->op ? gir_type_text(graph->context, gir_op_result_type(graph, task->op, 0)) : "";
}

const char *gir_task_time_kind(const gir_cost *cost, const gir_task *task) {
  if (task->source != GIR_TIME_KNOWN)
    return task->source == GIR_TIME_SCALED ? "scaled" : "left out";
  return cost->target.model ? gir_source_of(task->time_us, task->measured_us) : "measured";
}

gir_shape gir_alloc_shape(const gir_alloc *tensor) {
  gir_wide elements = tensor->bytes * 8 / gir_dtype_bits(tensor->dtype);
  return tensor->shape ? gir_type_shape(tensor->shape)
                       : (gir_shape){1, {elements < INT64_MAX ? (int64_t)elements : INT64_MAX}};
}

void gir_print_alloc_type(gir_buffer *out, const gir_alloc *tensor) {
  gir_shape shape = gir_alloc_shape(tensor);
  gir_buffer_format(out, "%s[", gir_dtype_name(tensor->dtype));
  for (size_t axis = 0; axis < shape.rank; axis++)
    gir_buffer_format(out, "%s%" PRId64, axis ? "," : "", shape.dims[axis]);
  gir_buffer_char(out, ']');
}

gir_status gir_require_one_step(const gir_cost *cost, const char *option, gir_diags *diags) {
  if (cost->serving && strcmp(option, "html") != 0)
    return gir_usage_error(
        diags, "--%s shows one step, and a server runs many; use --step prefill or decode", option);
  if (cost->sweep.count)
    return gir_usage_error(diags, "--%s takes one value of each dim; use --dim, not --sweep",
                           option);
  if (cost->devices.count)
    return gir_usage_error(diags, "--%s takes one device; the best of these is --device %s", option,
                           cost->target.name);
  return GIR_OK;
}
