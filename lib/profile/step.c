/* Gathers a step's work by the op that launched it, and gives each op its module and phase. */
#include "profile/step.h"

#include "support/pair_map.h"

/* A module's path stops growing at this size. */
enum { MAX_PATH_BYTES = 1024 };

/* What a call inherits from those around it. */
typedef struct setting {
  const char *module;
  uint32_t op;        /* The innermost op: an event, or GIR_NONE. */
  uint32_t gathered;  /* For an op: its index in the step, plus one. */
  uint32_t last_work; /* Of that op. */
  uint8_t phase;
  bool is_borrowed; /* The module is that of a forward op. */
} setting;

typedef struct gatherer {
  gir_recorded_step *step;
  const gir_trace *trace;
  setting *settings; /* By event of the step. */
  /* By sequence number, and whether it was recomputed: the last forward op, plus one. */
  gir_pair_map forward_ops;
  gir_pair_map first_calls; /* By a module's name: an event, plus one. */
  gir_buffer path;
  bool has_modules, is_short_of_memory;
} gatherer;

static const setting outside = {"", GIR_NONE};

static const setting *setting_of(const gatherer *g, uint32_t event) {
  bool is_inside = event >= g->step->first_event && event < g->step->end_event;
  const setting *found = is_inside ? &g->settings[event - g->step->first_event] : &outside;
  assert(found->module && "a call comes after those around it");
  return found;
}

static bool is_collective_range(const gir_trace *trace, const gir_event *event) {
  return gir_event_starts_with(trace, event, "nccl:") ||
         gir_event_starts_with(trace, event, "gloo:");
}

/* Old traces list these among the ops. */
static bool is_pytorch_range(const gir_trace *trace, const gir_event *event) {
  return !event->is_operator && (gir_event_starts_with(trace, event, "ProfilerStep#") ||
                                 gir_event_starts_with(trace, event, "Optimizer.") ||
                                 gir_event_starts_with(trace, event, "enumerate("));
}

/* Without with_stack there are no modules, and the user's ranges stand in. */
static bool is_module(const gatherer *g, const gir_event *event) {
  if (g->has_modules || event->kind != GIR_EVENT_OP)
    return event->kind == GIR_EVENT_MODULE;
  return event->is_range && !is_pytorch_range(g->trace, event) &&
         !is_collective_range(g->trace, event);
}

static void enter_module(setting *s, gatherer *g, uint32_t index) {
  const gir_event *event = &g->trace->events.items[index];
  const char *outer = s->is_borrowed ? "" : s->module;
  uint32_t *first_call = gir_pair_map_at(&g->first_calls, event->name, 0);
  g->is_short_of_memory |= !first_call;
  s->is_borrowed = false;
  /* A checkpoint calls a module again, without the modules around it. */
  if (first_call && *first_call && s->phase == GIR_RECORDED_BACKWARD) {
    s->module = setting_of(g, *first_call - 1)->module;
    return;
  }
  if (first_call && !*first_call)
    *first_call = index + 1;
  if (strlen(outer) > MAX_PATH_BYTES)
    return;
  g->path.size = 0;
  gir_buffer_format(&g->path, "%s%s%s", outer, *outer ? "/" : "",
                    gir_trace_name(g->trace, event->name));
  const char *path = gir_intern(&g->step->texts, gir_buffer_c_string(&g->path), g->path.size);
  g->is_short_of_memory |= !path || g->path.failed;
  s->module = path ? path : "";
}

/* A checkpoint's recomputed ops are numbered apart, and their backward ops lie inside its own. */
static void follow_sequence(setting *s, gatherer *g, uint32_t index) {
  const gir_event *event = &g->trace->events.items[index];
  bool is_nested = setting_of(g, event->parent)->phase == GIR_RECORDED_BACKWARD;
  /* A backward function repeats the number of the engine's call around it. */
  if (is_nested && g->trace->events.items[event->parent].sequence == event->sequence &&
      gir_is_backward_call(g->trace, event))
    return;
  if (!gir_is_backward_call(g->trace, event)) {
    uint32_t *slot = gir_pair_map_at(&g->forward_ops, event->sequence, is_nested);
    g->is_short_of_memory |= !slot;
    if (slot)
      *slot = index + 1;
    return;
  }
  uint32_t forward = gir_pair_map_get(&g->forward_ops, event->sequence, is_nested);
  if (forward) {
    s->module = setting_of(g, forward - 1)->module;
    s->is_borrowed = true;
  }
}

static setting find_setting(gatherer *g, uint32_t index) {
  const gir_event *event = &g->trace->events.items[index];
  setting s = *setting_of(g, event->parent);
  if (is_module(g, event))
    enter_module(&s, g, index);
  if (event->kind != GIR_EVENT_OP)
    return s;
  if (gir_is_backward_call(g->trace, event))
    s.phase = GIR_RECORDED_BACKWARD;
  else if (gir_event_starts_with(g->trace, event, "Optimizer."))
    s.phase = GIR_RECORDED_OPTIMIZER;
  else if (event->parent == GIR_NONE && is_collective_range(g->trace, event))
    s.phase = setting_of(g, index - 1)->phase; /* Gloo works on threads of its own. */
  if (!event->is_range && !is_pytorch_range(g->trace, event))
    s.op = index;
  if (event->sequence)
    follow_sequence(&s, g, index);
  return s;
}

/* What comes between the backward pass and the update, such as clipping, is the optimizer's. On
 * autograd's own thread it is the backward pass's: DDP and FSDP finish there. */
static void find_settings(gatherer *g) {
  const gir_event *events = g->trace->events.items;
  uint32_t first = g->step->first_event, last_backward = GIR_NONE;
  for (uint32_t i = first; i < g->step->end_event; i++) {
    g->settings[i - first] = find_setting(g, i);
    if (g->settings[i - first].phase == GIR_RECORDED_BACKWARD)
      last_backward = i;
    if (last_backward == GIR_NONE || !gir_event_is_update(g->trace, &events[i]))
      continue;
    for (uint32_t j = last_backward + 1; j < i; j++)
      g->settings[j - first].phase =
          events[j].thread == events[i].thread ? GIR_RECORDED_OPTIMIZER : GIR_RECORDED_BACKWARD;
    last_backward = GIR_NONE;
  }
}

static gir_recorded_op new_op(const gatherer *g, const gir_activity *activity, uint32_t event) {
  const gir_event *events = g->trace->events.items;
  const setting *s =
      setting_of(g, activity->caller != GIR_NONE ? activity->caller : activity->launch);
  /* The op around a collective is record_param_comms, whose name says nothing. */
  uint32_t name = event == GIR_NONE ? activity->name
                  : is_collective_range(g->trace, &events[activity->caller])
                      ? events[activity->caller].name
                      : events[event].name;
  return (gir_recorded_op){gir_trace_name(g->trace, name), s->module, s->phase, event,
                           (uint32_t)g->step->work.count};
}

static bool add_work(gatherer *g, const gir_activity *activity) {
  gir_recorded_step *step = g->step;
  uint32_t event =
      gir_is_from_graph(g->trace, activity) ? GIR_NONE : setting_of(g, activity->caller)->op;
  setting alone = outside,
          *s = event == GIR_NONE ? &alone : &g->settings[event - step->first_event];
  if (s->gathered)
    step->work.items[s->last_work].next_of_op = (uint32_t)step->work.count;
  else if (GIR_VEC_PUSH(&step->ops, new_op(g, activity, event)))
    s->gathered = (uint32_t)step->ops.count;
  else
    return false;
  s->last_work = (uint32_t)step->work.count;
  gir_recorded_op *op = &step->ops.items[s->gathered - 1];
  op->measured = gir_add_times(op->measured, activity->duration);
  step->measured = gir_add_times(step->measured, activity->duration);
  return GIR_VEC_PUSH(&step->work, (gir_recorded_work){*activity, s->gathered - 1, GIR_NONE});
}

static bool gather(gatherer *g) {
  gir_recorded_step *step = g->step;
  for (uint32_t i = step->first_event; i < step->end_event; i++)
    g->has_modules |= g->trace->events.items[i].kind == GIR_EVENT_MODULE;
  find_settings(g);
  const gir_activities *activities = g->trace->activities;
  for (size_t i = 0; i < activities->list.count; i++) {
    const gir_activity *activity = &activities->list.items[i];
    if (activity->gpu == step->gpu.index && gir_span_launched(step->span, activity) &&
        !add_work(g, activity))
      return false;
  }
  return !g->is_short_of_memory;
}

gir_status gir_recording_step(gir_recorded_step *out, const gir_recording *recording, size_t span,
                              gir_diags *diags) {
  const gir_trace *trace = recording->trace;
  *out = (gir_recorded_step){.trace = trace,
                             .gpu = recording->gpu,
                             .is_host_only = recording->is_host_only,
                             .span = recording->spans.items[span]};
  out->first_event = gir_first_event_from(trace, out->span.host_start);
  out->end_event = gir_first_event_from(trace, out->span.host_end);
  gatherer g = {out, trace, calloc(out->end_event - out->first_event + 1, sizeof(setting))};
  bool succeeded = g.settings && gather(&g);
  free(g.settings);
  gir_pair_map_free(&g.forward_ops);
  gir_pair_map_free(&g.first_calls);
  gir_buffer_free(&g.path);
  return succeeded && gir_account_for_step(out) ? GIR_OK : gir_out_of_memory(diags);
}

void gir_recorded_step_free(gir_recorded_step *step) {
  GIR_VEC_FREE(&step->waits);
  GIR_VEC_FREE(&step->ops);
  GIR_VEC_FREE(&step->work);
  gir_interner_free(&step->texts);
  gir_arena_free(&step->arena);
}
