#include "trace/execution.h"

#include "support/pair_map.h"

void gir_execution_free(gir_execution *execution) {
  if (execution)
    GIR_VEC_FREE(&execution->nodes);
  free(execution);
}

/* "Tensor(a!)[] self" or "int[2] stride=[1, 1]". */
static gir_parameter parse_parameter(gir_arena *arena, const char *start, const char *end) {
  const char *equals = memchr(start, '=', (size_t)(end - start));
  end = equals ? equals : end;
  const char *space = memrchr(start, ' ', (size_t)(end - start));
  const char *name = space ? space + 1 : start;
  return (gir_parameter){gir_arena_string(arena, (gir_text){name, (size_t)(end - name)}),
                         memchr(start, '!', (size_t)(name - start)) != NULL};
}

const gir_schema *gir_schema_parse(gir_arena *arena, gir_text text) {
  const char *end = text.data + text.size, *open = memchr(text.data, '(', text.size);
  open = open ? open : end;
  const char *dot = memchr(text.data, '.', (size_t)(open - text.data));
  size_t most = 1;
  for (const char *at = open; at < end; at++)
    most += *at == ',';
  gir_schema *schema = GIR_ARENA_NEW(arena, gir_schema, 1);
  gir_parameter *parameters = GIR_ARENA_NEW(arena, gir_parameter, most);
  const char *overload =
      dot ? gir_arena_string(arena, (gir_text){dot + 1, (size_t)(open - dot - 1)}) : "";
  if (!schema || !parameters || !overload)
    return NULL;
  *schema = (gir_schema){overload, parameters};
  int depth = 0;
  for (const char *at = open, *start = open; at < end && (at == open || depth > 0); at++) {
    depth += (*at == '(' || *at == '[') - (*at == ')' || *at == ']');
    if (depth > 0 && (depth > 1 || *at != ','))
      continue;
    gir_parameter parameter = parse_parameter(arena, start + 1, at);
    if (!parameter.name)
      return NULL;
    if (*parameter.name && *parameter.name != '*')
      parameters[schema->count++] = parameter;
    start = at;
  }
  return schema;
}

int64_t gir_traced_stride(const gir_traced_tensor *tensor, size_t axis) {
  if (tensor->strides)
    return tensor->strides[axis];
  int64_t stride = 1;
  for (size_t inner = axis + 1; inner < tensor->shape->rank; inner++)
    stride *= gir_max_i64(tensor->shape->sizes[inner], 1);
  return stride;
}

int64_t gir_traced_span(const gir_traced_tensor *tensor) {
  int64_t span = 1;
  for (size_t axis = 0; axis < tensor->shape->rank; axis++) {
    if (tensor->shape->sizes[axis] == 0)
      return 0;
    span += (tensor->shape->sizes[axis] - 1) * gir_traced_stride(tensor, axis);
  }
  return span;
}

static int compare_ids(const void *a, const void *b) {
  int64_t first = ((const gir_node *)a)->id, second = ((const gir_node *)b)->id;
  return (first > second) - (first < second);
}

/* An op that ends in an exception, as checkpointing has them do, is never written or taken off
 * PyTorch's stack. Later calls then name it as their parent, or a call that has ended. The order of
 * the file still tells which calls were running. */
static uint32_t running_call(const gir_node *nodes, uint32_t index) {
  const gir_node *node = &nodes[index];
  uint32_t call = index > 0 && nodes[index - 1].thread == node->thread ? index - 1 : node->parent;
  while (call != GIR_NONE && nodes[call].place < node->place)
    call = nodes[call].parent;
  return call != GIR_NONE && nodes[call].is_marker ? GIR_NONE : call;
}

static void link_nodes(gir_execution *execution) {
  gir_node *nodes = execution->nodes.items;
  bool is_in_order_of_ending = false; /* A tool may have sorted the file. */
  for (uint32_t i = 0; i < execution->nodes.count; i++) {
    gir_node *node = &nodes[i], key = {.id = node->parent_id};
    const gir_node *parent = bsearch(&key, nodes, i, sizeof key, compare_ids);
    node->first_child = node->next_sibling = node->event = GIR_NONE;
    node->parent = parent && !parent->is_marker ? (uint32_t)(parent - nodes) : GIR_NONE;
    is_in_order_of_ending |= node->parent != GIR_NONE && nodes[node->parent].place > node->place;
    if (is_in_order_of_ending && !node->is_marker &&
        (!parent || (!parent->is_marker && parent->place < node->place)))
      node->parent = running_call(nodes, i);
  }
  for (size_t i = execution->nodes.count; i-- > 0;) {
    if (nodes[i].parent == GIR_NONE)
      continue;
    nodes[i].next_sibling = nodes[nodes[i].parent].first_child;
    nodes[nodes[i].parent].first_child = (uint32_t)i;
  }
}

typedef struct census {
  gir_trace *trace;
  gir_pair_map tensors, storages;
} census;

static void count_tensors(census *c, const gir_traced_side *side) {
  for (size_t i = 0; i < side->tensor_count; i++) {
    const gir_traced_tensor *tensor = side->tensors[i].tensor;
    gir_trace_check_memory(
        c->trace, gir_pair_map_at(&c->tensors, tensor->id, 0) &&
                      (!tensor->storage || gir_pair_map_at(&c->storages, tensor->storage, 0)));
  }
}

void gir_execution_link(gir_trace *trace) {
  gir_execution *execution = trace->execution;
  if (execution->nodes.count == 0)
    return;
  qsort(execution->nodes.items, execution->nodes.count, sizeof(gir_node), compare_ids);
  link_nodes(execution);
  census c = {trace};
  for (size_t i = 0; i < execution->nodes.count; i++) {
    const gir_node *node = &execution->nodes.items[i];
    if (node->is_marker)
      continue;
    execution->ops++;
    execution->input_tensors += node->inputs.tensor_count;
    execution->output_tensors += node->outputs.tensor_count;
    count_tensors(&c, &node->inputs);
    count_tensors(&c, &node->outputs);
  }
  execution->tensor_ids = c.tensors.entries.count;
  execution->storage_ids = c.storages.entries.count;
  gir_pair_map_free(&c.tensors);
  gir_pair_map_free(&c.storages);
}
