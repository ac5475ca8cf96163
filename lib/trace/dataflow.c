#include "trace/dataflow.h"

/* What one action does with a block. An op without a schema may do anything. */
enum { READS = 1, WRITES = 2, MAY_WRITE = 4, MAKES = 8, FREES = 16 };

typedef struct builder {
  gir_trace *trace;
  gir_dataflow *flow;
  /* By event: the first event of its action, and the next. `last` is kept for first events. */
  uint32_t *head, *next, *last;
  uint8_t *effects; /* By allocation. */
  GIR_VEC(uint32_t) affected;
} builder;

static void group_events(builder *b) {
  for (uint32_t i = 0; i < b->trace->events.count; i++) {
    const gir_event *event = &b->trace->events.items[i];
    uint32_t head = event->parent == GIR_NONE ? GIR_NONE : b->head[event->parent];
    if (head != GIR_NONE)
      b->next[b->last[head]] = i;
    else if (gir_event_is_block(event) || event->is_operator || event->is_backward ||
             gir_event_is_compiled(b->trace, event))
      head = i;
    b->head[i] = head;
    b->next[i] = GIR_NONE;
    if (head != GIR_NONE)
      b->last[head] = i;
  }
}

static void affect(builder *b, uint32_t allocation, uint8_t effect) {
  if (allocation == GIR_NONE || !gir_allocation_is_block(&b->trace->allocations.items[allocation]))
    return;
  if (!b->effects[allocation])
    gir_trace_check_memory(b->trace, GIR_VEC_PUSH(&b->affected, allocation));
  b->effects[allocation] |= effect;
}

/* The file does not show all that generated kernels read and write, so no flow leads to a compiled
 * graph's buffers. They go by the pass that makes them, even those that no op is given. */
static void follow_buffer(builder *b, uint32_t head, const gir_event *event) {
  if (event->allocation == GIR_NONE)
    return;
  uint32_t made = b->trace->allocations.items[event->allocation].alloc_event;
  if (event->kind == GIR_EVENT_ALLOC)
    b->flow->versions.items[event->allocation].category = b->trace->events.items[head].is_backward
                                                              ? GIR_CATEGORY_AUTOGRAD_DETAIL
                                                              : GIR_CATEGORY_ACTIVATION;
  else if (made != GIR_NONE && b->head[made] == head)
    b->flow->blocks.items[event->allocation].is_temporary = true;
}

static void collect_effects(builder *b, uint32_t head) {
  bool is_compiled = gir_event_is_compiled(b->trace, &b->trace->events.items[head]);
  for (uint32_t i = head; i != GIR_NONE; i = b->next[i]) {
    const gir_event *event = &b->trace->events.items[i];
    if (gir_event_is_block(event) && is_compiled)
      follow_buffer(b, head, event);
    if (gir_event_is_block(event))
      affect(b, event->allocation, event->kind == GIR_EVENT_ALLOC ? MAKES : FREES);
    GIR_FOR_EACH_USE(use, b->trace, event)
    if (use->role == GIR_USE_INPUT)
      affect(b, use->allocation,
             !event->is_operator && !is_compiled ? MAY_WRITE
             : use->is_written                   ? WRITES
                                                 : READS);
  }
}

static void add_edge(builder *b, uint32_t allocation) {
  gir_dataflow *flow = b->flow;
  gir_trace_check_memory(b->trace,
                         GIR_VEC_PUSH(&flow->edges, flow->blocks.items[allocation].latest));
}

static void add_output(builder *b, uint32_t allocation, int64_t time) {
  gir_dataflow *flow = b->flow;
  gir_block *block = &flow->blocks.items[allocation];
  uint8_t effects = b->effects[allocation];
  block->is_touched = true;
  block->is_temporary |= (effects & MAKES) && (effects & FREES);
  bool is_rewritten = !(effects & MAKES) && ((effects & WRITES) || effects == MAY_WRITE);
  if ((effects & FREES) || !(is_rewritten || (effects & MAKES)))
    return;
  if (is_rewritten) {
    gir_block_version version = {time, allocation, block->latest};
    if (gir_trace_check_memory(b->trace, GIR_VEC_PUSH(&flow->versions, version)))
      block->latest = (uint32_t)flow->versions.count - 1;
  }
  add_edge(b, allocation);
}

static void add_action(builder *b, uint32_t head) {
  const gir_event *event = &b->trace->events.items[head];
  gir_dataflow *flow = b->flow;
  b->affected.count = 0;
  collect_effects(b, head);
  gir_action action = {flow->edges.count, .is_backward = event->is_backward};
  for (size_t i = 0; i < b->affected.count; i++)
    if (!(b->effects[b->affected.items[i]] & MAKES))
      add_edge(b, b->affected.items[i]);
  action.outputs = flow->edges.count;
  for (size_t i = 0; i < b->affected.count; i++) {
    add_output(b, b->affected.items[i], event->time);
    b->effects[b->affected.items[i]] = 0;
  }
  action.end = flow->edges.count;
  gir_trace_check_memory(b->trace, GIR_VEC_PUSH(&flow->actions, action));
}

void gir_dataflow_build(gir_trace *trace) {
  size_t events = trace->events.count, allocations = trace->allocations.count;
  gir_dataflow *flow = trace->dataflow = calloc(1, sizeof *flow);
  uint32_t *links = calloc(3 * events + 1, sizeof *links);
  builder b = {trace, flow, .effects = calloc(allocations + 1, 1)};
  if (gir_trace_check_memory(
          trace, flow && links && b.effects && GIR_VEC_EXTEND(&flow->blocks, allocations) &&
                     GIR_VEC_EXTEND(&flow->versions, allocations) &&
                     GIR_VEC_EXTEND(&flow->tensor_categories, trace->tensor_count))) {
    b.head = links;
    b.next = links + events;
    b.last = links + 2 * events;
    for (uint32_t i = 0; i < allocations; i++) {
      flow->blocks.items[i].latest = i;
      flow->versions.items[i] = (gir_block_version){INT64_MIN, i, GIR_NONE};
    }
    group_events(&b);
    for (uint32_t i = 0; i < events; i++)
      if (b.head[i] == i)
        add_action(&b, i);
  }
  GIR_VEC_FREE(&b.affected);
  free(b.effects);
  free(links);
}

void gir_dataflow_free(gir_dataflow *flow) {
  if (!flow)
    return;
  GIR_VEC_FREE(&flow->blocks);
  GIR_VEC_FREE(&flow->versions);
  GIR_VEC_FREE(&flow->actions);
  GIR_VEC_FREE(&flow->edges);
  GIR_VEC_FREE(&flow->tensor_categories);
  free(flow);
}

const char *gir_category_name(gir_category category) {
  static const char *const names[GIR_CATEGORY_COUNT] = {
      "unknown", "parameter",  "gradient",        "optimizer_state",
      "input",   "activation", "autograd_detail", "temporary"};
  return names[category];
}

gir_category gir_version_category(const gir_trace *trace, uint32_t version) {
  const gir_dataflow *flow = trace->dataflow;
  uint32_t index = flow->versions.items[version].allocation;
  const gir_allocation *allocation = &trace->allocations.items[index];
  if (gir_allocation_is_block(allocation) && flow->tensor_categories.items[allocation->tensor])
    return flow->tensor_categories.items[allocation->tensor];
  if (flow->blocks.items[index].is_temporary)
    return GIR_CATEGORY_TEMPORARY;
  return flow->versions.items[version].category;
}

gir_category gir_category_at(const gir_trace *trace, uint32_t allocation, int64_t time) {
  const gir_dataflow *flow = trace->dataflow;
  if (!flow)
    return GIR_CATEGORY_UNKNOWN;
  uint32_t version = flow->blocks.items[allocation].latest;
  while (version != allocation && flow->versions.items[version].time >= time)
    version = flow->versions.items[version].previous;
  return gir_version_category(trace, version);
}
