#include "ops/linear.h"

#include "ir/dotted_names.h"
#include "ir/naming.h"
#include "ops/ops.h"

static const char heads[] = "lm_head,embed_out,score,classifier,qa_outputs,predictions.decoder";
/* Without experts, a layer called "gate" is more likely a part of an MLP. */
static const char routers[] = "gate,router,shared_expert_gate";
static const char known_routers[] = "mlp.gate,block_sparse_moe.gate,shared_expert_gate";

/* Looks through a transpose, which may swap the last two axes. */
static bool find_weight(gir_linear_layer *out, const gir_graph *graph) {
  const gir_op *view = gir_value_producer(graph, out->weight);
  if (gir_op_is(view, &gir_op_transpose)) {
    gir_dims perm = gir_op_dims(view, "perm");
    if (perm.count > 2 && gir_axis(perm.items[0], perm.count) != 0)
      return false;
    out->weight = view->operands[0];
    out->stores_outputs_first ^= gir_axis(perm.items[perm.count - 1], perm.count) + 2 == perm.count;
  }
  return gir_value_is_param(graph, out->weight);
}

bool gir_find_linear_layer(gir_linear_layer *out, const gir_graph *graph, const gir_op *op) {
  if (!gir_op_is(op, &gir_op_matmul))
    return false;
  const gir_type *matrix = gir_op_operand_type(graph, op, 1);
  if (matrix->rank != 2 || !gir_dtype_is_float(matrix->dtype))
    return false;
  *out = (gir_linear_layer){op->operands[1], false, matrix->dims[0], matrix->dims[1]};
  const gir_type *bias = op->operand_count > 2 ? gir_op_operand_type(graph, op, 2) : NULL;
  return find_weight(out, graph) && (!bias || (bias->rank == 1 && bias->dims[0] == out->outputs));
}

bool gir_find_experts(gir_linear_layer *out, const gir_graph *graph, const gir_op *op) {
  if (!gir_op_is(op, &gir_op_grouped_matmul) || op->operand_count != 3)
    return false;
  const gir_type *matrices = gir_op_operand_type(graph, op, 1);
  *out = (gir_linear_layer){op->operands[1], true, matrices->dims[2], matrices->dims[1]};
  return find_weight(out, graph);
}

bool gir_has_experts(const gir_graph *graph) {
  GIR_FOR_EACH_OP (op, graph)
    if (gir_op_is(op, &gir_op_grouped_matmul))
      return true;
  return false;
}

bool gir_linear_layer_is_named(const gir_graph *graph, const gir_op *op, gir_linear_layer layer,
                               const char *patterns) {
  for (size_t length; *patterns; patterns += length + (patterns[length] == ',')) {
    length = strcspn(patterns, ",");
    gir_text pattern = {patterns, length};
    if (gir_name_has_parts(gir_value_name(graph, layer.weight), pattern) ||
        gir_name_has_parts(op->tags->scope, pattern))
      return true;
  }
  return false;
}

static gir_layer_kind find_layer(gir_linear_layer *out, const gir_graph *graph, const gir_op *op,
                                 bool has_experts) {
  if (gir_find_experts(out, graph, op))
    return GIR_EXPERTS_LAYER;
  if (!gir_find_linear_layer(out, graph, op))
    return GIR_NO_LAYER;
  if (gir_linear_layer_is_named(graph, op, *out, heads))
    return GIR_HEAD_LAYER;
  return gir_linear_layer_is_named(graph, op, *out, has_experts ? routers : known_routers)
             ? GIR_ROUTER_LAYER
             : GIR_PLAIN_LAYER;
}

static void note_embedding(gir_layer_weight *weight, const gir_graph *graph, gir_value table) {
  const gir_type *type = gir_value_type(graph, table);
  if (weight->kind != GIR_NO_LAYER || type->rank != 2 || !gir_value_is_param(graph, table))
    return;
  weight->layer = (gir_linear_layer){table, true, type->dims[1], type->dims[0]};
  weight->kind = GIR_EMBEDDING_LAYER;
}

static bool find_idle_layers(gir_layer_weight *weights, const gir_graph *graph) {
  const char *list = gir_graph_metadata(graph, GIR_META_IDLE_LAYERS);
  if (!list)
    return true;
  gir_name_set listed = gir_name_set_of_lines(graph->context, list);
  for (size_t i = 0; i < graph->inputs.count; i++) {
    gir_value value = graph->inputs.items[i].value;
    const gir_type *type = gir_value_type(graph, value);
    if (gir_value_is_param(graph, value) && weights[value].other_uses == 0 && type->rank == 2 &&
        gir_dtype_is_float(type->dtype) && !gir_name_set_add(&listed, gir_value_name(graph, value)))
      weights[value] = (gir_layer_weight){
          {value, true, type->dims[1], type->dims[0]}, GIR_PLAIN_LAYER, .is_idle = true};
  }
  return !listed.failed;
}

gir_layer_weight *gir_find_layer_weights(gir_arena *arena, const gir_graph *graph) {
  gir_layer_weight *weights = GIR_ARENA_NEW(arena, gir_layer_weight, graph->values.count);
  uint32_t *uses = gir_graph_count_uses(arena, graph);
  if (!weights || !uses)
    return NULL;
  for (gir_value value = 0; value < graph->values.count; value++)
    weights[value].other_uses = uses[value];
  if (!find_idle_layers(weights, graph))
    return NULL;
  bool has_experts = gir_has_experts(graph);
  GIR_FOR_EACH_OP (op, graph) {
    gir_linear_layer layer;
    gir_layer_kind kind = find_layer(&layer, graph, op, has_experts);
    if (gir_op_is(op, &gir_op_gather))
      note_embedding(&weights[op->operands[0]], graph, op->operands[0]);
    if (kind == GIR_NO_LAYER)
      continue;
    gir_layer_weight *weight = &weights[layer.weight];
    /* A layer that shares a table of embeddings is a head, whatever its name. */
    bool is_tied = weight->kind == GIR_EMBEDDING_LAYER || weight->kind == GIR_HEAD_LAYER;
    weight->layer = layer;
    weight->kind = is_tied ? GIR_HEAD_LAYER : kind;
    /* A transpose stops counting once all of its own uses have. */
    if (op->operands[1] == layer.weight || --uses[op->operands[1]] == 0)
      weight->other_uses--;
  }
  return weights;
}

void gir_note_idle_layers(gir_builder *b, const gir_graph *full, const bool *is_read) {
  gir_arena arena = {0};
  gir_buffer names = {0};
  const gir_layer_weight *weights = gir_find_layer_weights(&arena, full);
  const char *known = gir_graph_metadata(b->graph, GIR_META_IDLE_LAYERS);
  gir_buffer_string(&names, known ? known : "");
  for (size_t i = 0; weights && i < full->inputs.count; i++) {
    gir_value value = full->inputs.items[i].value;
    const gir_layer_weight *weight = &weights[value];
    if (weight->kind == GIR_PLAIN_LAYER && weight->layer.stores_outputs_first && !weight->is_idle &&
        weight->other_uses == 0 && !(is_read && is_read[value]))
      gir_buffer_format(&names, "%s%s", names.size ? "\n" : "", gir_value_name(full, value));
  }
  if (gir_builder_check_memory(b, weights && !names.failed) && names.size > 0)
    gir_builder_set_metadata(b, gir_text_of(GIR_META_IDLE_LAYERS),
                             (gir_text){names.data, names.size});
  gir_buffer_free(&names);
  gir_arena_free(&arena);
}
