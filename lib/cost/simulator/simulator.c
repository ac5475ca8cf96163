#include "cost/simulator/simulator.h"

#include "cost/simulator/clock.h"

#include <assert.h>
#include <stdlib.h>

/* Enough for a pipeline to settle, after the round in which it fills. */
enum { SIMULATED_ROUNDS = 3 };

/* A call in progress. */
typedef struct frame {
  const gir_routine *routine;
  size_t next_event;
  int64_t calls_left;
  bool is_steady;
} frame;

typedef struct message {
  double arrival_us, send_us;
} message;

typedef struct inbox {
  GIR_VEC(message) messages;
  size_t received;
} inbox;

/* How far a device has come. */
typedef struct progress {
  double time_us;
  gir_waits waits;
} progress;

typedef struct device {
  frame stack[GIR_MAX_ROUTINE_DEPTH];
  size_t depth; /* 0 once it has finished. */
  gir_clock clock;
  double link_us, stream_us[GIR_STREAM_COUNT]; /* When each is next free. */
  inbox inboxes[GIR_DIRECTION_COUNT];
  gir_usage memory; /* Whole only in a replay. */
  gir_waits waits;
  progress round_start, round_end; /* Of the latest steady round. */
} device;

typedef struct simulator {
  const gir_schedule *schedule;
  int64_t steady_rounds;
  gir_listener *listener; /* NULL unless this is a replay. */
  void *state;
  device *devices;
  bool is_stopped, failed;
} simulator;

static void wait_until(device *d, double time_us, gir_step_part part) {
  double wait_us = fmax(time_us - d->clock.device_us, 0);
  d->waits.for_others[part] += wait_us;
  d->clock.device_us = fmax(d->clock.device_us, time_us);
}

static void run_task(simulator *s, device *d, const gir_task *task, gir_stream_id stream) {
  double exposed_us = gir_task_exposed_us(task), turn_us = d->clock.device_us;
  double wait_us = task->launches ? gir_clock_launch(&d->clock, task->launch, exposed_us) : 0;
  gir_count_host_wait(&d->waits.for_host, task, wait_us);
  /* On the main stream, a collective is hidden by having begun ahead of its turn. */
  double start_us = turn_us + wait_us - task->hidden_us;
  if (stream != GIR_MAIN_STREAM) {
    start_us = fmax(turn_us + wait_us, d->link_us);
    d->link_us = d->stream_us[stream] = start_us + task->time_us;
  }
  gir_run_of_task run = {task, (size_t)(d - s->devices), stream, start_us, wait_us, &d->memory};
  if (s->listener && !s->listener(s->state, &run))
    s->is_stopped = true;
}

static void send(simulator *s, device *d, const gir_schedule_event *event) {
  size_t count = s->schedule->stage_count, step = event->direction == GIR_TO_NEXT ? 1 : count - 1;
  inbox *box = &s->devices[((size_t)(d - s->devices) + step) % count].inboxes[event->direction];
  run_task(s, d, event->task, GIR_MAIN_STREAM);
  /* The sender goes on while the hidden part is under way. */
  message sent = {d->clock.device_us + event->task->hidden_us, event->task->time_us};
  if (!GIR_VEC_PUSH(&box->messages, sent))
    s->is_stopped = s->failed = true;
}

/* False if nothing has been sent yet. */
static bool receive(device *d, inbox *box) {
  if (box->received == box->messages.count)
    return false;
  message next = box->messages.items[box->received++];
  wait_until(d, next.arrival_us - next.send_us, GIR_PART_BUBBLE);
  wait_until(d, next.arrival_us, GIR_PART_PIPELINE_SENDS);
  if (box->received == box->messages.count)
    box->received = box->messages.count = 0;
  return true;
}

static void apply_summary(device *d, const gir_routine *routine, int64_t count) {
  if (routine->work.kernels == 0)
    return;
  double busy_us = routine->work.busy_us, ready_us = routine->launch.ready_us;
  gir_launch_time launch = gir_launch_repeat(routine->launch, busy_us, (double)count);
  double wait_us = gir_clock_launch(&d->clock, launch, busy_us * (double)count);
  if (wait_us > 0 && ready_us > 0)
    gir_host_waits_add(&d->waits.for_host, &routine->ready, wait_us / ready_us);
}

static void call(const simulator *s, device *d, const gir_schedule_event *event) {
  int64_t count = event->is_steady ? s->steady_rounds : event->count;
  if (count == 0)
    return;
  if (!s->listener && !event->is_steady && event->routine->is_self_contained) {
    apply_summary(d, event->routine, count);
    return;
  }
  assert(d->depth < GIR_MAX_ROUTINE_DEPTH);
  d->stack[d->depth++] = (frame){event->routine, 0, count, event->is_steady};
  if (event->is_steady)
    d->round_end = (progress){d->clock.device_us, d->waits};
}

static void return_from(device *d, frame *top) {
  if (top->is_steady) {
    d->round_start = d->round_end;
    d->round_end = (progress){d->clock.device_us, d->waits};
  }
  top->next_event = 0;
  d->depth -= --top->calls_left == 0;
}

/* False if it has to wait for another stage first. */
static bool run_event(simulator *s, device *d, const gir_schedule_event *event) {
  switch (event->type) {
  case GIR_DO_TASK:
    run_task(s, d, event->task, event->stream);
    break;
  case GIR_DO_ALLOCATE:
  case GIR_DO_FREE:
    gir_usage_count(&d->memory, event->allocation, event->type == GIR_DO_FREE ? -1 : 1);
    break;
  case GIR_DO_CALL:
    call(s, d, event);
    break;
  case GIR_DO_WAIT:
    wait_until(d, d->stream_us[event->stream], GIR_PART_DATA_PARALLEL);
    break;
  case GIR_DO_SYNC:
    d->clock.host_us = fmax(d->clock.host_us, d->clock.device_us) + event->pause_us;
    break;
  case GIR_DO_SEND:
    send(s, d, event);
    break;
  case GIR_DO_RECEIVE:
    return receive(d, &d->inboxes[event->direction]);
  case GIR_DO_BARRIER:
    return false;
  }
  return true;
}

/* Runs a device for as long as it can go on alone. False if it could not move at all. */
static bool advance(simulator *s, device *d) {
  bool has_moved = false;
  for (; d->depth > 0 && !s->is_stopped; has_moved = true) {
    frame *top = &d->stack[d->depth - 1];
    if (top->next_event == top->routine->event_count)
      return_from(d, top);
    else if (run_event(s, d, &top->routine->events[top->next_event]))
      top->next_event++;
    else
      break;
  }
  return has_moved;
}

/* Once no device can move, all are at a barrier. */
static void pass_barrier(simulator *s) {
  device *end = s->devices + s->schedule->stage_count;
  double latest_us = 0;
  for (const device *d = s->devices; d < end; d++)
    latest_us = fmax(latest_us, d->clock.device_us);
  for (device *d = s->devices; d < end; d++) {
    assert(d->depth > 0);
    frame *top = &d->stack[d->depth - 1];
    const gir_schedule_event *barrier = &top->routine->events[top->next_event++];
    assert(barrier->type == GIR_DO_BARRIER);
    wait_until(d, latest_us, barrier->part);
  }
}

/* Leaves the devices for the caller to free, even after a failure. */
static gir_status run(simulator *s, gir_diags *diags) {
  size_t count = s->schedule->stage_count;
  s->devices = calloc(count, sizeof *s->devices);
  if (!s->devices)
    return gir_out_of_memory(diags);
  for (size_t i = 0; i < count; i++) {
    const gir_routine *program = s->schedule->programs[i];
    s->devices[i].stack[s->devices[i].depth++] = (frame){program, .calls_left = 1};
    s->devices[i].clock.host_us = program->launch.first_us;
  }
  for (bool is_done = false; !is_done && !s->is_stopped;) {
    bool has_moved = false;
    is_done = true;
    for (device *d = s->devices; d < s->devices + count; d++) {
      has_moved |= advance(s, d);
      is_done &= d->depth == 0;
    }
    if (!has_moved && !is_done)
      pass_barrier(s);
  }
  for (size_t i = 0; i < count * GIR_DIRECTION_COUNT; i++)
    GIR_VEC_FREE(&s->devices[i % count].inboxes[i / count].messages);
  return s->failed ? gir_out_of_memory(diags) : GIR_OK;
}

/* The one whose device or host has the most to do. */
static size_t find_slowest_stage(const gir_schedule *schedule) {
  size_t slowest = 0;
  for (size_t i = 1; i < schedule->stage_count; i++)
    if (gir_routine_pace_us(schedule->programs[i]) >
        gir_routine_pace_us(schedule->programs[slowest]))
      slowest = i;
  return slowest;
}

static void add_skipped_rounds(gir_timing *timing, const device *d, double rounds) {
  const gir_waits *start = &d->round_start.waits, *end = &d->round_end.waits;
  timing->time_us += rounds * (d->round_end.time_us - d->round_start.time_us);
  gir_host_waits_add(&timing->waits.for_host, &start->for_host, -rounds);
  gir_host_waits_add(&timing->waits.for_host, &end->for_host, rounds);
  for (gir_step_part part = 0; part < GIR_PART_COUNT; part++)
    timing->waits.for_others[part] += rounds * (end->for_others[part] - start->for_others[part]);
}

gir_status gir_simulate(gir_timing *out, const gir_schedule *schedule, gir_diags *diags) {
  simulator s = {schedule, gir_min_i64(schedule->steady_rounds, SIMULATED_ROUNDS)};
  gir_status status = run(&s, diags);
  if (status == GIR_OK) {
    size_t slowest = find_slowest_stage(schedule);
    const device *d = &s.devices[slowest];
    const gir_routine *program = schedule->programs[slowest];
    double trail_us = gir_clock_trail_us(&d->clock, program->launch);
    *out = (gir_timing){d->clock.device_us + trail_us, slowest, d->waits};
    if (program->last_kernel)
      gir_count_host_wait(&out->waits.for_host, program->last_kernel, trail_us);
    add_skipped_rounds(out, d, (double)(schedule->steady_rounds - s.steady_rounds));
  }
  free(s.devices);
  return status;
}

gir_status gir_replay(const gir_schedule *schedule, int64_t steady_rounds, gir_listener *listener,
                      void *state, gir_diags *diags) {
  simulator s = {schedule, steady_rounds, listener, state};
  gir_status status = run(&s, diags);
  free(s.devices);
  return status;
}
