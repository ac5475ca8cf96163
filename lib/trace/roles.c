#include "trace/roles.h"

#include "support/pair_map.h"
#include "support/text.h"
#include "support/words.h"
#include "trace/execution.h"

/* What an event lies in. */
enum { IN_BACKWARD = 1, IN_COMPILED = 2 };
/* What happens to an allocation. */
enum { UPDATED = 1, USED_ELSEWHERE = 2, WEIGHT = 4 };

bool gir_is_weight_argument(const char *op, size_t position, const char *name, bool is_compiled) {
  gir_text text = gir_text_of(op);
  if (gir_is_among(gir_text_of(name), "weight bias"))
    return !strstr(op, "loss");
  if (gir_text_is(text, "aten::addmm"))
    return position == 0 || position == 2;
  if (gir_text_is(text, "aten::convolution"))
    return position == 1 || position == 2;
  /* A compiler has turned linear layers into plain products. */
  return position == 1 && (gir_is_among(text, "aten::_grouped_mm aten::_scaled_mm") ||
                           (is_compiled && gir_text_is(text, "aten::mm")));
}

static bool takes_weight(const gir_trace *trace, const gir_event *event, const gir_use *use,
                         bool is_compiled) {
  const char *op = gir_trace_name(trace, event->name);
  const char *name =
      trace->execution
          ? gir_node_parameter(&trace->execution->nodes.items[event->node], use->argument).name
          : "";
  return use->role == GIR_USE_INPUT &&
         (gir_after_prefix(op, "bitsandbytes::dequantize") ||
          gir_is_weight_argument(op, use->argument, name, is_compiled));
}

static void collect_signs(uint8_t *signs, uint8_t *places, const gir_trace *trace) {
  const gir_event *events = trace->events.items;
  bool has_declarations = trace->format == GIR_TRACE_EVENTS;
  int64_t update_end = INT64_MIN;
  for (size_t i = 0; i < trace->events.count; i++) {
    const gir_event *event = &events[i];
    places[i] = event->parent == GIR_NONE ? 0 : places[event->parent];
    places[i] |= event->is_backward ? IN_BACKWARD : 0;
    places[i] |= gir_event_is_compiled(trace, event) ? IN_COMPILED : 0;
    if (has_declarations && !(places[i] & IN_COMPILED))
      continue;
    if (gir_event_is_update(trace, event))
      update_end = gir_max_i64(update_end, event->time + event->duration);
    GIR_FOR_EACH_USE(use, trace, event) {
      const gir_allocation *block = &trace->allocations.items[use->allocation];
      bool is_never_freed = block->free_event == GIR_NONE;
      /* An update that is given a closure runs both passes itself. */
      if (event->time > update_end || places[i] & IN_BACKWARD)
        signs[use->allocation] |= USED_ELSEWHERE;
      else if (use->is_written && (is_never_freed || events[block->free_event].time > update_end))
        signs[use->allocation] |= UPDATED;
      if (block->is_preexisting && is_never_freed && !(places[i] & IN_BACKWARD) &&
          takes_weight(trace, event, use, places[i] & IN_COMPILED))
        signs[use->allocation] |= WEIGHT;
    }
  }
}

/* Of a compiled graph's old inputs, those with the shape of a gradient are trained, though the
 * recording may have no update. False if memory is short. */
static bool match_gradients(uint8_t *signs, const gir_trace *trace) {
  gir_pair_map shapes = {0};
  bool has_room = true;
  /* Backwards, as gradients come after the forward pass. */
  for (size_t i = trace->events.count; i-- > 0;) {
    const gir_event *event = &trace->events.items[i];
    bool keeps = gir_event_starts_with(trace, event, "torch::autograd::AccumulateGrad");
    if (!keeps && (event->is_backward || !gir_event_is_compiled(trace, event)))
      continue;
    GIR_FOR_EACH_USE(use, trace, event) {
      const gir_allocation *block = &trace->allocations.items[use->allocation];
      uint32_t *seen = gir_pair_map_at(&shapes, (uintptr_t)use->shape, use->device);
      has_room &= seen != NULL;
      if (seen && keeps)
        *seen = 1;
      else if (seen && *seen && block->is_preexisting && block->free_event == GIR_NONE)
        signs[use->allocation] |= WEIGHT;
    }
  }
  gir_pair_map_free(&shapes);
  return has_room;
}

/* What an update writes and keeps is its own state, or a parameter if anything else uses it. A
 * frozen parameter is an old block that the forward pass takes as a weight. */
const uint8_t *gir_guess_roles(gir_arena *arena, const gir_trace *trace) {
  uint8_t *signs = GIR_ARENA_NEW(arena, uint8_t, trace->allocations.count + 1);
  uint8_t *places = GIR_ARENA_NEW(arena, uint8_t, trace->events.count + 1);
  if (!signs || !places || !match_gradients(signs, trace))
    return NULL;
  collect_signs(signs, places, trace);
  for (size_t i = 0; i < trace->allocations.count; i++)
    signs[i] = signs[i] == UPDATED             ? GIR_CATEGORY_OPTIMIZER_STATE
               : signs[i] & (UPDATED | WEIGHT) ? GIR_CATEGORY_PARAMETER
                                               : GIR_CATEGORY_UNKNOWN;
  return signs;
}
