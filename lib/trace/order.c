/* A Chrome trace lists events by kind and thread, and says nothing of what encloses what. */
#include "trace/analyse.h"

/* At one instant: calls, the longer first; then blocks, as in the file; then returns. */
static int rank_of(const gir_event *event) {
  return event->kind == GIR_EVENT_RETURN ? 2 : gir_event_is_block(event);
}

static bool precedes(const gir_event *a, const gir_event *b) {
  if (a->time != b->time)
    return a->time < b->time;
  if (rank_of(a) != rank_of(b))
    return rank_of(a) < rank_of(b);
  return rank_of(a) == 0 && a->duration > b->duration;
}

typedef struct sorter {
  const gir_event *events;
  uint32_t *from, *to;
  GIR_VEC(uint32_t) run_ends;
} sorter;

static void merge(const sorter *s, size_t start, size_t middle, size_t end) {
  for (size_t at = start, left = start, right = middle; at < end; at++) {
    bool takes_right = left == middle || (right < end && precedes(&s->events[s->from[right]],
                                                                  &s->events[s->from[left]]));
    s->to[at] = s->from[takes_right ? right++ : left++];
  }
}

static void merge_runs(sorter *s) {
  uint32_t *ends = s->run_ends.items;
  while (s->run_ends.count > 1) {
    size_t merged = 0;
    for (size_t run = 0, start = 0; run < s->run_ends.count; run += 2) {
      uint32_t end = ends[run + (run + 1 < s->run_ends.count)];
      merge(s, start, ends[run], end);
      start = ends[merged++] = end;
    }
    s->run_ends.count = merged;
    uint32_t *sorted = s->to;
    s->to = s->from;
    s->from = sorted;
  }
}

/* In place, since the events are most of the memory that a large trace takes. */
static void permute(gir_event *events, uint32_t *sources, size_t count) {
  for (uint32_t first = 0; first < count; first++) {
    if (sources[first] == first)
      continue;
    gir_event held = events[first];
    uint32_t at = first;
    for (uint32_t source; (source = sources[at]) != first; at = source) {
      events[at] = events[source];
      sources[at] = at;
    }
    events[at] = held;
    sources[at] = at;
  }
}

/* A stable merge of the runs that are already in order, which are few and long. */
void gir_trace_sort(gir_trace *trace) {
  gir_event *events = trace->events.items;
  size_t count = trace->events.count;
  uint32_t *indices = calloc(2 * count + 1, sizeof *indices);
  if (!gir_trace_check_memory(trace, indices))
    return;
  sorter s = {events, indices, indices + count};
  for (uint32_t i = 0; i < count; i++) {
    indices[i] = i;
    if (i + 1 == count || precedes(&events[i + 1], &events[i]))
      gir_trace_check_memory(trace, GIR_VEC_PUSH(&s.run_ends, i + 1));
  }
  if (!trace->exhausted) {
    merge_runs(&s);
    permute(events, s.from, count);
  }
  GIR_VEC_FREE(&s.run_ends);
  free(indices);
}

static bool encloses(const gir_event *call, const gir_event *event) {
  int64_t end = call->time + call->duration;
  return event->time < end || (event->time == end && (rank_of(event) > 0 || event->duration == 0));
}

void gir_trace_nest(gir_trace *trace) {
  gir_event *events = trace->events.items;
  GIR_VEC(uint32_t) innermost = {0}; /* By thread: an index plus one. */
  for (uint32_t i = 0; i < trace->events.count; i++) {
    gir_event *event = &events[i];
    if (!gir_trace_check_memory(trace, GIR_VEC_EXTEND(&innermost, (size_t)event->thread + 1)))
      break;
    uint32_t parent = innermost.items[event->thread] - 1;
    while (parent != GIR_NONE && !encloses(&events[parent], event))
      parent = events[parent].parent;
    event->parent = parent;
    innermost.items[event->thread] = (rank_of(event) == 0 ? i : parent) + 1;
  }
  GIR_VEC_FREE(&innermost);
}
