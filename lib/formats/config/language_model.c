/* The model under its head: embeddings, layers and the last norm. */
#include "formats/config/heads.h"

#include "formats/config/media.h"
#include "ops/language_model.h"

#include <math.h>

static gir_value embed_tokens(gir_tower *t) {
  int64_t width = gir_size(t, "word_embed_proj_dim");
  const char *outer = gir_enter_module(t, "embed_tokens");
  if (t->token_table == GIR_NO_VALUE)
    t->token_table = gir_module_param(t, "weight", GIR_DIMS(gir_size(t, "vocab_size"), width));
  gir_value x = gir_binary(t->b, &gir_op_gather, t->token_table, t->input_ids);
  if (gir_flag(t, "scale_embeddings"))
    x = gir_times(t->b, x, sqrt((double)t->width));
  gir_leave_module(t, outer);
  return x;
}

static gir_value project_in(gir_tower *t, gir_value x) {
  return gir_last_dim(t, x) == t->width ? x : gir_linear(t, "project_in", x, t->width, false);
}

static gir_value add_media(gir_tower *t, gir_value x) {
  const gir_family *outer = t->wrapper ? t->wrapper->family : NULL;
  if (!outer || (!outer->add_media && !outer->project))
    return x;
  const char *scope = t->b->tags->scope;
  gir_leave_module(t, t->wrapper->scope);
  x = outer->project ? gir_add_images(t->wrapper, t, x, outer->project)
                     : outer->add_media(t->wrapper, t, x);
  gir_leave_module(t, scope);
  return x;
}

/* RoBERTa counts the tokens that are not padding, from the padding's id on. */
static gir_value number_words(gir_tower *t) {
  gir_builder *b = t->b;
  gir_value padding = gir_scalar_dim(b, GIR_I64, gir_count(t, "pad_token_id"));
  gir_value is_word = gir_cast(b, gir_binary(b, &gir_op_ne, t->input_ids, padding), GIR_I64);
  gir_value counts =
      gir_emit(b, &gir_op_cumsum, GIR_VALUES(is_word), GIR_ATTRS(gir_attr_dim("dim", 1)));
  return gir_add(b, gir_mul(b, counts, is_word), padding);
}

static int64_t longest_text(gir_tower *t) {
  int64_t skipped = gir_flag(t, "numbers_words") ? gir_count(t, "pad_token_id") + 1 : 0;
  return gir_max_i64(gir_size(t, "max_position_embeddings") - skipped, 1);
}

static gir_value add_learned_positions(gir_tower *t, gir_value x) {
  gir_builder *b = t->b;
  int64_t offset = gir_count(t, "position_offset"), count = gir_size(t, "max_position_embeddings");
  gir_value rows = gir_flag(t, "numbers_words") ? number_words(t) : t->positions;
  rows = offset ? gir_add(b, rows, gir_scalar_dim(b, GIR_I64, offset)) : rows;
  return gir_add(b, x,
                 gir_embedding(t, "embed_positions", rows, count + offset, gir_last_dim(t, x)));
}

static gir_value embed(gir_tower *t, gir_value token_types) {
  gir_value x = embed_tokens(t);
  x = gir_flag(t, "projects_after_positions") ? x : project_in(t, x);
  x = gir_scale_by(t, add_media(t, x), "embedding_multiplier");
  if (token_types != GIR_NO_VALUE)
    x = gir_add(t->b, x,
                gir_embedding(t, "embed_types", token_types, gir_size(t, "type_vocab_size"),
                              gir_last_dim(t, x)));
  if (gir_flag(t, "learned_embeddings"))
    x = add_learned_positions(t, x);
  x = gir_norm(t, gir_flag(t, "norms_embeddings") ? "embedding_norm" : NULL, project_in(t, x));
  return gir_dropout(t, x, "embedding_dropout");
}

static bool asks_for_eager(gir_tower *t) {
  const char *name = gir_json_text(gir_config_outer_or_inner(t->model, "attn_implementation"));
  name = *name ? name : gir_json_text(gir_config_outer_or_inner(t->model, "_attn_implementation"));
  return *name ? strcmp(name, "eager") == 0 : gir_flag(t, "lacks_sdpa");
}

void gir_note_attention(gir_tower *t) {
  double dropout = gir_probability(t, "attention_dropout");
  if (dropout > 0)
    gir_model_note(t->model, GIR_META_ATTENTION_DROPOUT, "%g", dropout);
  if (asks_for_eager(t))
    gir_model_note(t->model, GIR_META_ATTENTION, "eager");
  if (gir_flag(t, "has_narrow_softmax"))
    gir_model_note(t->model, GIR_META_NARROW_SOFTMAX, "true");
}

/* What passes need to know, and no op says. */
static void add_metadata(gir_tower *t) {
  int64_t positions = gir_count(t, "max_position_embeddings");
  if (positions)
    gir_model_note(t->model, GIR_META_MAX_POSITIONS, "%" PRId64, positions);
  gir_note_attention(t);
  if (gir_flag(t, "learned_embeddings") && !gir_dim_is_static(t->seq))
    gir_builder_assume(t->b, (gir_assumption){t->seq, {1, longest_text(t)}});
}

/* A tokenizer that gives none means the first type throughout. */
static gir_value add_token_types(gir_tower *t, gir_dims tokens) {
  if (!gir_count(t, "type_vocab_size"))
    return GIR_NO_VALUE;
  return gir_flag(t, "lacks_type_ids") ? gir_zeros(t->b, GIR_I64, tokens)
                                       : gir_module_input(t, "token_type_ids", GIR_I64, tokens);
}

gir_value gir_build_base(gir_tower *t) {
  gir_builder *b = t->b;
  gir_dims tokens = GIR_DIMS(t->batch, t->seq);
  add_metadata(t);
  if (t->input_ids == GIR_NO_VALUE)
    t->input_ids = gir_module_input(t, GIR_INPUT_IDS, GIR_I64, tokens);
  gir_value token_types = add_token_types(t, tokens);
  const char *outer = gir_enter_module(t, gir_word(t, "base_module"));
  t->positions = gir_iota(b, GIR_I64, t->seq);
  if (!gir_flag(t, "is_encoder"))
    gir_builder_set_name(b, t->positions, gir_name(b->context, gir_text_of(GIR_POSITION_IDS)));
  gir_value x = embed(t, token_types);
  x = (t->family->build_layers ? t->family->build_layers : gir_build_layers)(t, x);
  if (!gir_flag(t, "norms_after") && !gir_flag(t, "lacks_final_norm"))
    x = gir_norm(t, "final_norm", x);
  int64_t width = gir_size(t, "word_embed_proj_dim");
  if (width != t->width && !gir_flag(t, "projects_after_positions"))
    x = gir_linear(t, "project_out", x, width, false);
  gir_leave_module(t, outer);
  return x;
}

/* The outer config decides whether the head is tied, as the outer class owns it. In some, either
 * config may tie it. */
static void take_tying(gir_tower *text, gir_tower *wrapper) {
  if (gir_flag(wrapper, "either_ties") && gir_flag(text, "tie_word_embeddings"))
    return;
  if (!gir_json_is_null(gir_setting(wrapper, "tie_word_embeddings")))
    gir_define(text, "tie_word_embeddings:%s",
               gir_flag(wrapper, "tie_word_embeddings") ? "true" : "false");
}

void gir_build_wrapper(gir_tower *wrapper) {
  gir_model *m = wrapper->model;
  const gir_json *keys = gir_config_text_keys(wrapper->keys);
  if (keys == wrapper->keys && !gir_flag(wrapper, "may_be_flat"))
    keys = gir_setting(wrapper, "text_config");
  const char *type = keys == wrapper->keys || gir_flag(wrapper, "fixes_text_type")
                         ? ""
                         : gir_json_text(gir_json_member(keys, "model_type"));
  const gir_family *family = gir_find_family(*type ? type : gir_word(wrapper, "text_type"));
  if (!family || !family->layer || family->build) {
    gir_config_refuse(m, "gir does not know the model family '%s' of the text_config",
                      *type ? type : gir_word(wrapper, "text_type"));
    return;
  }
  gir_tower *text = gir_open_tower(m, family, keys);
  if (!text)
    return;
  text->wrapper = wrapper;
  take_tying(text, wrapper);
  gir_build_language_model(text);
  gir_freeze_idle_params(text);
}
