#include "ir/op_def.h"
#include "ir/sharding.h"

const char *gir_phase_name(gir_phase phase) {
  static const char *const names[GIR_PHASE_COUNT] = {"forward", "recompute", "backward", "update"};
  return names[phase];
}

const char *gir_role_name(gir_role role) {
  static const char *const names[GIR_ROLE_COUNT] = {"", "param", "buffer", "state"};
  return names[role];
}

void gir_graph_free_body(gir_graph *body) {
  gir_arena_free(&body->arena);
  GIR_VEC_FREE(&body->inputs);
  GIR_VEC_FREE(&body->ops);
  GIR_VEC_FREE(&body->outputs);
  GIR_VEC_FREE(&body->values);
  GIR_VEC_FREE(&body->assumptions);
  GIR_VEC_FREE(&body->metadata);
  gir_annotations_free(body->annotations);
  free(body);
}

void gir_graph_free(gir_graph *graph) {
  if (!graph)
    return;
  gir_context *context = graph->context;
  gir_graph_free_body(graph);
  gir_context_release(context);
}

size_t gir_graph_input_count(const gir_graph *graph) { return graph->inputs.count; }
size_t gir_graph_output_count(const gir_graph *graph) { return graph->outputs.count; }
size_t gir_graph_op_count(const gir_graph *graph) { return graph->ops.count; }

gir_value gir_graph_input(const gir_graph *graph, size_t index) {
  return graph->inputs.items[index].value;
}

gir_value gir_graph_output(const gir_graph *graph, size_t index) {
  return graph->outputs.items[index].value;
}

const char *gir_graph_output_name(const gir_graph *graph, size_t index) {
  return graph->outputs.items[index].name;
}

const gir_op *gir_graph_op(const gir_graph *graph, size_t index) {
  return &graph->ops.items[index];
}

const char *gir_graph_metadata(const gir_graph *graph, const char *key) {
  for (size_t i = 0; i < graph->metadata.count; i++)
    if (strcmp(graph->metadata.items[i].key, key) == 0)
      return graph->metadata.items[i].value;
  return NULL;
}

uint32_t *gir_graph_count_uses(gir_arena *arena, const gir_graph *graph) {
  uint32_t *uses = GIR_ARENA_NEW(arena, uint32_t, graph->values.count);
  if (!uses)
    return NULL;
  GIR_FOR_EACH_OP (op, graph)
    for (size_t i = 0; i < op->operand_count; i++)
      uses[op->operands[i]]++;
  for (size_t i = 0; i < graph->outputs.count; i++)
    uses[graph->outputs.items[i].value]++;
  return uses;
}

const char *gir_op_name(const gir_op *op) {
  return op->details->opaque_name ? op->details->opaque_name : op->def->name;
}

const char *gir_op_scope(const gir_op *op) { return op->tags->scope; }
size_t gir_op_operand_count(const gir_op *op) { return op->operand_count; }
size_t gir_op_result_count(const gir_op *op) { return op->result_count; }
gir_value gir_op_operand(const gir_op *op, size_t index) { return op->operands[index]; }

gir_value gir_op_result(const gir_op *op, size_t index) {
  return op->first_result + (gir_value)index;
}

const gir_attr *gir_op_attr(const gir_op *op, const char *name) {
  return gir_attrs_find(op->details->attrs, name);
}

static const gir_attr *present_attr(const gir_op *op, const char *name) {
  const gir_attr *attr = gir_op_attr(op, name);
  assert(attr && "the descriptor does not declare this attribute, or it is optional");
  return attr;
}

bool gir_op_bool(const gir_op *op, const char *name) { return present_attr(op, name)->dim != 0; }
gir_dim gir_op_dim(const gir_op *op, const char *name) { return present_attr(op, name)->dim; }
double gir_op_float(const gir_op *op, const char *name) { return present_attr(op, name)->real; }

const char *gir_op_word(const gir_op *op, const char *name) {
  return present_attr(op, name)->string;
}

bool gir_op_word_is(const gir_op *op, const char *name, const char *word) {
  return strcmp(gir_op_word(op, name), word) == 0;
}

gir_dims gir_op_dims(const gir_op *op, const char *name) {
  const gir_attr *attr = present_attr(op, name);
  return (gir_dims){attr->dims, attr->count};
}

const char *gir_value_name(const gir_graph *graph, gir_value value) {
  return graph->values.items[value].name;
}

const gir_op *gir_value_producer(const gir_graph *graph, gir_value value) {
  const gir_value_info *info = &graph->values.items[value];
  return info->is_input ? NULL : &graph->ops.items[info->definition];
}

const gir_input *gir_value_input(const gir_graph *graph, gir_value value) {
  const gir_value_info *info = &graph->values.items[value];
  return info->is_input ? &graph->inputs.items[info->definition] : NULL;
}

static bool has_role(const gir_graph *graph, gir_value value, gir_role role) {
  const gir_input *input = gir_value_input(graph, value);
  return input && input->role == role;
}

bool gir_value_is_param(const gir_graph *graph, gir_value value) {
  return has_role(graph, value, GIR_ROLE_PARAM);
}

bool gir_value_is_weight(const gir_graph *graph, gir_value value) {
  return has_role(graph, value, GIR_ROLE_PARAM) || has_role(graph, value, GIR_ROLE_BUFFER);
}

const char *gir_value_dtype_name(const gir_graph *graph, gir_value value) {
  return gir_dtype_name(gir_value_type(graph, value)->dtype);
}

size_t gir_value_rank(const gir_graph *graph, gir_value value) {
  return gir_value_type(graph, value)->rank;
}

int64_t gir_value_extent(const gir_graph *graph, gir_value value, size_t axis) {
  gir_dim dim = gir_value_type(graph, value)->dims[axis];
  return gir_dim_is_static(dim) ? dim : -1;
}

bool gir_graph_add_metadata(gir_graph *graph, const char *key, const char *value) {
  gir_metadata entry = {gir_name(graph->context, gir_text_of(key)),
                        gir_name(graph->context, gir_text_of(value))};
  return entry.key && entry.value && GIR_VEC_PUSH(&graph->metadata, entry);
}
