/* PyTorch's heuristics for what a block is for. The stages run in PyTorch's order, and each sees
 * the categories that those before it gave. */
#include "trace/analyse.h"
#include "trace/roles.h"

/* Marks on versions. */
enum {
  FEEDS_TRAINING = 1,
  MADE_BY_BACKWARD = 2,
  FROM_INPUTS = 4,
  MEETS_INPUTS = 8,
  FEEDS_GRADIENT = 16
};

#define KIND(category) (1U << GIR_CATEGORY_##category)

typedef struct classifier {
  gir_trace *trace;
  gir_dataflow *flow;
  gir_arena arena;
  uint8_t *marks; /* By version. */
  /* By tensor: a chain through the edges by which actions read it. Indices plus one. */
  size_t *first_reading, *next_reading;
  uint32_t *action_of_edge;
} classifier;

typedef struct span {
  size_t start, end;
} span;

static span inputs_of(const gir_action *action) { return (span){action->inputs, action->outputs}; }
static span outputs_of(const gir_action *action) { return (span){action->outputs, action->end}; }
static span all_of(const gir_action *action) { return (span){action->inputs, action->end}; }

static uint32_t tensor_of(const classifier *c, uint32_t version) {
  return c->trace->allocations.items[c->flow->versions.items[version].allocation].tensor;
}

static unsigned kinds_in(const classifier *c, span edges) {
  unsigned kinds = 0;
  for (size_t i = edges.start; i < edges.end; i++)
    kinds |= 1U << gir_version_category(c->trace, c->flow->edges.items[i]);
  return kinds;
}

static bool any_marked(const classifier *c, span edges, uint8_t wanted) {
  for (size_t i = edges.start; i < edges.end; i++)
    if (c->marks[c->flow->edges.items[i]] & wanted)
      return true;
  return false;
}

static void mark(classifier *c, span edges, uint8_t marks) {
  for (size_t i = edges.start; i < edges.end; i++)
    c->marks[c->flow->edges.items[i]] |= marks;
}

/* A version keeps the first category that it gets. */
static void suggest(classifier *c, uint32_t version, gir_category category) {
  if (!c->flow->versions.items[version].category)
    c->flow->versions.items[version].category = (uint8_t)category;
}

/* A tensor keeps the last. */
static void label(classifier *c, const gir_use *use, gir_category category) {
  const gir_allocation *allocation = &c->trace->allocations.items[use->allocation];
  if (!gir_allocation_is_block(allocation))
    return;
  c->flow->tensor_categories.items[allocation->tensor] = (uint8_t)category;
  c->flow->blocks.items[use->allocation].is_touched = true;
}

static void label_role(classifier *c, gir_use_role role, gir_category category) {
  for (size_t i = 0; i < c->trace->uses.count; i++)
    if (c->trace->uses.items[i].role == role)
      label(c, &c->trace->uses.items[i], category);
}

/* An update may write to a gradient too. */
static void label_guessed(classifier *c, const uint8_t *guesses, gir_category category) {
  for (size_t i = 0; i < c->trace->uses.count; i++) {
    const gir_use *use = &c->trace->uses.items[i];
    if (guesses[use->allocation] == category &&
        gir_version_category(c->trace, use->allocation) != GIR_CATEGORY_GRADIENT)
      label(c, use, category);
  }
}

static bool is_named(const gir_trace *trace, const gir_event *event, const char *name) {
  return strcmp(gir_trace_name(trace, event->name), name) == 0;
}

/* AccumulateGrad begins by keeping the new gradient, or by adding to the old one. */
static void label_accumulated_gradients(classifier *c, bool *has_child) {
  const gir_trace *trace = c->trace;
  for (size_t i = 0; i < trace->events.count; i++) {
    const gir_event *event = &trace->events.items[i];
    if (event->parent == GIR_NONE || has_child[event->parent])
      continue;
    has_child[event->parent] = true;
    const gir_event *parent = &trace->events.items[event->parent];
    if (!parent->is_backward || !is_named(trace, parent, "torch::autograd::AccumulateGrad") ||
        !(is_named(trace, event, "aten::detach") || is_named(trace, event, "aten::add_")))
      continue;
    GIR_FOR_EACH_USE(use, trace, event)
    if (use->argument == 0)
      label(c, use, GIR_CATEGORY_GRADIENT);
  }
}

static void index_readings(classifier *c) {
  for (uint32_t a = 0; a < c->flow->actions.count; a++) {
    const gir_action *action = &c->flow->actions.items[a];
    for (size_t edge = action->inputs; edge < action->outputs; edge++) {
      size_t *first = &c->first_reading[tensor_of(c, c->flow->edges.items[edge])];
      c->action_of_edge[edge] = a;
      c->next_reading[edge] = *first;
      *first = edge + 1;
    }
  }
}

/* By tensor: whether a parameter or a gradient leads to it, in any order of time. NULL if memory is
 * short. */
static const bool *find_trained(classifier *c) {
  const gir_dataflow *flow = c->flow;
  size_t tensors = c->trace->tensor_count, count = 0;
  bool *is_trained = GIR_ARENA_NEW(&c->arena, bool, tensors + 1);
  bool *is_followed = GIR_ARENA_NEW(&c->arena, bool, flow->actions.count + 1);
  uint32_t *waiting = GIR_ARENA_NEW(&c->arena, uint32_t, tensors + 1);
  if (!gir_trace_check_memory(c->trace, is_trained && is_followed && waiting))
    return NULL;
  for (uint32_t tensor = 0; tensor < tensors; tensor++) {
    unsigned kind = 1U << flow->tensor_categories.items[tensor];
    is_trained[tensor] = c->first_reading[tensor] && (kind & (KIND(GRADIENT) | KIND(PARAMETER)));
    if (is_trained[tensor])
      waiting[count++] = tensor;
  }
  while (count > 0) {
    for (size_t link = c->first_reading[waiting[--count]]; link; link = c->next_reading[link - 1]) {
      uint32_t action = c->action_of_edge[link - 1];
      span made = is_followed[action] ? (span){0} : outputs_of(&flow->actions.items[action]);
      is_followed[action] = true;
      for (size_t edge = made.start; edge < made.end; edge++) {
        uint32_t tensor = tensor_of(c, flow->edges.items[edge]);
        if (!is_trained[tensor])
          waiting[count++] = tensor;
        is_trained[tensor] = true;
      }
    }
  }
  return is_trained;
}

/* An input leads to a parameter or a gradient, and comes from neither. */
static void find_inputs(classifier *c) {
  const bool *is_trained = find_trained(c);
  for (size_t a = c->flow->actions.count; a-- > 0;) {
    const gir_action *action = &c->flow->actions.items[a];
    if (any_marked(c, all_of(action), FEEDS_TRAINING) ||
        (kinds_in(c, all_of(action)) & (KIND(GRADIENT) | KIND(PARAMETER))))
      mark(c, all_of(action), FEEDS_TRAINING);
    if (action->is_backward)
      mark(c, outputs_of(action), MADE_BY_BACKWARD);
  }
  for (uint32_t version = 0; is_trained && version < c->flow->versions.count; version++)
    if (c->marks[version] == FEEDS_TRAINING && !is_trained[tensor_of(c, version)])
      suggest(c, version, GIR_CATEGORY_INPUT);
}

/* A parameter that no module declared meets the inputs in the forward pass, feeds a gradient, and
 * depends on one. */
static void find_undeclared_parameters(classifier *c) {
  gir_dataflow *flow = c->flow;
  for (uint32_t version = 0; version < flow->versions.count; version++)
    if (gir_version_category(c->trace, version) == GIR_CATEGORY_INPUT)
      c->marks[version] |= FROM_INPUTS;
  for (size_t a = 0; a < flow->actions.count; a++) {
    const gir_action *action = &flow->actions.items[a];
    if (action->is_backward || !any_marked(c, inputs_of(action), FROM_INPUTS) ||
        (kinds_in(c, all_of(action)) & KIND(GRADIENT)))
      continue;
    mark(c, outputs_of(action), FROM_INPUTS);
    for (size_t edge = action->inputs; edge < action->outputs; edge++)
      if (!(c->marks[flow->edges.items[edge]] & FROM_INPUTS))
        c->marks[flow->edges.items[edge]] |= MEETS_INPUTS;
  }
  for (size_t a = flow->actions.count; a-- > 0;) {
    const gir_action *action = &flow->actions.items[a];
    if (any_marked(c, outputs_of(action), FEEDS_GRADIENT) ||
        (kinds_in(c, outputs_of(action)) & KIND(GRADIENT)))
      mark(c, inputs_of(action), FEEDS_GRADIENT);
  }
  const bool *is_trained = find_trained(c);
  for (uint32_t version = 0; is_trained && version < flow->versions.count; version++)
    if ((c->marks[version] & MEETS_INPUTS) && (c->marks[version] & FEEDS_GRADIENT) &&
        !flow->versions.items[version].category && is_trained[tensor_of(c, version)])
      flow->tensor_categories.items[tensor_of(c, version)] = GIR_CATEGORY_PARAMETER;
}

/* The forward pass makes activations from inputs and activations, with nothing but parameters and
 * temporaries besides. */
static void find_activations(classifier *c) {
  unsigned needed = KIND(INPUT) | KIND(ACTIVATION), allowed = KIND(PARAMETER) | KIND(TEMPORARY);
  for (size_t a = 0; a < c->flow->actions.count; a++) {
    const gir_action *action = &c->flow->actions.items[a];
    unsigned kinds = kinds_in(c, inputs_of(action));
    if (action->is_backward || !(kinds & needed) || (kinds & ~(needed | allowed)))
      continue;
    for (size_t edge = action->outputs; edge < action->end; edge++)
      suggest(c, c->flow->edges.items[edge], GIR_CATEGORY_ACTIVATION);
  }
}

/* Whatever else the backward pass makes, unless it overwrites something known. */
static void find_autograd_details(classifier *c) {
  for (size_t a = 0; a < c->flow->actions.count; a++) {
    const gir_action *action = &c->flow->actions.items[a];
    for (size_t edge = action->outputs; action->is_backward && edge < action->end; edge++) {
      uint32_t version = c->flow->edges.items[edge];
      uint32_t previous = c->flow->versions.items[version].previous;
      if (previous == GIR_NONE || ((1U << gir_version_category(c->trace, previous)) &
                                   (KIND(UNKNOWN) | KIND(AUTOGRAD_DETAIL))))
        suggest(c, version, GIR_CATEGORY_AUTOGRAD_DETAIL);
    }
  }
}

static void classify(classifier *c, bool *has_child, const uint8_t *guesses) {
  gir_trace *trace = c->trace;
  index_readings(c);
  label_role(c, GIR_USE_GRADIENT, GIR_CATEGORY_GRADIENT);
  label_accumulated_gradients(c, has_child);
  label_role(c, GIR_USE_PARAMETER, GIR_CATEGORY_PARAMETER);
  label_guessed(c, guesses, GIR_CATEGORY_PARAMETER);
  find_inputs(c);
  find_undeclared_parameters(c);
  find_activations(c);
  label_role(c, GIR_USE_STATE, GIR_CATEGORY_OPTIMIZER_STATE);
  label_guessed(c, guesses, GIR_CATEGORY_OPTIMIZER_STATE);
  find_autograd_details(c);
  /* An old block counts only if something was done with it. */
  for (size_t i = 0; i < trace->allocations.count; i++) {
    gir_allocation *allocation = &trace->allocations.items[i];
    allocation->is_preexisting &=
        c->flow->blocks.items[i].is_touched || allocation->free_event != GIR_NONE;
  }
}

void gir_trace_categorise(gir_trace *trace) {
  gir_dataflow_build(trace);
  if (trace->exhausted)
    return;
  classifier c = {trace, trace->dataflow};
  c.marks = GIR_ARENA_NEW(&c.arena, uint8_t, c.flow->versions.count + 1);
  c.first_reading = GIR_ARENA_NEW(&c.arena, size_t, trace->tensor_count + 1);
  c.next_reading = GIR_ARENA_NEW(&c.arena, size_t, c.flow->edges.count + 1);
  c.action_of_edge = GIR_ARENA_NEW(&c.arena, uint32_t, c.flow->edges.count + 1);
  bool *has_child = GIR_ARENA_NEW(&c.arena, bool, trace->events.count + 1);
  const uint8_t *guesses = gir_guess_roles(&c.arena, trace);
  if (gir_trace_check_memory(trace, guesses && c.marks && c.first_reading && c.next_reading &&
                                        c.action_of_edge && has_child))
    classify(&c, has_child, guesses);
  gir_arena_free(&c.arena);
}
