#include "cost/simulator/emitter.h"

#include "cost/simulator/clock.h"

#include <stdlib.h>

gir_wide gir_wide_times(gir_wide value, int64_t count) {
  const double most = 0x1p120;
  if (count == 1)
    return value;
  double product = (double)value * (double)count;
  return fabs(product) < most ? value * count : (gir_wide)copysign(most, product);
}

static void summarise_task(gir_routine *sum, const gir_task *task) {
  if (!task->launches)
    return;
  gir_workload *work = &sum->work;
  double exposed_us = gir_task_exposed_us(task);
  gir_count_host_wait(&sum->ready, task,
                      gir_launch_append(&sum->launch, work->busy_us, task->launch));
  sum->last_kernel = task;
  work->flops += task->flops;
  work->matmul_flops += task->matmul_flops;
  work->bytes_moved += task->bytes_moved;
  work->kernels += gir_task_kernels(task);
  work->tasks++;
  work->busy_us += exposed_us;
  work->by_phase[task->phase] += exposed_us;
  work->by_part[task->part] += exposed_us;
  work->by_bound[task->bound] += exposed_us;
  work->longest_us = fmax(work->longest_us, exposed_us);
  work->hidden_us += task->hidden_us;
  work->measured_us += gir_task_measured_us(task);
  gir_range_add(&work->range, task->range, task->hidden_us > 0 ? exposed_us / task->time_us : 1);
}

static void add_times(double *sums, const double *more, size_t count, double times) {
  for (size_t i = 0; i < count; i++)
    sums[i] += times * more[i];
}

static void add_work(gir_workload *sum, const gir_workload *more, int64_t count) {
  double times = (double)count;
  sum->flops += gir_wide_times(more->flops, count);
  sum->matmul_flops += gir_wide_times(more->matmul_flops, count);
  sum->bytes_moved += gir_wide_times(more->bytes_moved, count);
  sum->kernels += gir_wide_times(more->kernels, count);
  sum->tasks += gir_wide_times(more->tasks, count);
  sum->busy_us += times * more->busy_us;
  sum->longest_us = fmax(sum->longest_us, more->longest_us);
  sum->hidden_us += times * more->hidden_us;
  sum->measured_us += times * more->measured_us;
  add_times(sum->by_phase, more->by_phase, GIR_PHASE_COUNT, times);
  add_times(sum->by_part, more->by_part, GIR_PART_COUNT, times);
  add_times(sum->by_bound, more->by_bound, GIR_BOUND_COUNT, times);
  gir_range_add(&sum->range, more->range, times);
}

static void add_usage(gir_usage *sum, const gir_usage *more, int64_t count) {
  sum->bytes += gir_wide_times(more->bytes, count);
  for (gir_memory_use use = 0; use < GIR_USE_COUNT; use++)
    sum->by_use[use] += gir_wide_times(more->by_use[use], count);
}

static void summarise_call(gir_routine *sum, const gir_routine *callee, int64_t count) {
  /* Of several calls that each leave memory behind, the last has the highest peak. */
  gir_usage peak = sum->net;
  if (count > 1 && callee->net.bytes > 0)
    add_usage(&peak, &callee->net, count - 1);
  if (peak.bytes + callee->peak.bytes > sum->peak.bytes) {
    add_usage(&peak, &callee->peak, 1);
    sum->peak = peak;
  }
  add_usage(&sum->net, &callee->net, count);
  sum->is_self_contained &= callee->is_self_contained;
  if (callee->work.kernels == 0)
    return;

  gir_launch_time launch = gir_launch_repeat(callee->launch, callee->work.busy_us, (double)count);
  double wait_us = gir_launch_append(&sum->launch, sum->work.busy_us, launch);
  if (wait_us > 0 && callee->launch.ready_us > 0)
    gir_host_waits_add(&sum->ready, &callee->ready, wait_us / callee->launch.ready_us);
  sum->last_kernel = callee->last_kernel;
  add_work(&sum->work, &callee->work, count);
}

static void summarise(gir_routine *sum, const gir_schedule_event *event) {
  switch (event->type) {
  case GIR_DO_TASK:
  case GIR_DO_SEND:
    summarise_task(sum, event->task);
    sum->is_self_contained &= event->type == GIR_DO_TASK && event->stream == GIR_MAIN_STREAM;
    break;
  case GIR_DO_ALLOCATE:
    gir_usage_count(&sum->net, event->allocation, 1);
    if (sum->net.bytes > sum->peak.bytes)
      sum->peak = sum->net;
    break;
  case GIR_DO_FREE:
    gir_usage_count(&sum->net, event->allocation, -1);
    break;
  case GIR_DO_CALL:
    summarise_call(sum, event->routine, event->count);
    break;
  case GIR_DO_WAIT:
  case GIR_DO_SYNC:
  case GIR_DO_RECEIVE:
  case GIR_DO_BARRIER:
    sum->is_self_contained = false;
    break;
  }
}

/* Gives `fallback` if memory is short. */
static const void *keep(gir_emitter *e, const void *data, size_t size, const void *fallback) {
  const void *copy = e->failed ? NULL : gir_arena_copy(e->arena, data, size);
  e->failed |= !copy;
  return copy ? copy : fallback;
}

size_t gir_begin_routine(gir_emitter *e) {
  size_t outer = e->innermost;
  e->innermost = e->events.count;
  return outer;
}

const gir_routine *gir_end_routine(gir_emitter *e, size_t outer) {
  static const gir_routine empty = {.is_self_contained = true};
  gir_routine routine = {.event_count = e->events.count - e->innermost, .is_self_contained = true};
  for (size_t i = e->innermost; i < e->events.count; i++)
    summarise(&routine, &e->events.items[i]);
  if (routine.event_count > 0)
    routine.events =
        keep(e, &e->events.items[e->innermost], routine.event_count * sizeof *routine.events, NULL);
  e->events.count = e->innermost;
  e->innermost = outer;
  return routine.events ? keep(e, &routine, sizeof routine, &empty) : &empty;
}

const gir_alloc *gir_new_alloc(gir_emitter *e, gir_alloc allocation) {
  static const gir_alloc empty;
  allocation.id = (uint32_t)e->allocation_count++;
  return keep(e, &allocation, sizeof allocation, &empty);
}

const gir_task *gir_new_task(gir_emitter *e, gir_task task) {
  static const gir_task empty;
  return keep(e, &task, sizeof task, &empty);
}

void gir_emit_event(gir_emitter *e, gir_schedule_event event) {
  e->failed |= !GIR_VEC_PUSH(&e->events, event);
}

void gir_emit_call(gir_emitter *e, const gir_routine *routine, int64_t count) {
  if (count == 0 || routine->event_count == 0)
    return;
  if (e->events.count > e->innermost) {
    gir_schedule_event *last = &e->events.items[e->events.count - 1];
    if (last->type == GIR_DO_CALL && last->routine == routine && !last->is_steady) {
      last->count += count;
      return;
    }
  }
  gir_emit_event(e, (gir_schedule_event){GIR_DO_CALL, .routine = routine, .count = count});
}

gir_status gir_emitter_finish(gir_emitter *e, gir_diags *diags) {
  GIR_VEC_FREE(&e->events);
  return e->failed ? gir_out_of_memory(diags) : GIR_OK;
}
