#include "profile/overhead.h"

#include "support/quantile.h"
#include "support/words.h"

#include <math.h>

/* A view does next to nothing, so its time is nearly all the profiler's. The average op has more
 * arguments to record, and costs this many times as much (test/bench/profiler_overhead.py). */
#define VIEWS_PER_OP 1.4
/* The host has some work of its own, whatever the views say. */
#define MOST_SHARE 0.85
enum { FEWEST_VIEWS = 10 };

static bool is_view(const gir_trace *trace, const gir_event *event) {
  return event->kind == GIR_EVENT_OP &&
         gir_is_among(gir_text_of(gir_trace_name(trace, event->name)),
                      "aten::t aten::view aten::as_strided aten::transpose aten::reshape");
}

/* The median time of a view, without the calls inside it. `own_us` has a zero for each event. */
static double view_us(double *own_us, const gir_recorded_step *step) {
  const gir_event *events = step->trace->events.items;
  uint32_t first = step->first_event;
  for (uint32_t i = first; i < step->end_event; i++) {
    if (gir_event_is_block(&events[i]))
      continue;
    own_us[i - first] = gir_microseconds(events[i].duration);
    if (events[i].parent >= first && events[i].parent < i)
      own_us[events[i].parent - first] -= own_us[i - first];
  }
  size_t views = 0;
  for (uint32_t i = first; i < step->end_event; i++)
    if (is_view(step->trace, &events[i]))
      own_us[views++] = fmax(own_us[i - first], 0);
  gir_sort_doubles(own_us, views);
  return views < FEWEST_VIEWS ? 0 : gir_quantile(own_us, views, 0.5);
}

bool gir_find_profiler_cost(gir_profiler_cost *out, gir_arena *arena,
                            const gir_recorded_step *step) {
  size_t count = step->end_event - step->first_event;
  const gir_event *events = count ? step->trace->events.items + step->first_event : NULL;
  double *scratch = GIR_ARENA_NEW(arena, double, count + 1);
  *out = (gir_profiler_cost){step, 0, GIR_ARENA_NEW(arena, uint32_t, count + 1)};
  if (!scratch || !out->ops_before)
    return false;
  for (size_t i = 0; i < count; i++)
    out->ops_before[i + 1] = out->ops_before[i] + (events[i].kind == GIR_EVENT_OP);
  if (count > 0 && out->ops_before[count] > 0) {
    double host_us = gir_microseconds(events[count - 1].time - events[0].time);
    out->op_us =
        fmin(VIEWS_PER_OP * view_us(scratch, step), MOST_SHARE * host_us / out->ops_before[count]);
  }
  return true;
}

static double ops_before(const gir_profiler_cost *overhead, int64_t time) {
  const gir_recorded_step *step = overhead->step;
  int64_t event = gir_min_i64(gir_first_event_from(step->trace, time), step->end_event);
  return overhead->ops_before[gir_max_i64(event - step->first_event, 0)];
}

double gir_profiler_cost_us(const gir_profiler_cost *overhead, int64_t from, int64_t to) {
  return overhead->op_us * (ops_before(overhead, to) - ops_before(overhead, from));
}
