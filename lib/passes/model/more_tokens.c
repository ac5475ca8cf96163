/* Multi-token prediction, as Megatron-LM trains it. Each depth joins the last hidden state with a
 * later token's embedding, runs a block like the model's own, and is scored by the model's head.
 * This is for costing alone: the ids and the labels are not shifted. */
#include "ops/emit.h"
#include "ops/language_model.h"
#include "passes/model/model.h"
#include "passes/rewriter.h"
#include "passes/training/training.h"
#include "support/text.h"

/* It has no number, so a pipeline keeps all of it with the head. */
#define SCOPE "mtp"

/* A run of ops by index, which turns one value of the residual stream into the next. */
typedef struct span {
  size_t first, end;
  gir_value input;
} span;

typedef struct predictor {
  gir_rewriter *rw;
  const gir_op *embedding;
  span layers[2], head; /* The second layer may be empty. */
  gir_value *copies;    /* By old value. */
  gir_value states[GIR_MOST_MORE_TOKENS];
  gir_value norms[2], join;
} predictor;

/* The last layer with attention, and the last with experts if that has none. */
static void find_spans(predictor *p) {
  const gir_graph *graph = p->rw->old;
  span layer = {0}, attends = {0}, mixes = {0};
  bool has_attention = false, has_experts = false;
  gir_text scope = {0};
  GIR_FOR_EACH_OP (op, graph) {
    size_t index = gir_op_index(graph, op);
    gir_text own = gir_layer_scope(op->tags->scope);
    if (!p->embedding && gir_op_is(op, &gir_op_gather))
      p->embedding = op;
    if (own.size == 0)
      continue;
    if (!gir_text_equal(own, scope)) {
      layer = (span){index, .input = layer.end ? op[-1].first_result : GIR_NO_VALUE};
      has_attention = has_experts = false;
    }
    scope = own;
    layer.end = index + 1;
    has_attention |= GIR_OP_IS_ONE_OF(op, &gir_op_attention, &gir_op_sparse_attention);
    has_experts |= gir_op_is(op, &gir_op_grouped_matmul);
    attends = has_attention ? layer : attends;
    mixes = has_experts ? layer : mixes;
    p->head = (span){index + 1, graph->ops.count, op->first_result};
  }
  p->layers[0] = attends;
  p->layers[1] = mixes.first == attends.first ? (span){0} : mixes;
}

/* The first layer reads what the embedding has become, which is the first such value that it reads.
 */
static void find_input(span *layer, const gir_graph *graph, const gir_type *stream) {
  for (size_t i = layer->first; layer->input == GIR_NO_VALUE && i < layer->end; i++)
    if (graph->ops.items[i].operand_count > 0 &&
        gir_op_operand_type(graph, &graph->ops.items[i], 0) == stream)
      layer->input = graph->ops.items[i].operands[0];
}

static gir_status prepare(gir_rewriter *rw) {
  predictor *p = rw->state;
  *p = (predictor){rw, .copies = GIR_ARENA_NEW(&rw->scratch, gir_value, rw->old->values.count)};
  if (!p->copies)
    return gir_out_of_memory(rw->diags);
  find_spans(p);
  const gir_type *stream = p->embedding ? gir_op_result_type(rw->old, p->embedding, 0) : NULL;
  if (p->layers[0].end == 0 || p->head.first == p->head.end ||
      gir_value_type(rw->old, p->head.input) != stream)
    return gir_usage_error(rw->diags, "--mtp needs numbered layers with attention, on one residual "
                                      "stream between an embedding and a head");
  for (size_t i = 0; i < GIR_COUNT_OF(p->layers); i++)
    find_input(&p->layers[i], rw->old, stream);
  return GIR_OK;
}

/* Gives the last op's result. A layer gets weights of its own, unless an earlier depth's serve. */
static gir_value copy_span(predictor *p, span from, gir_value x, size_t block, bool adds_weights) {
  gir_rewriter *rw = p->rw;
  const gir_graph *old = rw->old;
  gir_builder *b = rw->builder;
  for (const gir_op *op = old->ops.items + from.first; op < old->ops.items + from.end; op++) {
    size_t prefix = gir_layer_scope(op->tags->scope).size;
    gir_value *operands = gir_rewriter_operands(rw, op);
    for (size_t i = 0; operands && i < op->operand_count; i++) {
      gir_value read = op->operands[i];
      const gir_op *maker = gir_value_producer(old, read);
      const char *name = gir_value_name(old, read);
      bool is_own = maker ? gir_op_index(old, maker) >= from.first
                          : prefix > 0 && strncmp(name, op->tags->scope, prefix) == 0;
      if (is_own && !maker && adds_weights && p->copies[read] == GIR_NO_VALUE)
        p->copies[read] =
            gir_build_input(b, gir_name_format(rw->context, SCOPE ".%zu%s", block, name + prefix),
                            gir_value_type(old, read), gir_value_input(old, read)->role, NULL);
      operands[i] = read == from.input ? x : is_own ? p->copies[read] : operands[i];
    }
    const char *scope = prefix ? gir_name_format(rw->context, SCOPE "%s", op->tags->scope + prefix)
                               : op->tags->scope;
    if (!gir_builder_check_memory(b, operands && scope))
      return GIR_NO_VALUE;
    gir_builder_set_tags(b, scope, GIR_PHASE_FORWARD, NULL);
    gir_value first = gir_build_copy(b, old, op, operands);
    for (uint32_t i = 0; i < op->result_count; i++)
      p->copies[op->first_result + i] = gir_later_result(first, i);
  }
  return from.end ? p->copies[old->ops.items[from.end - 1].first_result] : x;
}

static gir_value add_weight(predictor *p, size_t depth, const char *name, gir_dims dims) {
  gir_builder *b = p->rw->builder;
  gir_dtype dtype = gir_value_type(p->rw->old, p->head.input)->dtype;
  return gir_build_input(b, gir_name_format(b->context, SCOPE ".%zu.%s.weight", 2 * depth, name),
                         gir_build_type(b, dtype, dims), GIR_ROLE_PARAM, NULL);
}

static gir_value add_depth(predictor *p, size_t depth, gir_value hidden) {
  gir_rewriter *rw = p->rw;
  gir_builder *b = rw->builder;
  const gir_type *stream = gir_value_type(rw->old, p->head.input);
  gir_dim width = stream->dims[stream->rank - 1];
  bool adds_weights = depth == 0 || !gir_graph_metadata(rw->old, GIR_META_MORE_TOKENS_SHARE);
  if (adds_weights) {
    for (size_t i = 0; i < rw->old->values.count; i++)
      p->copies[i] = GIR_NO_VALUE;
    p->norms[0] = add_weight(p, depth, "enorm", GIR_DIMS(width));
    p->norms[1] = add_weight(p, depth, "hnorm", GIR_DIMS(width));
    p->join = add_weight(p, depth, "eh_proj", GIR_DIMS(gir_dim_mul(b->context, 2, width), width));
  }
  gir_builder_set_tags(b, SCOPE ".eh_proj", GIR_PHASE_FORWARD, NULL);
  const gir_value *lookup = gir_rewriter_operands(rw, p->embedding);
  if (!lookup)
    return GIR_NO_VALUE;
  gir_value token = gir_build_copy(b, rw->old, p->embedding, lookup);
  token = gir_binary(b, &gir_op_rms_norm, token, p->norms[0]);
  hidden = gir_binary(b, &gir_op_rms_norm, hidden, p->norms[1]);
  gir_value x =
      gir_emit(b, &gir_op_concat, GIR_VALUES(token, hidden), GIR_ATTRS(gir_attr_dim("dim", -1)));
  x = gir_binary(b, &gir_op_matmul, x, p->join);
  for (size_t i = 0; i < GIR_COUNT_OF(p->layers); i++)
    x = copy_span(p, p->layers[i], x, 2 * depth + i, adds_weights);
  return x;
}

static gir_status rewrite(gir_rewriter *rw, const gir_op *op) {
  predictor *p = rw->state;
  GIR_TRY(gir_rewriter_keep(rw, op));
  for (size_t i = 0; op->first_result == p->head.input && i < rw->options->training.more_tokens;
       i++)
    p->states[i] = add_depth(p, i, i ? p->states[i - 1] : gir_rewriter_value(rw, p->head.input));
  return rw->builder->status;
}

static gir_status finish(gir_rewriter *rw) {
  predictor *p = rw->state;
  for (size_t i = 0; i < rw->options->training.more_tokens; i++)
    gir_build_output(rw->builder, gir_name_format(rw->context, GIR_LOGITS ".%zu", i + 1),
                     copy_span(p, p->head, p->states[i], 0, false), GIR_NO_VALUE);
  return rw->builder->status;
}

const gir_pass_def gir_pass_more_tokens = {
    .name = "more-tokens",
    .state_size = sizeof(predictor),
    .prepare = prepare,
    .rewrite = rewrite,
    .finish = finish,
};
