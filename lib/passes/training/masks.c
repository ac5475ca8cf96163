/* The masks that transformers makes for padding and for sliding windows, which SDPA lacks. */
#include "ops/attention.h"
#include "ops/language_model.h"
#include "ops/scores.h"
#include "passes/rewriter.h"
#include "passes/training/attention.h"
#include "passes/training/training.h"

enum { BATCH, HEADS, SEQ, DIM };
enum { Q, K, V, MASK };

/* Layers whose attention has the same reach share a mask. */
typedef struct shared_mask {
  bool is_causal, is_chunked;
  gir_dim queries, window;
  gir_value value;
} shared_mask;

typedef struct mask_state {
  bool is_padded;
  const gir_type *text; /* Of a config's input_ids, which alone are padded. May be NULL. */
  const gir_type *keys; /* Of the first attention that has no mask. */
  gir_value is_word;    /* [batch, 1, 1, keys] */
  GIR_VEC(shared_mask) masks;
} mask_state;

static bool attends_to_text(const gir_rewriter *rw, const gir_op *op) {
  const gir_type *text = ((const mask_state *)rw->state)->text;
  return text && gir_op_operand_type(rw->old, op, K)->dims[SEQ] == text->dims[1];
}

/* Attention with a mask or a bias of its own, to which the padding is added. */
static bool extends_mask(const gir_rewriter *rw, const gir_op *op) {
  return gir_op_is(op, &gir_op_attention) && gir_attention_has_mask(op) && attends_to_text(rw, op);
}

static bool takes_mask(const gir_rewriter *rw, const gir_op *op) {
  const mask_state *state = rw->state;
  if (!gir_op_is(op, &gir_op_attention) || gir_attention_has_mask(op) ||
      (state->text && !attends_to_text(rw, op)))
    return false;
  gir_dim window = gir_op_dim(op, "window");
  const gir_training_options *options = &rw->options->training;
  /* SDPA takes no sinks, and the kernels that do have a window of their own. */
  if (!state->is_padded && (gir_attention_has_sinks(op) || gir_attention_is_absorbed(op)))
    return false;
  if (!state->is_padded && !options->masks_all &&
      (!window || window > options->longest_masked_window))
    return false;
  const gir_type *keys = gir_op_operand_type(rw->old, op, K);
  return !state->keys || (keys->dims[BATCH] == state->keys->dims[BATCH] &&
                          keys->dims[SEQ] == state->keys->dims[SEQ]);
}

static gir_value add_padding_input(gir_builder *b, const gir_type *keys) {
  const char *name = gir_name(b->context, gir_text_of(GIR_ATTENTION_MASK));
  if (!gir_builder_check_memory(b, name != NULL))
    return GIR_NO_VALUE;
  const gir_type *type = gir_build_type(b, GIR_I64, GIR_DIMS(keys->dims[BATCH], keys->dims[SEQ]));
  gir_value is_word = gir_cast(b, gir_build_input(b, name, type, GIR_ROLE_INPUT, NULL), GIR_BOOL);
  return gir_reshape(b, is_word, GIR_DIMS(keys->dims[BATCH], 1, 1, keys->dims[SEQ]));
}

static void note_keys(gir_rewriter *rw, const gir_op *op) {
  mask_state *state = rw->state;
  if (state->keys)
    return;
  state->keys = gir_op_operand_type(rw->old, op, K);
  state->is_word = state->is_padded ? add_padding_input(rw->builder, state->keys) : GIR_NO_VALUE;
}

static gir_value mask_for(gir_rewriter *rw, const gir_op *op) {
  mask_state *state = rw->state;
  gir_builder *b = rw->builder;
  shared_mask mask = {gir_op_bool(op, "causal"), gir_op_bool(op, "chunked"),
                      gir_op_operand_type(rw->old, op, Q)->dims[SEQ], gir_op_dim(op, "window")};
  for (size_t i = 0; i < state->masks.count; i++) {
    const shared_mask *made = &state->masks.items[i];
    if (made->is_causal == mask.is_causal && made->is_chunked == mask.is_chunked &&
        made->queries == mask.queries && made->window == mask.window)
      return made->value;
  }
  note_keys(rw, op);
  gir_dim batch = state->keys->dims[BATCH], keys = state->keys->dims[SEQ];
  mask.value = mask.is_causal     ? gir_causal_mask(b, op, mask.queries, keys)
               : state->is_padded ? state->is_word
                                  : gir_scalar_dim(b, GIR_BOOL, 1);
  if (mask.is_causal && state->is_padded)
    mask.value = gir_binary(b, &gir_op_and, state->is_word, mask.value);
  mask.value = gir_expand(b, mask.value, GIR_DIMS(batch, 1, mask.queries, keys));
  gir_builder_check_memory(b, GIR_VEC_PUSH(&state->masks, mask));
  return mask.value;
}

/* The masks come before the first op, so that they belong to no layer. */
static void make_masks(gir_rewriter *rw) {
  const gir_tags *tags = rw->builder->tags;
  gir_builder_set_tags(rw->builder, NULL, GIR_PHASE_FORWARD, NULL);
  GIR_FOR_EACH_OP (op, rw->old) {
    if (takes_mask(rw, op))
      mask_for(rw, op);
    else if (extends_mask(rw, op))
      note_keys(rw, op);
  }
  rw->builder->tags = tags;
}

static gir_status extend_mask(gir_rewriter *rw, const gir_op *op) {
  gir_builder *b = rw->builder;
  gir_value is_word = ((const mask_state *)rw->state)->is_word;
  gir_value *operands = gir_rewriter_operands(rw, op);
  if (!operands)
    return b->status;
  gir_dtype dtype = gir_op_operand_type(rw->old, op, MASK)->dtype;
  operands[MASK] = dtype == GIR_BOOL ? gir_binary(b, &gir_op_and, is_word, operands[MASK])
                                     : gir_where(b, is_word, operands[MASK],
                                                 gir_scalar(b, dtype, gir_lowest_score(dtype)));
  return gir_rewriter_keep_with_operands(rw, op, operands);
}

static gir_status rewrite(gir_rewriter *rw, const gir_op *op) {
  if (op == gir_graph_first_op(rw->old))
    make_masks(rw);
  if (extends_mask(rw, op))
    return extend_mask(rw, op);
  if (!takes_mask(rw, op) || op->result_count > 1)
    return gir_rewriter_keep(rw, op);
  gir_builder *b = rw->builder;
  gir_dim heads = gir_op_operand_type(rw->old, op, Q)->dims[HEADS];
  gir_value mask = mask_for(rw, op), *operands = gir_rewriter_operands(rw, op);
  if (!operands)
    return b->status;
  /* SDPA shares no heads once it has a mask. Eager attention repeats them in its own way. */
  for (size_t i = K; i <= V && !rw->options->training.eager_attention; i++)
    operands[i] = gir_repeat_heads(b, operands[i], heads);
  return gir_rewriter_map(rw, op->first_result,
                          gir_attend_with_mask(b, op, operands, mask,
                                               gir_attention_sinks(op, operands), (gir_attr){0}));
}

static void release(void *state) { GIR_VEC_FREE(&((mask_state *)state)->masks); }

static gir_status prepare_for_padding(gir_rewriter *rw) {
  mask_state *state = rw->state;
  const gir_type *text = gir_input_type(rw->old, GIR_INPUT_IDS);
  state->is_padded = true;
  /* A decode step has one token, and a mask over its cache already. */
  if (gir_graph_metadata(rw->old, GIR_META_MODEL_TYPE) && text && text->rank == 2 &&
      !gir_input_type(rw->old, GIR_POSITION_IDS))
    state->text = text;
  return GIR_OK;
}

const gir_pass_def gir_pass_mask_padding = {
    .name = "mask-padding",
    .summary = "Add the input attention_mask, and mask each attention by it as transformers does.",
    .state_size = sizeof(mask_state),
    .prepare = prepare_for_padding,
    .rewrite = rewrite,
    .release = release,
};

gir_dim gir_longest_filled_window(const gir_graph *graph, const gir_binding *bindings,
                                  size_t count) {
  gir_dim longest = 0;
  GIR_FOR_EACH_OP (op, graph) {
    gir_dim window = gir_op_is(op, &gir_op_attention) ? gir_op_dim(op, "window") : 0;
    if (!gir_dim_is_static(window) || window <= longest)
      continue;
    gir_dim keys = gir_dim_substitute(graph->context, gir_op_operand_type(graph, op, K)->dims[SEQ],
                                      bindings, count);
    longest = gir_dim_is_static(keys) && keys < window ? longest : window;
  }
  return longest;
}

const gir_pass_def gir_pass_mask_windows = {
    .name = "mask-windows",
    .summary = "Give attention a mask in place of its sliding window, as transformers does.",
    .state_size = sizeof(mask_state),
    .rewrite = rewrite,
    .release = release,
};
