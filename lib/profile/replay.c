/* Work starts after its launch, after the work before it on its stream, and after what it awaits on
 * another. The host runs at its recorded pace between waits. Whichever of these held an event back
 * keeps its recorded delay, and the others get a usual one, so unchanged times give the record. */
#include "profile/replay.h"

#include "support/pair_map.h"

#include <math.h>

/* Usual delays, in ns. */
enum { GAP = 1500, LAUNCH = 8000, WAKING = 5000 };
/* Work that starts this soon after another stream's has ended is taken to have waited for it. */
enum { HANDOVER = 20000 };
/* A launch that is this long, and whose kernel is that far behind, waited for room in the queue. */
enum { SLOW_LAUNCH = 20000, DEEP_QUEUE = 2000000 };
/* A loop settles within this many steps, once the host is as far ahead as it gets. */
enum { SETTLING_STEPS = 4 };

enum { STREAM, OTHER_STREAM, HOST, HOLD_COUNT };

typedef struct gir_replayed_work {
  uint32_t after[HOST];  /* Work, or GIR_NONE. On its own stream, that means the step before. */
  uint32_t waits_before; /* Its launch. */
  double delays[HOLD_COUNT];
  double end; /* In the run at hand. */
} replayed_work;

static const gir_activity *ran(const gir_replay *r, uint32_t work) {
  return &r->step->work.items[work].ran;
}

typedef struct ending {
  int64_t time;
  uint32_t work;
} ending;

static int by_time(const void *first, const void *second) {
  const ending *a = first, *b = second;
  if (a->time != b->time)
    return a->time < b->time ? -1 : 1;
  return a->work < b->work ? -1 : a->work > b->work;
}

static bool order_ends(gir_replay *r) {
  size_t count = r->step->work.count;
  ending *ends = GIR_ARENA_NEW(&r->arena, ending, count + 1);
  if (!ends)
    return false;
  for (uint32_t i = 0; i < count; i++)
    ends[i] = (ending){gir_activity_end(ran(r, i)), i};
  qsort(ends, count, sizeof *ends, by_time);
  for (size_t i = 0; i < count; i++)
    r->by_end[i] = ends[i].work;
  return true;
}

/* The last work on the last stream, and on another, in some order. */
typedef struct last_two {
  uint32_t last, elsewhere;
} last_two;

static void note(last_two *seen, const gir_replay *r, uint32_t work) {
  if (seen->last != GIR_NONE && ran(r, seen->last)->stream != ran(r, work)->stream)
    seen->elsewhere = seen->last;
  seen->last = work;
}

static uint32_t on_other_stream(const last_two *seen, const gir_replay *r, uint32_t work) {
  bool is_other = seen->last == GIR_NONE || ran(r, seen->last)->stream != ran(r, work)->stream;
  uint32_t other = is_other ? seen->last : seen->elsewhere;
  bool precedes = other < work && gir_activity_end(ran(r, other)) <= ran(r, work)->time &&
                  ran(r, other)->launch_time <= ran(r, work)->launch_time;
  return precedes ? other : GIR_NONE;
}

bool gir_launch_waited_for_room(const gir_trace *trace, const gir_activity *activity) {
  const gir_event *call =
      activity->launch == GIR_NONE ? NULL : &trace->events.items[activity->launch];
  return call && call->duration > SLOW_LAUNCH &&
         activity->time > gir_event_end(call) + DEEP_QUEUE &&
         gir_runtime_role_of(gir_trace_name(trace, call->name)) != GIR_RUNTIME_GRAPH_LAUNCH;
}

static bool add_wait(gir_replay *r, const gir_event *call, bool is_for_room) {
  int64_t start = call->time, end = gir_event_end(call);
  if (r->waits.count > 0)
    start = gir_max_i64(start, r->waits.items[r->waits.count - 1].end);
  return end <= start || GIR_VEC_PUSH(&r->waits, (gir_host_wait){start, end, is_for_room});
}

/* The waits of the threads that launch work, and the launches that follow a wait for an event. */
static bool follow_host(gir_replay *r, const uint32_t *launched, const gir_pair_map *threads) {
  const gir_trace *trace = r->step->trace;
  last_two seen = {GIR_NONE, GIR_NONE};
  bool awaits_event = false, has_room = true;
  for (uint32_t i = r->step->first_event; i < r->step->end_event; i++) {
    const gir_event *call = &trace->events.items[i];
    if (call->kind != GIR_EVENT_RUNTIME || !gir_pair_map_get(threads, call->thread, 0))
      continue;
    const char *name = gir_trace_name(trace, call->name);
    uint32_t work = launched[i - r->step->first_event] - 1;
    if (work == GIR_NONE) {
      awaits_event |= strstr(name, "StreamWaitEvent") != NULL;
      has_room &= gir_runtime_role_of(name) != GIR_RUNTIME_SYNC || add_wait(r, call, false);
      continue;
    }
    if (awaits_event)
      r->work[work].after[OTHER_STREAM] = on_other_stream(&seen, r, work);
    awaits_event = false;
    note(&seen, r, work);
    if (gir_copy_holds_host(trace, ran(r, work)))
      has_room &= add_wait(r, call, false);
    else if (gir_launch_waited_for_room(trace, ran(r, work)))
      has_room &= add_wait(r, call, true);
  }
  return has_room;
}

static bool link_work(gir_replay *r) {
  const gir_recorded_step *step = r->step;
  uint32_t *launched = GIR_ARENA_NEW(&r->arena, uint32_t, step->end_event - step->first_event + 1);
  gir_pair_map streams = {0}, threads = {0};
  bool has_room = launched != NULL;
  for (uint32_t i = 0; has_room && i < step->work.count; i++) {
    uint32_t launch = ran(r, i)->launch, *last = gir_pair_map_at(&streams, ran(r, i)->stream, 0);
    if (!(has_room = last != NULL))
      break;
    r->work[i] = (replayed_work){{*last - 1, GIR_NONE}};
    *last = i + 1;
    if (launch < step->first_event || launch >= step->end_event)
      continue;
    if (!launched[launch - step->first_event])
      launched[launch - step->first_event] = i + 1;
    uint32_t *thread = gir_pair_map_at(&threads, step->trace->events.items[launch].thread, 0);
    if ((has_room = thread != NULL))
      *thread = 1;
  }
  has_room = has_room && follow_host(r, launched, &threads);
  gir_pair_map_free(&streams);
  gir_pair_map_free(&threads);
  return has_room;
}

/* Times are counted from the step's start. */
static double since_start(const gir_replay *r, int64_t time) {
  return (double)(time - r->step->span.start);
}

/* A trace that is one step has no bounds on the host. */
static double host_start(const gir_replay *r) {
  return r->step->span.host_start == INT64_MIN ? 0 : since_start(r, r->step->span.host_start);
}

static double launch_of(const gir_replay *r, uint32_t work) {
  return fmax(since_start(r, ran(r, work)->launch_time), host_start(r));
}

static double recorded_end(const gir_replay *r, uint32_t work) {
  return work == GIR_NONE ? 0 : since_start(r, gir_activity_end(ran(r, work)));
}

static void find_delays(gir_replay *r, uint32_t index, uint32_t just_ended) {
  static const double usual[HOLD_COUNT] = {GAP, GAP, LAUNCH};
  replayed_work *w = &r->work[index];
  double start = since_start(r, ran(r, index)->time);
  w->delays[STREAM] = start - recorded_end(r, w->after[STREAM]);
  w->delays[HOST] = start - launch_of(r, index);
  bool is_unexplained = fmin(w->delays[STREAM] - GAP, w->delays[HOST] - LAUNCH) > GAP;
  if (is_unexplained && just_ended != GIR_NONE && start - recorded_end(r, just_ended) < HANDOVER)
    w->after[OTHER_STREAM] = just_ended;
  uint32_t other = w->after[OTHER_STREAM];
  w->delays[OTHER_STREAM] = other == GIR_NONE ? INFINITY : start - recorded_end(r, other);
  size_t holding = 0;
  for (size_t hold = 1; hold < HOLD_COUNT; hold++)
    if (w->delays[hold] - usual[hold] < w->delays[holding] - usual[holding])
      holding = hold;
  for (size_t hold = 0; hold < HOLD_COUNT; hold++)
    if (hold != holding)
      w->delays[hold] = fmin(w->delays[hold], usual[hold]);
}

static uint32_t waits_ended_by(const gir_replay *r, int64_t time) {
  size_t low = 0, high = r->waits.count;
  while (low < high) {
    size_t middle = (low + high) / 2;
    if (r->waits.items[middle].end <= time)
      low = middle + 1;
    else
      high = middle;
  }
  return (uint32_t)low;
}

bool gir_replay_init(gir_replay *out, const gir_recorded_step *step) {
  *out = (gir_replay){.step = step};
  size_t count = step->work.count;
  out->work = GIR_ARENA_NEW(&out->arena, replayed_work, count + 1);
  out->by_end = GIR_ARENA_NEW(&out->arena, uint32_t, count + 1);
  if (!out->work || !out->by_end || !order_ends(out) || !link_work(out) ||
      !gir_find_profiler_cost(&out->overhead, &out->arena, step))
    return false;
  last_two seen = {GIR_NONE, GIR_NONE};
  for (uint32_t i = 0, ended = 0; i < count; i++) {
    while (ended < count && gir_activity_end(ran(out, out->by_end[ended])) <= ran(out, i)->time)
      note(&seen, out, out->by_end[ended++]);
    find_delays(out, i, on_other_stream(&seen, out, i));
    out->work[i].waits_before =
        waits_ended_by(out, gir_min_i64(ran(out, i)->launch_time, ran(out, i)->time));
  }
  return (out->resumed = GIR_ARENA_NEW(&out->arena, double, out->waits.count + 1)) != NULL;
}

void gir_replay_free(gir_replay *replay) {
  GIR_VEC_FREE(&replay->waits);
  gir_arena_free(&replay->arena);
}

/* One run of the step, from the moment 0 at which the GPU is done with the one before. */
typedef struct run {
  gir_replay *r;
  const double *scales; /* NULL for the recorded times. */
  double pace;          /* Of the host: 1, or 0 for none. */
  double most_delay;
  bool is_unprofiled;
  double host_start;
  size_t waits, ended;        /* So far. */
  double done, recorded_done; /* The end of all work that has ended. */
} run;

/* For a recorded time that follows so many waits. */
static double on_host(const run *u, size_t waits, double time) {
  const gir_replay *r = u->r;
  double since = waits ? since_start(r, r->waits.items[waits - 1].end) : host_start(r);
  double elapsed = time - since;
  if (u->is_unprofiled) {
    int64_t start = r->step->span.start;
    double own_us =
        gir_profiler_cost_us(&r->overhead, start + (int64_t)since, start + (int64_t)time);
    elapsed = fmax(elapsed - 1e3 * own_us, 0);
  }
  return (waits ? r->resumed[waits - 1] : u->host_start) + u->pace * elapsed;
}

/* A wait is taken to be for all work that had ended when it returned. */
static void end_wait(run *u, uint32_t started) {
  const gir_replay *r = u->r;
  const gir_host_wait *wait = &r->waits.items[u->waits];
  double start = since_start(r, wait->start), end = since_start(r, wait->end);
  for (uint32_t work; u->ended < r->step->work.count && (work = r->by_end[u->ended]) < started &&
                      recorded_end(r, work) <= end;
       u->ended++) {
    u->done = fmax(u->done, r->work[work].end);
    u->recorded_done = recorded_end(r, work);
  }
  bool awaits = !wait->is_for_room && end >= 0, was_held = awaits && u->recorded_done > start;
  double own = was_held || wait->is_for_room ? fmin(end - start, WAKING) : end - start;
  double waking = was_held ? end - u->recorded_done : fmin(end - u->recorded_done, WAKING);
  double returned = on_host(u, u->waits, start) + u->pace * own;
  r->resumed[u->waits++] = awaits ? fmax(returned, u->done + u->pace * waking) : returned;
}

/* Gives the step's time, and moves the host's start to where it is in the next. */
static double run_step(run *u) {
  const gir_replay *r = u->r;
  const gir_step_span *span = &r->step->span;
  double gpu_end = 0;
  u->waits = u->ended = 0;
  u->done = u->recorded_done = 0;
  uint32_t count = (uint32_t)r->step->work.count;
  for (uint32_t i = 0; i < count; i++) {
    replayed_work *w = &r->work[i];
    while (u->waits < w->waits_before)
      end_wait(u, i);
    double start = on_host(u, w->waits_before, launch_of(r, i)) + u->pace * w->delays[HOST];
    for (size_t hold = STREAM; hold < HOST; hold++)
      if (hold == STREAM || w->after[hold] != GIR_NONE)
        start = fmax(start, (w->after[hold] == GIR_NONE ? 0 : r->work[w->after[hold]].end) +
                                fmin(w->delays[hold], u->most_delay));
    w->end = start + (double)ran(r, i)->duration * (u->scales ? u->scales[i] : 1);
    gpu_end = fmax(gpu_end, w->end);
  }
  while (u->waits < r->waits.count)
    end_wait(u, count);
  double host_end = on_host(u, u->waits, since_start(r, gir_min_i64(span->host_end, span->end)));
  double end = fmax(gpu_end, host_end);
  u->host_start = span->host_start == INT64_MIN ? 0 : host_end - end;
  return end;
}

static double settled_time(gir_replay *r, const double *scales, bool is_unprofiled) {
  run u = {r, scales, 1, INFINITY, is_unprofiled};
  double time = 0;
  for (int i = 0; i < SETTLING_STEPS; i++)
    time = run_step(&u);
  return time;
}

/* The recorded step need not have been a settled one, so it is scaled by the ratio of two that are.
 */
double gir_replay_us(gir_replay *replay, const double *scales) {
  double recorded = settled_time(replay, NULL, false);
  double ratio = recorded > 0 ? settled_time(replay, scales, false) / recorded : 1;
  return (double)gir_span_duration(replay->step->span) * 1e-3 * ratio;
}

double gir_replay_unprofiled_us(gir_replay *replay, const double *scales) {
  return settled_time(replay, scales, true) * 1e-3;
}

double gir_replay_without_host_us(gir_replay *replay, const double *scales, double gap_us) {
  return run_step(&(run){replay, scales, 0, gap_us * 1e3}) * 1e-3;
}
