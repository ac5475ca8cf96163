/* -checkpoint: the backward ops of a layer read a second run of it, so that only what goes into the
 * layer stays alive in between. Only the ops that they need run again. */
#include "ops/ops.h"
#include "passes/rewriter.h"
#include "passes/training/training.h"
#include "support/text.h"

/* A run of forward ops, by index. */
typedef struct layer {
  gir_text scope;
  size_t first, end;
  bool recomputed;
} layer;

typedef struct checkpoint_state {
  GIR_VEC(layer) layers;
  /* One more than an index into the layers, or 0. By op, and by the name id of a forward op. */
  uint32_t *layer_of_op, *layer_of_name;
  bool *runs_again;    /* By op. */
  gir_value *copies;   /* By old value. */
  bool keeps_products; /* And scans: only what is cheap runs again. */
  bool *is_cheap;      /* By op. NULL, or no others run again. */
} checkpoint_state;

gir_text gir_layer_scope(const char *scope) {
  for (const char *rest = scope; *rest;) {
    gir_text part = gir_take_dotted_part(&rest);
    if (gir_text_is_digits(part))
      return (gir_text){scope, (size_t)(part.data - scope) + part.size};
  }
  return (gir_text){0};
}

/* The whole scope if it is that of spelled-out attention; else empty. */
static gir_text attention_scope(const char *scope) {
  const char *dot = strrchr(scope, '.');
  return strcmp(dot ? dot + 1 : scope, GIR_ATTENTION_SCOPE) == 0 ? gir_text_of(scope)
                                                                 : (gir_text){0};
}

/* A layer takes in whatever lies between its ops, and the ops with no scope that follow them.
 * Attention takes in nothing. */
static bool find_layers(checkpoint_state *state, const gir_graph *graph, bool attention_only) {
  layer *last = NULL;
  GIR_FOR_EACH_OP (op, graph) {
    if (op->tags->phase != GIR_PHASE_FORWARD)
      break;
    size_t index = gir_op_index(graph, op);
    gir_text scope = (attention_only ? attention_scope : gir_layer_scope)(op->tags->scope);
    bool is_next = last && last->end == index, is_same = last && gir_text_equal(scope, last->scope);
    if (attention_only ? is_same && is_next : is_same || (!*op->tags->scope && is_next)) {
      last->end = index + 1;
    } else if (scope.size) {
      if (!GIR_VEC_PUSH(&state->layers, (layer){scope, index, index + 1}))
        return false;
      last = &state->layers.items[state->layers.count - 1];
    }
  }
  return true;
}

/* Each Mamba mixer, from its convolution to the end of its module. Jamba's has norms before its
 * scan, for which the fused function has no place. */
static bool find_mamba_mixers(checkpoint_state *state, const gir_graph *graph) {
  const gir_op *conv = NULL, *end = graph->ops.items + graph->ops.count;
  GIR_FOR_EACH_OP (op, graph) {
    if (GIR_OP_IS_ONE_OF(op, &gir_op_causal_conv, &gir_op_rsqrt, &gir_op_rms_norm))
      conv = gir_op_is(op, &gir_op_causal_conv) ? op : NULL;
    if (!conv || !gir_op_is(op, &gir_op_selective_scan) || !*op->tags->scope)
      continue;
    const gir_op *next = op;
    while (next < end && next->tags->phase == GIR_PHASE_FORWARD &&
           gir_after_prefix(next->tags->scope, op->tags->scope))
      next++;
    if (!GIR_VEC_PUSH(&state->layers, (layer){.first = gir_op_index(graph, conv),
                                              .end = (size_t)(next - graph->ops.items)}))
      return false;
  }
  return true;
}

/* What reads a value, through views and the like. */
enum { FEEDS_LINEAR = 1, FEEDS_EXPERTS = 2, FEEDS_LATENT_ATTENTION = 4 };

static bool widens(const gir_graph *graph, const gir_op *op) {
  const gir_type *weight = gir_op_operand_type(graph, op, 1);
  return weight->rank == 2 && weight->dims[1] > weight->dims[0];
}

/* Whether the op is cheap, given what its result feeds. It passes that on to its operands. */
static bool trace_feeds(uint8_t *feeds, const gir_graph *graph, const gir_op *op) {
  uint8_t own = feeds[op->first_result];
  if (GIR_OP_IS_ONE_OF(op, &gir_op_rms_norm, &gir_op_layer_norm))
    return own & FEEDS_LINEAR;
  if (gir_op_is(op, &gir_op_matmul)) {
    feeds[op->operands[0]] |= FEEDS_LINEAR;
    return own & FEEDS_LATENT_ATTENTION && widens(graph, op);
  }
  bool maps = gir_op_is(op, &gir_op_fused_elementwise) || gir_op_has_trait(op, GIR_ELEMENTWISE);
  uint8_t passed = 0;
  if (gir_op_is(op, &gir_op_grouped_matmul))
    passed = FEEDS_EXPERTS;
  else if (gir_op_is(op, &gir_op_attention) && gir_op_word_is(op, "cache", "latent"))
    passed = FEEDS_LATENT_ATTENTION;
  else if (op->def->alias)
    passed = own;
  else if (maps || gir_op_is(op, &gir_op_concat))
    passed = own & FEEDS_LATENT_ATTENTION;
  for (size_t i = 0; i < op->operand_count; i++)
    feeds[op->operands[i]] |= passed;
  return maps ? own & (FEEDS_EXPERTS | FEEDS_LATENT_ATTENTION)
              : gir_op_is(op, &gir_op_concat) && passed;
}

/* Megatron-LM's modules layernorm, moe_act and mla_up_proj: a norm before a linear layer, the
 * experts' activation, and all between latent attention's latents and its heads. So are the views
 * and casts of those. False if memory is short. */
static bool find_cheap_ops(gir_rewriter *rw) {
  const gir_graph *graph = rw->old;
  bool *is_cheap = GIR_ARENA_NEW(&rw->scratch, bool, graph->ops.count);
  uint8_t *feeds = GIR_ARENA_NEW(&rw->scratch, uint8_t, graph->values.count);
  if (!is_cheap || !feeds)
    return false;
  for (size_t i = graph->ops.count; i-- > 0;)
    is_cheap[i] = graph->ops.items[i].tags->phase == GIR_PHASE_FORWARD &&
                  trace_feeds(feeds, graph, &graph->ops.items[i]);
  GIR_FOR_EACH_OP (op, graph) {
    bool follows =
        op->def->alias || (op->operand_count == 1 && feeds[op->first_result] &&
                           GIR_OP_IS_ONE_OF(op, &gir_op_cast, &gir_op_fused_elementwise));
    const gir_op *source = follows ? gir_value_producer(graph, op->operands[0]) : NULL;
    is_cheap[gir_op_index(graph, op)] |= source && is_cheap[gir_op_index(graph, source)];
  }
  ((checkpoint_state *)rw->state)->is_cheap = is_cheap;
  return true;
}

static void assign_layers(checkpoint_state *state, const gir_graph *graph) {
  for (uint32_t i = 0; i < state->layers.count; i++) {
    for (size_t op = state->layers.items[i].first; op < state->layers.items[i].end; op++) {
      const char *name = gir_value_name(graph, graph->ops.items[op].first_result);
      state->layer_of_op[op] = state->layer_of_name[gir_intern_id(name)] = i + 1;
    }
  }
  GIR_FOR_EACH_OP (op, graph) {
    if (op->tags->phase == GIR_PHASE_BACKWARD)
      state->layer_of_op[gir_op_index(graph, op)] =
          state->layer_of_name[gir_intern_id(op->tags->origin)];
  }
}

/* The forward op of the reader's own layer that makes this operand, or NULL. */
static const gir_op *producer_in_layer(const gir_rewriter *rw, const gir_op *reader,
                                       size_t operand) {
  const checkpoint_state *state = rw->state;
  const gir_op *producer = gir_value_producer(rw->old, reader->operands[operand]);
  uint32_t own = state->layer_of_op[gir_op_index(rw->old, reader)];
  bool same = own && producer && state->layer_of_op[gir_op_index(rw->old, producer)] == own;
  if (same && state->is_cheap && !state->is_cheap[gir_op_index(rw->old, producer)])
    return NULL;
  if (same && state->keeps_products &&
      GIR_OP_IS_ONE_OF(producer, &gir_op_matmul, &gir_op_quantized_matmul, &gir_op_selective_scan))
    return NULL;
  return same && producer->tags->phase == GIR_PHASE_FORWARD ? producer : NULL;
}

static void mark_reruns(gir_rewriter *rw) {
  checkpoint_state *state = rw->state;
  const gir_training_options *options = &rw->options->training;
  for (size_t index = rw->old->ops.count; index-- > 0;) {
    const gir_op *op = &rw->old->ops.items[index];
    uint32_t own = state->layer_of_op[index];
    bool precedes_rerun = index + 1 < rw->old->ops.count && state->runs_again[index + 1] &&
                          state->layer_of_op[index + 1] == own;
    if (op->tags->phase == GIR_PHASE_FORWARD && own && !options->checkpoint_attention &&
        !state->keeps_products && !state->is_cheap)
      state->runs_again[index] |= options->rerun == GIR_RERUN_WHOLE_LAYER ||
                                  (options->rerun == GIR_RERUN_TO_LAST_SAVED && precedes_rerun);
    if (op->tags->phase != GIR_PHASE_BACKWARD && !state->runs_again[index])
      continue;
    for (size_t i = 0; i < op->operand_count; i++) {
      const gir_op *producer = producer_in_layer(rw, op, i);
      if (producer)
        state->runs_again[gir_op_index(rw->old, producer)] = true;
    }
  }
}

static gir_status prepare(gir_rewriter *rw) {
  checkpoint_state *state = rw->state;
  const gir_graph *old = rw->old;
  bool attention_only = rw->options->training.checkpoint_attention;
  state->layer_of_op = GIR_ARENA_NEW(&rw->scratch, uint32_t, old->ops.count);
  state->layer_of_name = GIR_ARENA_NEW(&rw->scratch, uint32_t, rw->context->names.entries.count);
  state->runs_again = GIR_ARENA_NEW(&rw->scratch, bool, old->ops.count);
  state->copies = GIR_ARENA_NEW(&rw->scratch, gir_value, old->values.count);
  if (!state->layer_of_op || !state->layer_of_name || !state->runs_again || !state->copies ||
      !(state->keeps_products ? find_mamba_mixers(state, old)
                              : find_layers(state, old, attention_only)))
    return gir_out_of_memory(rw->diags);
  if (rw->options->training.checkpoint_cheap && !state->keeps_products && !find_cheap_ops(rw))
    return gir_out_of_memory(rw->diags);
  if (state->layers.count == 0 && !attention_only && !state->keeps_products)
    gir_warning(
        rw->diags, gir_context_location(rw->context, 0),
        "nothing is checkpointed: no op has a scope with a layer's number, such as \"layers.3\"");
  assign_layers(state, old);
  mark_reruns(rw);
  return GIR_OK;
}

static const gir_value *recomputed_operands(gir_rewriter *rw, const gir_op *op) {
  const checkpoint_state *state = rw->state;
  gir_value *operands = gir_rewriter_operands(rw, op);
  for (size_t i = 0; operands && i < op->operand_count; i++)
    if (producer_in_layer(rw, op, i))
      operands[i] = state->copies[op->operands[i]];
  return operands;
}

static gir_status run_again(gir_rewriter *rw, const gir_op *op) {
  checkpoint_state *state = rw->state;
  gir_builder *b = rw->builder;
  const gir_value *operands = recomputed_operands(rw, op);
  GIR_TRY(b->status);
  gir_builder_set_tags(b, op->tags->scope, GIR_PHASE_RECOMPUTE,
                       gir_value_name(rw->old, op->first_result));
  b->position = op->position;
  gir_value first = gir_build_copy(b, rw->old, op, operands);
  for (uint32_t i = 0; i < op->result_count; i++) {
    const char *name =
        gir_name_format(rw->context, "%s.again", gir_value_name(rw->old, op->first_result + i));
    state->copies[op->first_result + i] = gir_builder_set_name(b, gir_later_result(first, i), name);
  }
  return b->status;
}

static gir_status rewrite(gir_rewriter *rw, const gir_op *op) {
  checkpoint_state *state = rw->state;
  uint32_t number = state->layer_of_op[gir_op_index(rw->old, op)];
  if (op->tags->phase != GIR_PHASE_BACKWARD || number == 0)
    return gir_rewriter_keep(rw, op);
  layer *own = &state->layers.items[number - 1];
  for (size_t index = own->first; !own->recomputed && index < own->end; index++)
    if (state->runs_again[index])
      GIR_TRY(run_again(rw, &rw->old->ops.items[index]));
  own->recomputed = true;
  rw->builder->tags = op->tags;
  rw->builder->position = op->position;
  const gir_value *operands = recomputed_operands(rw, op);
  return operands ? gir_rewriter_keep_with_operands(rw, op, operands) : rw->builder->status;
}

static void release(void *state) { GIR_VEC_FREE(&((checkpoint_state *)state)->layers); }

const gir_pass_def gir_pass_checkpoint = {
    .name = "checkpoint",
    .summary =
        "After -grad: run each layer again in the backward pass instead of saving its values.",
    .state_size = sizeof(checkpoint_state),
    .prepare = prepare,
    .rewrite = rewrite,
    .release = release,
};

static gir_status prepare_for_mamba(gir_rewriter *rw) {
  ((checkpoint_state *)rw->state)->keeps_products = true;
  return prepare(rw);
}

const gir_pass_def gir_pass_checkpoint_mamba = {
    .name = "checkpoint-mamba",
    .summary = "After -grad: run Mamba's convolution and norm again, as mamba-ssm does.",
    .state_size = sizeof(checkpoint_state),
    .prepare = prepare_for_mamba,
    .rewrite = rewrite,
    .release = release,
};
