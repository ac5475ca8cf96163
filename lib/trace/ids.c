/* Identity. An allocation is one life of an address, and a tensor is the allocations that
 * TensorImpls connect. */
#include "support/pair_map.h"
#include "trace/analyse.h"

typedef struct numberer {
  gir_trace *trace;
  gir_pair_map live; /* By address and device: an allocation's id. */
  int64_t total_bytes;
} numberer;

static gir_allocation *sight(numberer *n, uint64_t address, uint16_t device, uint32_t event,
                             bool is_made) {
  gir_trace *trace = n->trace;
  uint32_t *id = gir_pair_map_at(&n->live, address, device);
  gir_allocation fresh = {.address = address,
                          .tensor = GIR_NONE,
                          .alloc_event = GIR_NONE,
                          .free_event = GIR_NONE,
                          .first_event = event,
                          .use = GIR_NONE,
                          .device = device,
                          .is_preexisting = address && !is_made};
  if (!gir_trace_check_memory(trace, id && (*id || GIR_VEC_PUSH(&trace->allocations, fresh))))
    return NULL;
  if (!*id)
    *id = (uint32_t)trace->allocations.count;
  gir_allocation *allocation = &trace->allocations.items[*id - 1];
  allocation->last_event = event;
  if (trace->events.items[event].kind == GIR_EVENT_FREE)
    *id = 0;
  return allocation;
}

/* Bounds every later sum of sizes. */
static void count_bytes(numberer *n, int64_t bytes) {
  n->total_bytes = gir_min_i64(n->total_bytes + bytes, GIR_MAX_TRACE_BYTES);
  if (n->total_bytes == GIR_MAX_TRACE_BYTES)
    n->trace->exhausted = "the sizes add up to more than 2^60 bytes";
}

static void number_block(numberer *n, uint32_t index) {
  gir_event *event = &n->trace->events.items[index];
  count_bytes(n, event->bytes);
  event->allocation = GIR_NONE;
  if (!event->address && n->trace->format != GIR_TRACE_EVENTS)
    return;
  gir_allocation *allocation = sight(n, event->address, event->device, index, false);
  if (!allocation)
    return;
  event->allocation = (uint32_t)(allocation - n->trace->allocations.items);
  allocation->bytes = event->bytes;
  if (event->kind == GIR_EVENT_ALLOC) {
    allocation->alloc_event = index;
    allocation->is_preexisting = false;
  } else if (event->kind == GIR_EVENT_FREE) {
    allocation->free_event = index;
  }
}

static void number_use(numberer *n, gir_use *use, uint32_t event) {
  gir_trace *trace = n->trace;
  gir_allocation *allocation = sight(n, use->address, use->device, event, use->is_new);
  if (!allocation)
    return;
  use->allocation = (uint32_t)(allocation - trace->allocations.items);
  if (use->address && allocation->alloc_event == GIR_NONE && use->bytes > allocation->bytes) {
    count_bytes(n, use->bytes - allocation->bytes);
    allocation->bytes = use->bytes;
  }
  const gir_use *best = allocation->use == GIR_NONE ? NULL : &trace->uses.items[allocation->use];
  if (!best || (!best->name && (use->name || use->bytes > best->bytes))) {
    allocation->use = (uint32_t)(use - trace->uses.items);
    allocation->use_event = event;
  }
}

static void number_allocations(gir_trace *trace) {
  numberer n = {trace};
  for (uint32_t i = 0; i < trace->events.count && !trace->exhausted; i++) {
    const gir_event *event = &trace->events.items[i];
    if (gir_event_is_block(event))
      number_block(&n, i);
    GIR_FOR_EACH_USE(use, trace, event)
    number_use(&n, use, i);
  }
  gir_pair_map_free(&n.live);
}

/* Each tensor links its allocation with the first that its TensorImpl had. The lower comes first.
 */
static void collect_links(gir_pair_map *links, gir_trace *trace, gir_id_rule rule) {
  gir_pair_map first_by_impl = {0};
  for (size_t i = 0; i < trace->uses.count; i++) {
    const gir_use *use = &trace->uses.items[i];
    if (!use->impl || (!use->address && rule == GIR_IDS_EXACT))
      continue;
    uint32_t *first = gir_pair_map_at(&first_by_impl, use->impl, 0);
    if (!gir_trace_check_memory(trace, first))
      break;
    if (!*first || use->impl == GIR_ANONYMOUS)
      *first = use->allocation + 1;
    uint32_t a = *first - 1, b = use->allocation;
    gir_trace_check_memory(trace, gir_pair_map_at(links, a < b ? a : b, a < b ? b : a));
  }
  gir_pair_map_free(&first_by_impl);
}

/* While tensors are being joined, `tensor` is an earlier allocation of the same one, or itself. */
static uint32_t earliest(gir_allocation *allocations, uint32_t index) {
  if (allocations[index].tensor == GIR_NONE)
    allocations[index].tensor = index;
  while (allocations[index].tensor != index)
    index = allocations[index].tensor = allocations[allocations[index].tensor].tensor;
  return index;
}

static void join_transitively(gir_trace *trace, const gir_pair_map *links) {
  gir_allocation *allocations = trace->allocations.items;
  for (size_t i = 0; i < links->entries.count; i++) {
    uint32_t a = earliest(allocations, (uint32_t)links->entries.items[i].first);
    uint32_t b = earliest(allocations, (uint32_t)links->entries.items[i].second);
    allocations[a > b ? a : b].tensor = a < b ? a : b;
  }
  for (uint32_t i = 0; i < trace->allocations.count; i++) {
    uint32_t earlier = allocations[i].tensor;
    if (earlier != GIR_NONE)
      allocations[i].tensor =
          earlier == i ? (uint32_t)trace->tensor_count++ : allocations[earlier].tensor;
  }
}

static int compare_links(const void *first, const void *second) {
  const gir_pair_entry *a = first, *b = second;
  if (a->first != b->first)
    return a->first < b->first ? -1 : 1;
  return (a->second > b->second) - (a->second < b->second);
}

/* PyTorch makes one pass over the sorted links, and never merges two groups that have ids. */
static void join_as_pytorch(gir_trace *trace, gir_pair_map *links) {
  qsort(links->entries.items, links->entries.count, sizeof(gir_pair_entry), compare_links);
  for (size_t i = 0; i < links->entries.count; i++) {
    gir_allocation *lower = &trace->allocations.items[links->entries.items[i].first];
    gir_allocation *higher = &trace->allocations.items[links->entries.items[i].second];
    if (lower->tensor == GIR_NONE)
      lower->tensor = (uint32_t)trace->tensor_count++;
    if (higher->tensor == GIR_NONE)
      higher->tensor = lower->tensor;
  }
}

void gir_trace_assign_ids(gir_trace *trace, gir_id_rule rule) {
  number_allocations(trace);
  gir_pair_map links = {0};
  if (!trace->exhausted)
    collect_links(&links, trace, rule);
  if (links.entries.count > 0 && rule == GIR_IDS_PYTORCH)
    join_as_pytorch(trace, &links);
  else if (links.entries.count > 0)
    join_transitively(trace, &links);
  gir_pair_map_free(&links);
}
