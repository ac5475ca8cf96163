/* Turns an execution trace's nodes into events, alone or on the timeline of a Chrome trace.
 *
 * A storage begins a new life whenever an operator returns it without having been given it. When
 * the traces are joined, the allocation inside that operator gives that life its address. */
#include "support/pair_map.h"
#include "trace/analyse.h"
#include "trace/execution.h"

/* No allocator gives such an address, so it can stand for a storage that was never tied to one. */
#define MADE_UP_ADDRESS (UINT64_C(1) << 63)
/* CUDA's allocator rounds sizes up to the first, and leaves the second on a block at most. */
enum { DEVICE_GRANULE = 512, DEVICE_REMAINDER = 1 << 20 };

static void add_own_events(gir_trace *trace) {
  gir_execution *execution = trace->execution;
  for (uint32_t i = 0; i < execution->nodes.count; i++) {
    gir_node *node = &execution->nodes.items[i];
    if (node->is_marker)
      continue;
    node->event = (uint32_t)trace->events.count;
    gir_trace_add_event(
        trace, &(gir_event){.time = 2 * (int64_t)i, .duration = 1, .name = node->name, .node = i});
    gir_trace_tally(trace, node->name, (gir_name_tally){.ops = 1});
  }
  for (size_t i = execution->nodes.count; i-- > 0 && !trace->exhausted;) {
    const gir_node *node = &execution->nodes.items[i];
    if (node->is_marker || node->parent == GIR_NONE)
      continue;
    const gir_event *inner = &trace->events.items[node->event];
    gir_event *outer = &trace->events.items[execution->nodes.items[node->parent].event];
    outer->duration = gir_max_i64(outer->duration, inner->time + inner->duration - outer->time);
  }
}

static size_t match_chrome_events(gir_trace *trace) {
  gir_pair_map waiting = {0};
  gir_execution *execution = trace->execution;
  for (uint32_t i = 0; i < execution->nodes.count; i++) {
    const gir_node *node = &execution->nodes.items[i];
    uint32_t *slot = gir_pair_map_at(&waiting, node->record_id, node->name);
    if (gir_trace_check_memory(trace, slot) && !node->is_marker)
      *slot = i + 1;
  }
  size_t matches = 0;
  for (uint32_t i = 0; i < trace->events.count; i++) {
    gir_event *event = &trace->events.items[i];
    uint32_t found =
        event->kind == GIR_EVENT_OP ? gir_pair_map_get(&waiting, event->record_id, event->name) : 0;
    if (!found || execution->nodes.items[found - 1].event != GIR_NONE)
      continue;
    event->node = found - 1;
    execution->nodes.items[found - 1].event = i;
    matches++;
  }
  gir_pair_map_free(&waiting);
  return matches;
}

gir_status gir_trace_place_nodes(gir_trace *trace, gir_diags *diags) {
  gir_execution *execution = trace->execution;
  if (trace->format == GIR_TRACE_JOINED) {
    size_t matches = match_chrome_events(trace);
    gir_location where = GIR_IN_FILE(trace->file);
    if (matches == 0 && !trace->exhausted)
      return gir_error(diags, where, "the two traces share no op, so they are not of one run");
    if (matches < execution->ops / 10 * 9)
      gir_warning(diags, where,
                  "only %zu of the execution trace's %zu ops are in the Chrome trace; are they of "
                  "one run?",
                  matches, execution->ops);
  } else {
    add_own_events(trace);
  }
  /* Backwards, so that of two calls that end together the inner one returns first. */
  for (size_t i = execution->nodes.count; i-- > 0 && !trace->exhausted;) {
    const gir_node *node = &execution->nodes.items[i];
    if (node->event == GIR_NONE)
      continue;
    gir_event *call = &trace->events.items[node->event];
    call->is_operator = node->schema;
    call->is_backward = node->is_backward;
    gir_event end = {.kind = GIR_EVENT_RETURN,
                     .time = call->time + call->duration,
                     .thread = call->thread,
                     .node = (uint32_t)i};
    if (node->outputs.tensor_count > 0)
      gir_trace_add_event(trace, &end);
  }
  return gir_trace_status(trace, diags);
}

typedef struct storage {
  uint64_t address;
  uint32_t block; /* The alloc event that it is tied to, plus one. */
  /* An operator that is running will return this in it, so its next sight begins a new life. */
  const gir_traced_tensor *expected;
  uint32_t expected_by, given_to; /* Events; the second plus one. */
  bool is_new;
} storage;

typedef struct joiner {
  gir_trace *trace;
  gir_pair_map storage_indices;
  GIR_VEC(storage) storages;
  gir_pair_map live;         /* By address and device: the alloc event's index plus one. */
  bool *is_claimed;          /* By alloc event: a storage is tied to it. */
  GIR_VEC(uint32_t) buffers; /* Compiled code's alloc events, which may be unclaimed. */
  storage spare;             /* Stands in once memory is short. */
  uint64_t lives;
} joiner;

static storage *storage_of(joiner *j, const gir_traced_tensor *tensor) {
  uint32_t *index = gir_pair_map_at(&j->storage_indices, tensor->storage, tensor->device);
  if (!gir_trace_check_memory(j->trace,
                              index && (*index || GIR_VEC_PUSH(&j->storages, (storage){0}))))
    return &j->spare;
  if (!*index)
    *index = (uint32_t)j->storages.count;
  return &j->storages.items[*index - 1];
}

static const gir_traced_side *side_of(const gir_trace *trace, const gir_event *event) {
  static const gir_traced_side nothing;
  if (event->node == GIR_NONE)
    return &nothing;
  const gir_node *node = &trace->execution->nodes.items[event->node];
  return event->kind == GIR_EVENT_RETURN ? &node->outputs : &node->inputs;
}

/* Whether this is an alloc whose block is still alive, and belongs to no storage. */
static bool is_unclaimed(const joiner *j, uint32_t index, uint16_t device) {
  const gir_event *event = &j->trace->events.items[index];
  return event->kind == GIR_EVENT_ALLOC && event->device == device && !j->is_claimed[index] &&
         gir_pair_map_get(&j->live, event->address, device) == index + 1;
}

/* The first surviving block of the tensor's size, or else the only larger one: a GPU's allocator
 * does not always split its blocks. */
static uint32_t block_of_output(const joiner *j, const gir_traced_tensor *tensor, uint32_t call,
                                uint32_t end) {
  const gir_event *events = j->trace->events.items;
  bool is_host = gir_device_is_host(j->trace->devices.items[tensor->device].name);
  int64_t needed = gir_traced_storage_bytes(tensor), slack = is_host ? 1 : DEVICE_GRANULE;
  uint32_t larger = GIR_NONE, larger_count = 0;
  for (uint32_t i = call; i < end; i++) {
    if (events[i].thread != events[end].thread || !is_unclaimed(j, i, tensor->device) ||
        events[i].bytes < needed)
      continue;
    if (events[i].bytes - needed < slack)
      return i;
    larger = i;
    larger_count++;
  }
  return larger_count == 1 ? larger : GIR_NONE;
}

/* A Python number becomes a tensor outside any op, just before the op that takes it. */
static uint32_t block_of_number(const joiner *j, const gir_traced_tensor *tensor, uint32_t call) {
  enum { REACH = 4 };
  const gir_event *events = j->trace->events.items;
  for (uint32_t i = call; i-- > 0 && call - i <= REACH;)
    if (is_unclaimed(j, i, tensor->device) && events[i].parent == events[call].parent &&
        events[i].bytes == tensor->width)
      return i;
  return GIR_NONE;
}

/* Compiled code allocates a buffer just before the kernel that fills it. So this is the latest
 * block of the tensor's size, or else the latest that the allocator may have left unsplit. */
static uint32_t block_of_buffer(joiner *j, const gir_traced_tensor *tensor) {
  const gir_event *events = j->trace->events.items;
  bool is_host = gir_device_is_host(j->trace->devices.items[tensor->device].name);
  int64_t needed = gir_traced_storage_bytes(tensor);
  uint32_t exact = GIR_NONE, larger = GIR_NONE;
  size_t kept = 0;
  for (size_t i = 0; i < j->buffers.count; i++) {
    uint32_t index = j->buffers.items[i];
    if (!is_unclaimed(j, index, events[index].device))
      continue;
    j->buffers.items[kept++] = index;
    int64_t spare = events[index].bytes - needed;
    if (events[index].device != tensor->device || spare < 0)
      continue;
    if (spare < (is_host ? 1 : DEVICE_GRANULE))
      exact = index;
    else if (!is_host && needed > DEVICE_REMAINDER && spare <= DEVICE_REMAINDER)
      larger = index;
  }
  j->buffers.count = kept;
  return exact != GIR_NONE ? exact : larger;
}

/* The null address has a storage id like any other, which all tensors that start empty share. */
static bool has_storage(const gir_traced_tensor *tensor) {
  return tensor->storage && gir_traced_span(tensor) > 0;
}

/* Gives the tensor's storage its address as of this event. */
static void locate(joiner *j, const gir_traced_tensor *tensor, uint32_t index) {
  const gir_event *events = j->trace->events.items;
  storage *s = storage_of(j, tensor);
  bool has_ended = s->block && gir_pair_map_get(&j->live, s->address, tensor->device) != s->block;
  if (!has_storage(tensor) || (s->address && !s->expected && !has_ended))
    return;
  uint32_t block = s->expected ? block_of_output(j, s->expected, s->expected_by, index)
                   : tensor->shape->rank == 0 ? block_of_number(j, tensor, index)
                                              : GIR_NONE;
  /* Whatever else the id comes back for is at the same address. */
  uint32_t there = has_ended ? gir_pair_map_get(&j->live, s->address, tensor->device) : 0;
  if (block == GIR_NONE && there && events[there - 1].bytes >= gir_traced_storage_bytes(tensor))
    block = there - 1;
  if (block == GIR_NONE && !s->expected)
    block = block_of_buffer(j, tensor);
  s->is_new = s->expected || has_ended;
  s->expected = NULL;
  s->block = block + 1;
  s->address = block == GIR_NONE ? MADE_UP_ADDRESS | ++j->lives : events[block].address;
  if (block != GIR_NONE)
    j->is_claimed[block] = true;
}

/* A kernel may allocate its result and hand it to other ops long before it returns it. */
static void expect_outputs(joiner *j, uint32_t call) {
  const gir_node *node = &j->trace->execution->nodes.items[j->trace->events.items[call].node];
  for (size_t k = 0; k < node->inputs.tensor_count; k++)
    storage_of(j, node->inputs.tensors[k].tensor)->given_to = call + 1;
  for (size_t k = 0; k < node->outputs.tensor_count; k++) {
    storage *s = storage_of(j, node->outputs.tensors[k].tensor);
    if (s->given_to == call + 1 || !has_storage(node->outputs.tensors[k].tensor))
      continue;
    s->expected = node->outputs.tensors[k].tensor;
    s->expected_by = call;
  }
}

static void follow_block(joiner *j, uint32_t index) {
  const gir_event *event = &j->trace->events.items[index];
  uint32_t *live = gir_pair_map_at(&j->live, event->address, event->device);
  if (gir_trace_check_memory(j->trace, live))
    *live = event->kind == GIR_EVENT_ALLOC && event->address ? index + 1 : 0;
  if (event->kind == GIR_EVENT_ALLOC && event->parent != GIR_NONE &&
      gir_event_is_compiled(j->trace, &j->trace->events.items[event->parent]))
    gir_trace_check_memory(j->trace, GIR_VEC_PUSH(&j->buffers, index));
}

static void add_uses(joiner *j, uint32_t index) {
  gir_trace *trace = j->trace;
  gir_event *event = &trace->events.items[index];
  const gir_traced_side *side = side_of(trace, event);
  if (side->tensor_count == 0)
    return;
  const gir_node *node = &trace->execution->nodes.items[event->node];
  bool is_input = event->kind != GIR_EVENT_RETURN;
  event->first_use = (uint32_t)trace->uses.count;
  event->use_count = (uint32_t)side->tensor_count;
  /* Inputs from the last, since that is where the numbers are. */
  for (size_t k = 0; k < side->tensor_count; k++)
    locate(j, side->tensors[is_input ? side->tensor_count - 1 - k : k].tensor, index);
  for (size_t k = 0; k < side->tensor_count; k++) {
    gir_traced_operand operand = side->tensors[k];
    /* The profiler keeps a TensorImpl from reuse only once it has recorded it as an input. */
    gir_use use = {.impl = is_input && trace->has_shapes ? operand.tensor->id : GIR_ANONYMOUS,
                   .address =
                       has_storage(operand.tensor) ? storage_of(j, operand.tensor)->address : 0,
                   .bytes = gir_traced_storage_bytes(operand.tensor),
                   .shape = operand.tensor->shape,
                   .is_new = storage_of(j, operand.tensor)->is_new,
                   .argument = operand.argument,
                   .device = operand.tensor->device,
                   .role = is_input ? GIR_USE_INPUT : GIR_USE_OUTPUT,
                   .is_written = is_input && gir_node_parameter(node, operand.argument).is_written};
    gir_trace_add_use(trace, &use);
  }
}

/* Sorting has moved the events. */
static void relink(gir_trace *trace) {
  gir_node *nodes = trace->execution->nodes.items;
  for (uint32_t i = 0; i < trace->events.count; i++) {
    gir_event *event = &trace->events.items[i];
    if (gir_event_is_block(event) || event->node == GIR_NONE)
      continue;
    gir_node *node = &nodes[event->node];
    if (event->kind == GIR_EVENT_RETURN) {
      event->parent = node->event;
      continue;
    }
    node->event = i;
    if (!gir_trace_has_clock(trace))
      event->parent = node->parent == GIR_NONE ? GIR_NONE : nodes[node->parent].event;
  }
}

void gir_trace_attach_tensors(gir_trace *trace) {
  relink(trace);
  joiner j = {trace, .is_claimed = calloc(trace->events.count + 1, sizeof(bool))};
  gir_trace_check_memory(trace, j.is_claimed);
  for (uint32_t i = 0; i < trace->events.count && !trace->exhausted; i++) {
    const gir_event *event = &trace->events.items[i];
    (gir_event_is_block(event) ? follow_block : add_uses)(&j, i);
    if (event->is_operator && event->node != GIR_NONE)
      expect_outputs(&j, i);
  }
  gir_pair_map_free(&j.storage_indices);
  gir_pair_map_free(&j.live);
  free(j.is_claimed);
  GIR_VEC_FREE(&j.storages);
  GIR_VEC_FREE(&j.buffers);
}
