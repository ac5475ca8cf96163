/* Marks an exported causal language model, so that it gets a prefill and a decode step. */
#include "formats/pt2/importer.h"
#include "ops/language_model.h"
#include "support/text.h"

typedef struct language_model {
  const gir_graph *graph;
  gir_dim seq;
} language_model;

/* The length of the first input, if that is a batch of tokens. */
static gir_dim token_count(const gir_graph *graph) {
  const gir_input *first = graph->inputs.count ? graph->inputs.items : NULL;
  const gir_type *type = first ? gir_value_type(graph, first->value) : NULL;
  bool has_tokens =
      type && first->role == GIR_ROLE_INPUT && type->rank == 2 && gir_dtype_is_integer(type->dtype);
  return has_tokens ? type->dims[1] : GIR_DIM_NONE;
}

/* Whether the first output scores each token against a vocabulary that a table embeds. */
static bool predicts_tokens(const language_model *m) {
  const gir_type *logits = gir_value_type(m->graph, m->graph->outputs.items->value);
  if (logits->rank != 3 || logits->dims[1] != m->seq)
    return false;
  GIR_FOR_EACH_OP (op, m->graph)
    if (gir_op_is(op, &gir_op_gather) && gir_value_is_param(m->graph, op->operands[0]) &&
        gir_op_operand_type(m->graph, op, 0)->dims[0] == logits->dims[2] &&
        gir_op_operand_type(m->graph, op, 0)->dims[1] != logits->dims[2])
      return true;
  return false;
}

static bool has_history(const gir_op *op) {
  return gir_op_is(op, &gir_op_attention) && gir_op_attr(op, "history");
}

static bool attends_causally(const gir_graph *graph) {
  bool found = false;
  GIR_FOR_EACH_OP (op, graph) {
    if (gir_op_is(op, &gir_op_attention) && !gir_op_bool(op, "causal") && !has_history(op))
      return false;
    found |= gir_op_is(op, &gir_op_attention);
  }
  return found;
}

/* The module stack of a node begins with the model's own class, as "KEY,PATH,CLASS;". */
static bool has_causal_class(const gir_pt2_importer *im) {
  const gir_json *module = gir_json_member(im->archive->program, "graph_module");
  GIR_FOR_EACH_JSON (node, gir_json_member(gir_json_member(module, "graph"), "nodes")) {
    const char *stack =
        gir_json_text(gir_json_member(gir_json_member(node, "metadata"), "nn_module_stack"));
    gir_text root = {stack, strcspn(stack, ";")};
    if (gir_text_ends_with(root, "ForCausalLM") || gir_text_ends_with(root, "LMHeadModel"))
      return true;
  }
  return false;
}

static gir_dim at_length(const language_model *m, gir_dim dim, int64_t length) {
  return gir_dim_substitute(m->graph->context, dim, &(gir_binding){m->seq, length}, 1);
}

/* Whether the op may carry something from one token to another, which only attention's cache would
 * keep. Such an op runs along the tokens, or its result is not simply so much for each of them. */
static bool may_mix_tokens(const language_model *m, const gir_op *op) {
  const gir_type *type = gir_op_result_type(m->graph, op, 0);
  size_t token_axes = 0;
  for (size_t axis = 0; axis < type->rank; axis++) {
    gir_dim dim = type->dims[axis], one = at_length(m, dim, 1);
    if (one != dim && gir_dim_mul(m->graph->context, one, m->seq) != dim)
      return true;
    token_axes += one != dim;
  }
  return token_axes > 1 || gir_op_is(op, &gir_op_opaque) ||
         (token_axes && GIR_OP_IS_ONE_OF(op, &gir_op_cumsum, &gir_op_conv, &gir_op_pad));
}

/* The one iota that numbers the tokens, if attention is all else that relates them. A decode step
 * makes its own masks, so the ops that only make a prompt's do not count. */
static gir_value find_positions(const language_model *m, bool *is_read) {
  enum { MASK = 3 };
  gir_value positions = GIR_NO_VALUE;
  for (size_t i = 0; i < m->graph->outputs.count; i++)
    is_read[m->graph->outputs.items[i].value] = true;
  for (size_t index = m->graph->ops.count; index-- > 0;) {
    const gir_op *op = &m->graph->ops.items[index];
    if (op->result_count == 1 && !is_read[op->first_result])
      continue;
    for (size_t i = 0; i < op->operand_count; i++)
      is_read[op->operands[i]] |= i != MASK || !has_history(op);
    const gir_type *type = gir_op_result_type(m->graph, op, 0);
    bool numbers_tokens = gir_op_is(op, &gir_op_iota) && type->dims[0] == m->seq;
    if (may_mix_tokens(m, op) ||
        (numbers_tokens && (positions != GIR_NO_VALUE || type->dtype != GIR_I64)))
      return GIR_NO_VALUE;
    positions = numbers_tokens ? op->first_result : positions;
  }
  return positions;
}

void gir_pt2_mark_generation(gir_builder *b, gir_pt2_importer *im) {
  language_model m = {b->graph, token_count(b->graph)};
  if (m.seq == GIR_DIM_NONE || !predicts_tokens(&m) ||
      !(attends_causally(m.graph) || has_causal_class(im)))
    return;
  gir_builder_set_metadata(b, gir_text_of(GIR_META_GENERATES), gir_text_of("true"));
  bool *is_read = GIR_PT2_NEW(im, bool, m.graph->values.count);
  if (!gir_builder_check(b, im->b.status) || gir_dim_is_static(m.seq))
    return;
  gir_value positions = find_positions(&m, is_read);
  const char *name = gir_name(b->context, gir_text_of(GIR_POSITION_IDS));
  if (gir_builder_check_memory(b, name != NULL) && positions != GIR_NO_VALUE)
    gir_builder_set_name(b, positions, name);
}
