/* The model under its head: embeddings, layers and the last norm. */
#include "formats/config/heads.h"

#include "ops/language_model.h"

#include <math.h>

static gir_value embed_tokens(gir_tower *t) {
  int64_t width = gir_size(t, "word_embed_proj_dim");
  const char *outer = gir_enter_module(t, "embed_tokens");
  t->token_table = gir_module_param(t, "weight", GIR_DIMS(gir_size(t, "vocab_size"), width));
  gir_value x = gir_binary(t->b, &gir_op_gather, t->token_table, t->input_ids);
  if (gir_flag(t, "scale_embeddings"))
    x = gir_times(t->b, x, sqrt((double)t->width));
  gir_leave_module(t, outer);
  return width == t->width ? x : gir_linear(t, "project_in", x, t->width, false);
}

static gir_value add_media(gir_tower *t, gir_value x) {
  if (!t->wrapper || !t->wrapper->family->add_media)
    return x;
  const char *scope = t->b->tags->scope;
  gir_leave_module(t, t->wrapper->scope);
  x = t->wrapper->family->add_media(t->wrapper, t, x);
  gir_leave_module(t, scope);
  return x;
}

static gir_value add_learned_positions(gir_tower *t, gir_value x) {
  gir_builder *b = t->b;
  int64_t offset = gir_count(t, "position_offset"), count = gir_size(t, "max_position_embeddings");
  gir_value rows =
      offset ? gir_add(b, t->positions, gir_scalar_dim(b, GIR_I64, offset)) : t->positions;
  return gir_add(b, x, gir_embedding(t, "embed_positions", rows, count + offset));
}

static gir_value embed(gir_tower *t, gir_value token_types) {
  gir_value x = gir_scale_by(t, add_media(t, embed_tokens(t)), "embedding_multiplier");
  if (token_types != GIR_NO_VALUE)
    x = gir_add(t->b, x,
                gir_embedding(t, "embed_types", token_types, gir_size(t, "type_vocab_size")));
  if (gir_flag(t, "learned_embeddings"))
    x = add_learned_positions(t, x);
  x = gir_norm(t, gir_flag(t, "norms_embeddings") ? "embedding_norm" : NULL, x);
  return gir_dropout(t, x, "embedding_dropout");
}

static bool asks_for_eager(gir_tower *t) {
  const char *name = gir_json_text(gir_config_outer_or_inner(t->model, "attn_implementation"));
  name = *name ? name : gir_json_text(gir_config_outer_or_inner(t->model, "_attn_implementation"));
  return *name ? strcmp(name, "eager") == 0 : gir_flag(t, "lacks_sdpa");
}

/* What passes need to know, and no op says. */
static void add_metadata(gir_tower *t) {
  int64_t positions = gir_count(t, "max_position_embeddings");
  double dropout = gir_probability(t, "attention_dropout");
  if (positions)
    gir_model_note(t->model, GIR_META_MAX_POSITIONS, "%" PRId64, positions);
  if (dropout > 0)
    gir_model_note(t->model, GIR_META_ATTENTION_DROPOUT, "%g", dropout);
  if (asks_for_eager(t))
    gir_model_note(t->model, GIR_META_ATTENTION, "eager");
  if (gir_flag(t, "has_narrow_softmax"))
    gir_model_note(t->model, GIR_META_NARROW_SOFTMAX, "true");
  if (gir_flag(t, "learned_embeddings"))
    gir_builder_assume(t->b, (gir_assumption){t->seq, {1, gir_size(t, "max_position_embeddings")}});
}

gir_value gir_build_base(gir_tower *t) {
  gir_builder *b = t->b;
  gir_dims tokens = GIR_DIMS(t->batch, t->seq);
  add_metadata(t);
  t->input_ids = gir_module_input(t, "input_ids", GIR_I64, tokens);
  gir_value token_types = gir_json_is_null(gir_setting(t, "type_vocab_size"))
                              ? GIR_NO_VALUE
                              : gir_module_input(t, "token_type_ids", GIR_I64, tokens);
  const char *outer = gir_enter_module(t, gir_word(t, "base_module"));
  t->positions = gir_builder_set_name(b, gir_iota(b, GIR_I64, t->seq),
                                      gir_name(b->context, gir_text_of(GIR_POSITION_IDS)));
  gir_value x = gir_build_layers(t, embed(t, token_types));
  if (!gir_flag(t, "norms_after") && !gir_flag(t, "lacks_final_norm"))
    x = gir_norm(t, "final_norm", x);
  int64_t width = gir_size(t, "word_embed_proj_dim");
  if (width != t->width)
    x = gir_linear(t, "project_out", x, width, false);
  gir_leave_module(t, outer);
  return x;
}

/* The outer config decides whether the head is tied, as the outer class owns it. */
static void take_tying(gir_tower *text, gir_tower *wrapper) {
  if (!gir_json_is_null(gir_setting(wrapper, "tie_word_embeddings")))
    gir_define(text, "tie_word_embeddings:%s",
               gir_flag(wrapper, "tie_word_embeddings") ? "true" : "false");
}

void gir_build_wrapper(gir_tower *wrapper) {
  gir_model *m = wrapper->model;
  const gir_json *keys = gir_config_text_keys(wrapper->keys);
  if (keys == wrapper->keys && !gir_flag(wrapper, "may_be_flat"))
    keys = gir_json_member(wrapper->keys, "text_config");
  const char *type =
      keys == wrapper->keys ? "" : gir_json_text(gir_json_member(keys, "model_type"));
  const gir_family *family = gir_find_family(*type ? type : gir_word(wrapper, "text_type"));
  if (!family || !family->layer) {
    gir_config_refuse(m, "gir does not know the model family '%s' of the text_config", type);
    return;
  }
  gir_tower *text = gir_open_tower(m, family, keys);
  if (!text)
    return;
  text->wrapper = wrapper;
  take_tying(text, wrapper);
  gir_build_language_model(text);
}
