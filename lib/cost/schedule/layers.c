#include "cost/schedule/layers.h"

#include "ir/op_def.h"
#include "passes/training/training.h"

gir_int128 gir_op_matmul_flops(const gir_graph *graph, const gir_op *op) {
  bool may_multiply = op->def->count && !gir_op_has_trait(op, GIR_ELEMENTWISE);
  return may_multiply ? op->def->count(graph, op).matmul_flops : 0;
}

static bool reads_weight(const gir_layout *layout, const gir_op *op) {
  for (size_t i = 0; i < op->operand_count; i++) {
    const gir_storage *storage = &layout->storages[layout->values[op->operands[i]].storage];
    if (gir_value_is_weight(layout->graph, storage->owner))
      return true;
  }
  return false;
}

/* Exporters move a few of a layer's ops away from the rest, so a run of ops counts as a layer only
 * once it has read a weight. */
static size_t number_layers(uint32_t *of_op, const gir_layout *layout) {
  const gir_graph *graph = layout->graph;
  gir_text current = {0};
  bool has_weight = false;
  uint32_t index = 0;
  for (const gir_op *op = gir_graph_first_op(graph); gir_op_is_forward(op);
       op = gir_graph_next_op(graph, op)) {
    gir_text layer = gir_layer_scope(op->tags->scope);
    if (layer.size && !gir_text_equal(layer, current)) {
      index += has_weight;
      current = layer;
      has_weight = false;
    }
    has_weight = has_weight || (layer.size && reads_weight(layout, op));
    of_op[gir_op_index(graph, op)] = index;
  }
  return index + 1;
}

/* Does nothing unless that gives as many layers as are wanted. */
static void set_ends_apart(gir_layering *layers, const gir_graph *graph, size_t wanted) {
  size_t first = SIZE_MAX, last = 0, count = 0;
  for (; count < graph->ops.count && gir_op_is_forward(&graph->ops.items[count]); count++) {
    if (gir_layer_scope(graph->ops.items[count].tags->scope).size == 0)
      continue;
    first = first < count ? first : count;
    last = count;
  }
  bool has_start = first > 0, has_end = last + 1 < count;
  size_t all = layers->count + has_start + has_end;
  if (all < wanted)
    return;
  for (size_t i = first; i < count; i++)
    layers->of_op[i] += (uint32_t)has_start + (i > last);
  *layers = (gir_layering){layers->of_op, all, true, has_start, has_end};
}

static size_t number_products(uint32_t *of_op, const gir_layout *layout) {
  const gir_graph *graph = layout->graph;
  uint32_t products = 0;
  for (const gir_op *op = gir_graph_first_op(graph); gir_op_is_forward(op);
       op = gir_graph_next_op(graph, op)) {
    products += reads_weight(layout, op) && gir_op_matmul_flops(graph, op) > 0;
    of_op[gir_op_index(graph, op)] = products > 0 ? products - 1 : 0;
  }
  return products > 0 ? products : 1;
}

/* `by_name` has one more than the layer of each forward op. An op that serves none, such as the
 * copy of a finished gradient, stays with its operand, or else with the op before it. */
static uint32_t served_layer(const uint32_t *of_op, const uint32_t *by_name, const gir_graph *graph,
                             const gir_op *op) {
  uint32_t served = by_name[gir_intern_id(op->tags->origin)];
  if (served > 0)
    return served - 1;
  const gir_op *producer = op->operand_count ? gir_value_producer(graph, op->operands[0]) : NULL;
  size_t index = gir_op_index(graph, op);
  return producer ? of_op[gir_op_index(graph, producer)] : of_op[index - (index > 0)];
}

bool gir_find_layers(gir_layering *out, gir_arena *scratch, const gir_layout *layout,
                     size_t wanted) {
  const gir_graph *graph = layout->graph;
  uint32_t *of_op = out->of_op;
  uint32_t *by_name = GIR_ARENA_NEW(scratch, uint32_t, graph->context->names.entries.count);
  if (!by_name)
    return false;
  size_t layers = number_layers(of_op, layout);
  *out = (gir_layering){of_op, layers > 1 ? layers : number_products(of_op, layout), layers > 1};
  if (layers > 1 && layers < wanted)
    set_ends_apart(out, graph, wanted);
  GIR_FOR_EACH_OP (op, graph) {
    size_t index = gir_op_index(graph, op);
    if (gir_op_is_forward(op))
      by_name[gir_intern_id(gir_value_name(graph, op->first_result))] = of_op[index] + 1;
    else
      of_op[index] = served_layer(of_op, by_name, graph, op);
  }
  return true;
}

enum { FROM_PARAM = 1, FROM_INPUT = 2 };

typedef struct traffic {
  uint32_t sent_until; /* The layer up to which it has been counted. */
  uint8_t sources;
} traffic;

/* Only what comes of both params and inputs is sent. Each stage can make the rest, such as a mask
 * or a weight in another type. */
bool gir_count_sent_bytes(double *out, gir_arena *scratch, const gir_layering *layers,
                          const gir_layout *layout) {
  const gir_graph *graph = layout->graph;
  traffic *storages = GIR_ARENA_NEW(scratch, traffic, layout->storage_count);
  if (!storages)
    return false;
  for (size_t i = 0; i < graph->inputs.count; i++) {
    gir_role role = graph->inputs.items[i].role;
    storages[i].sources = role == GIR_ROLE_PARAM   ? FROM_PARAM
                          : role == GIR_ROLE_INPUT ? FROM_INPUT
                                                   : 0;
  }
  GIR_FOR_EACH_OP (op, graph) {
    if (op->tags->phase != GIR_PHASE_FORWARD || *op->tags->origin)
      break;
    if (layout->values[op->first_result].is_alias)
      continue;
    traffic made = {layers->of_op[gir_op_index(graph, op)]};
    for (size_t i = 0; i < op->operand_count; i++) {
      uint32_t storage = layout->values[op->operands[i]].storage;
      traffic *read = &storages[storage];
      made.sources |= read->sources;
      while (read->sources == (FROM_PARAM | FROM_INPUT) && read->sent_until < made.sent_until)
        out[read->sent_until++] += (double)layout->storages[storage].bytes;
    }
    for (uint32_t i = 0; i < op->result_count; i++)
      storages[layout->values[op->first_result + i].storage] = made;
  }
  return true;
}
