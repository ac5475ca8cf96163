/* Tied params of an export from the meta device. The program lists each of their names and reads
 * only one, and without elements only shapes and scopes tell the others from unused params. */
#include "formats/pt2/importer.h"

typedef struct reading {
  const char *param, *scope;
  bool is_lookup;
  const struct reading *next; /* Of a param of the same type. */
} reading;

static const char *last_part(const char *name) {
  const char *dot = strrchr(name, '.');
  return dot ? dot + 1 : name;
}

/* Whether the dotted name is the module's, or that of something in it. */
static bool is_within(const char *name, gir_text module) {
  return module.size == 0 || (strncmp(name, module.data, module.size) == 0 &&
                              (name[module.size] == '.' || name[module.size] == '\0'));
}

/* The unread param's module reads another in its place. A table of embeddings also has names in
 * modules that never run, such as T5's `shared`. */
static bool stands_in_for(const reading *read, const char *unread) {
  const char *part = last_part(unread);
  gir_text module = {unread, part == unread ? 0 : (size_t)(part - unread) - 1};
  return read->is_lookup ||
         (is_within(read->scope, module) && (strcmp(last_part(read->param), part) == 0 ||
                                             !is_within(read->param, gir_text_of(read->scope))));
}

const bool *gir_pt2_find_tied(gir_pt2_importer *im) {
  const gir_graph *graph = im->b.graph;
  const reading **by_type = GIR_PT2_NEW(im, const reading *, graph->context->types.entries.count);
  bool *is_tied = GIR_PT2_NEW(im, bool, graph->inputs.count);
  const uint32_t *uses = gir_graph_count_uses(&im->arena, graph);
  if (!gir_builder_check_memory(&im->b, uses) || !uses || !by_type || !is_tied)
    return NULL;
  GIR_FOR_EACH_OP (op, graph)
    for (size_t i = 0; i < op->operand_count; i++) {
      reading *read =
          gir_value_is_param(graph, op->operands[i]) ? GIR_PT2_NEW(im, reading, 1) : NULL;
      if (!read)
        continue;
      const reading **first = &by_type[gir_intern_id(gir_op_operand_type(graph, op, i))];
      *read = (reading){gir_value_name(graph, op->operands[i]), op->tags->scope,
                        gir_op_is(op, &gir_op_gather), *first};
      *first = read;
    }
  for (size_t i = 0; i < graph->inputs.count; i++) {
    const gir_input *input = &graph->inputs.items[i];
    if (input->data || uses[input->value])
      continue;
    const reading *read = by_type[gir_intern_id(gir_value_type(graph, input->value))];
    for (; read && !is_tied[i]; read = read->next)
      is_tied[i] = stands_in_for(read, gir_value_name(graph, input->value));
  }
  return is_tied;
}
