/* Replays a snapshot's requests through the allocator's model, with expandable segments. */
#include "cost/simulator/allocator.h"
#include "trace/analyse.h"

typedef struct replay {
  gir_allocator allocator;
  uint32_t *blocks; /* By allocation. */
} replay;

/* Streams past those that the model has share its last. */
static uint32_t take(replay *r, int64_t bytes, uint32_t stream) {
  size_t pool = (size_t)gir_min_i64(stream, GIR_ALLOCATOR_STREAMS - 1);
  return bytes > 0 ? gir_allocator_take(&r->allocator, bytes, pool) : 0;
}

/* The history may be only the end of the run. What is older lies side by side, which is how a
 * model's weights are loaded. */
static void take_old_blocks(replay *r, const gir_trace *trace, uint16_t device) {
  for (size_t i = 0; i < trace->allocations.count; i++) {
    const gir_allocation *old = &trace->allocations.items[i];
    if (old->device == device && old->is_preexisting)
      r->blocks[i] = take(r, old->bytes, trace->events.items[old->first_event].thread);
  }
}

static void follow_history(replay *r, const gir_trace *trace, uint16_t device, uint32_t end) {
  for (const gir_event *event = trace->events.items; event < trace->events.items + end; event++) {
    if (event->device != device || event->allocation == GIR_NONE)
      continue;
    uint32_t *block = &r->blocks[event->allocation];
    if (*block)
      gir_allocator_free(&r->allocator, *block);
    *block = event->kind == GIR_EVENT_ALLOC ? take(r, event->bytes, event->thread) : 0;
  }
}

/* If the GPU had room for the request, then set_per_process_memory_fraction refused it. */
static void bound_limit(gir_shortage *s, const gir_trace *trace, uint16_t device) {
  enum { LARGEST_ROUNDING = 20 << 20 };
  int64_t request = trace->devices.items[device].failed_request;
  s->least_limit = s->most_limit = s->reserved + s->device_free;
  if (s->device_free < request + LARGEST_ROUNDING)
    return;
  s->least_limit = s->reserved;
  for (const gir_event *event = trace->events.items; event < trace->events.items + s->event;
       event++)
    if (event->device == device && event->level != GIR_NONE)
      s->least_limit = gir_max_i64(s->least_limit, trace->levels.items[event->level].reserved);
  s->most_limit = gir_max_i64(s->reserved + request, s->least_limit);
}

static void replay_device(gir_trace *trace, uint16_t device) {
  gir_shortage *s = &trace->devices.items[device].shortage;
  bound_limit(s, trace, device);
  replay r = {{.limit_bytes = s->least_limit - s->private_cache, .expands = true},
              calloc(trace->allocations.count + 1, sizeof *r.blocks)};
  if (!gir_trace_check_memory(trace, r.blocks))
    return;
  take_old_blocks(&r, trace, device);
  follow_history(&r, trace, device, s->event);
  s->in_use = r.allocator.allocated_bytes;
  gir_allocator_empty_cache(&r.allocator);
  take(&r, trace->devices.items[device].failed_request, s->stream);
  s->needed = r.allocator.reserved_bytes + s->private_cache;
  gir_trace_check_memory(trace, !r.allocator.failed);
  gir_allocator_finish(&r.allocator);
  free(r.blocks);
}

void gir_trace_replay_shortages(gir_trace *trace) {
  for (size_t i = 0; i < trace->devices.count; i++)
    if (trace->devices.items[i].shortage.is_known)
      replay_device(trace, (uint16_t)i);
}
