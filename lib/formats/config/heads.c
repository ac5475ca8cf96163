/* What each of transformers' model classes puts on top of the base. */
#include "formats/config/heads.h"

#include "ops/language_model.h"
#include "support/text.h"

typedef enum head_kind {
  NO_HEAD,
  CAUSAL_LM,
  MASKED_LM,
  PRETRAINING, /* Masked words, and whether one sentence follows the other. */
  SEQUENCE_CLASSIFIER,
  TOKEN_CLASSIFIER,
  ANSWER_SPANS
} head_kind;

static const struct head {
  const char *suffix;
  head_kind kind;
} heads[] = {
    {"ForCausalLM", CAUSAL_LM},
    {"LMHeadModel", CAUSAL_LM},
    {"ForConditionalGeneration", CAUSAL_LM},
    {"ForMaskedLM", MASKED_LM},
    {"ForPreTraining", PRETRAINING},
    {"ForSequenceClassification", SEQUENCE_CLASSIFIER},
    {"ForTokenClassification", TOKEN_CLASSIFIER},
    {"ForQuestionAnswering", ANSWER_SPANS},
    {"Model", NO_HEAD},
};

static const struct head *find_head(const char *name) {
  for (size_t i = 0; i < GIR_COUNT_OF(heads); i++)
    if (gir_text_ends_with(gir_text_of(name), heads[i].suffix))
      return &heads[i];
  return NULL;
}

gir_text gir_class_stem(const char *name) {
  const struct head *head = find_head(name);
  return (gir_text){name, head ? strlen(name) - strlen(head->suffix) : 0};
}

static bool suits_family(gir_tower *t, head_kind kind) {
  if (gir_flag(t, "is_encoder"))
    return kind != CAUSAL_LM;
  return kind != MASKED_LM && kind != PRETRAINING;
}

/* A wrapper with code of its own may call its class anything, as InternVLChatModel. The class of
 * its language model then says more. */
static const char *class_with_head(gir_tower *t) {
  const char *name = gir_config_class(t->model);
  const struct head *head = find_head(name);
  bool has_own_code = !gir_json_is_null(gir_json_member(t->model->root, "auto_map")) ||
                      t->keys != gir_json_member(t->model->root, "text_config");
  if (!t->wrapper || t->wrapper->family != &gir_any_wrapper ||
      (head && (head->kind != NO_HEAD || !has_own_code)))
    return name;
  return gir_json_text(gir_json_item(gir_json_member(t->keys, "architectures"), 0));
}

static head_kind read_head(gir_tower *t) {
  const char *name = class_with_head(t);
  const struct head *head = find_head(name);
  if (!*name)
    return gir_flag(t, "is_encoder") ? NO_HEAD : CAUSAL_LM;
  /* A model that was converted to another family often keeps its old class. */
  if (head && (t->wrapper || gir_family_of_class(gir_class_stem(name))) &&
      suits_family(t, head->kind))
    return head->kind;
  gir_config_refuse(t->model, "gir does not know the architecture '%s' for '%s'", name,
                    t->family->type);
  return NO_HEAD;
}

bool gir_class_ends_with(gir_tower *t, const char *suffix) {
  return gir_text_ends_with(gir_text_of(gir_config_class(t->model)), suffix);
}

int64_t gir_count_labels(gir_tower *t) {
  const gir_json *root = t->model->root;
  int64_t count = gir_config_count(t->model, gir_json_member(root, "num_labels"),
                                   gir_json_member(root, "id2label")->count);
  return count ? count : gir_count_or(t, "usual_labels", 2);
}

static gir_value to_vocabulary(gir_tower *t, const char *name, gir_value x, gir_value bias) {
  const char *outer = gir_enter_module(t, name);
  gir_dims shape = GIR_DIMS(gir_size(t, "vocab_size"), gir_last_dim(t, x));
  gir_value weight =
      gir_flag(t, "tie_word_embeddings") ? t->token_table : gir_module_param(t, "weight", shape);
  if (gir_flag(t, "head_bias"))
    bias = gir_module_param(t, "bias", GIR_DIMS(shape.items[0]));
  x = gir_apply_linear(t, x, weight, bias);
  gir_leave_module(t, outer);
  return x;
}

gir_value gir_predict_next_words(gir_tower *t, gir_value x) {
  gir_builder *b = t->b;
  double cap = gir_limit(t, "final_logit_softcapping");
  x = gir_scale_by(t, to_vocabulary(t, "lm_head", x, GIR_NO_VALUE), "logit_scale");
  if (gir_limit(t, "logits_scaling") > 0)
    x = gir_with_number(b, &gir_op_div, x, gir_limit(t, "logits_scaling"));
  if (cap == 0)
    return x;
  return gir_times(b, gir_unary(b, &gir_op_tanh, gir_with_number(b, &gir_op_div, x, cap)), cap);
}

static gir_value transform(gir_tower *t, gir_value x) {
  x = gir_linear(t, "transform.dense", x, gir_size(t, "word_embed_proj_dim"),
                 !gir_flag(t, "lacks_transform_bias"));
  return gir_norm(t, "transform.LayerNorm", gir_activation(t, x, "head_activation"));
}

static gir_value predict_masked_words(gir_tower *t, gir_value x) {
  gir_dims words = GIR_DIMS(gir_size(t, "vocab_size"));
  const char *outer = gir_enter_module(t, "cls.predictions");
  gir_value bias = GIR_NO_VALUE;
  x = transform(t, x);
  if (!gir_flag(t, "lacks_own_head_bias")) {
    bias = gir_module_param(t, "bias", words);
    if (!gir_flag(t, "tie_word_embeddings")) /* Then the first is left idle. */
      bias = gir_module_param(t, "decoder.bias", words);
  }
  x = to_vocabulary(t, "decoder", x, bias);
  gir_leave_module(t, outer);
  return x;
}

static gir_value token_at(gir_tower *t, gir_value x, gir_range range) {
  return gir_reshape(t->b, gir_slice_axis(t->b, x, 1, range),
                     GIR_DIMS(t->batch, gir_last_dim(t, x)));
}

static gir_value pool(gir_tower *t, gir_value x) {
  x = token_at(t, x, (gir_range){0, 1, 1});
  return gir_unary(t->b, &gir_op_tanh, gir_linear(t, "pooler.dense", x, t->width, true));
}

gir_value gir_best_token(gir_tower *t, gir_value x, gir_value scores) {
  gir_value best = gir_emit(t->b, &gir_op_arg_max, GIR_VALUES(scores),
                            GIR_ATTRS(gir_attr_dim("dim", -1), gir_attr_bool("keep", true)));
  return gir_emit(t->b, &gir_op_gather_nd, GIR_VALUES(x, best),
                  GIR_ATTRS(gir_attr_dim("batch_dims", 1)));
}

/* A decoder scores every token, and keeps the last that is not padding. */
static gir_value classify_last_token(gir_tower *t, gir_value x) {
  gir_builder *b = t->b;
  int64_t pad_token = -1;
  gir_json_as_integer(&pad_token, gir_config_outer_or_inner(t->model, "pad_token_id"));
  x = gir_linear(t, "score", x, gir_count_labels(t), false);
  if (pad_token < 0)
    return token_at(t, x, (gir_range){-1, GIR_DIM_NONE, 1});
  gir_value is_word =
      gir_binary(b, &gir_op_ne, t->input_ids, gir_scalar_dim(b, GIR_I64, pad_token));
  return gir_best_token(t, x, gir_masked(b, is_word, gir_iota(b, GIR_I64, t->seq)));
}

/* By the config's classifier_dropout or, failing that, the first of these settings that is set. */
static gir_value drop_for_head(gir_tower *t, gir_value x, const char *own) {
  const char *const names[] = {own, "token_dropout", "residual_dropout"};
  double usual = gir_flag(t, "is_encoder") ? 0 : 0.1;
  for (size_t i = GIR_COUNT_OF(names); i-- > 0;)
    if (!gir_json_is_null(gir_setting(t, names[i])) && (i < 2 || gir_flag(t, "is_encoder")))
      usual = gir_probability(t, names[i]);
  const gir_json *given = gir_json_member(t->model->root, "classifier_dropout");
  gir_define(t, "classifier_dropout:%.17g", gir_config_number(t->model, given, usual));
  return gir_dropout(t, x, "classifier_dropout");
}

static gir_value before_head(gir_tower *t, gir_value x) {
  return gir_flag(t, "transforms_for_heads") ? transform(t, x) : x;
}

gir_value gir_classify(gir_tower *t, gir_value x) {
  x = drop_for_head(t, before_head(t, x), "token_dropout");
  return gir_linear(t, "classifier", x, gir_count_labels(t), true);
}

gir_value gir_classify_sentence(gir_tower *t, gir_value x) {
  x = gir_flag(t, "drops_sentence_early") ? drop_for_head(t, x, "sentence_dropout") : x;
  x = gir_activation(t, gir_linear(t, "sentence.dense", x, t->width, true), "sentence_activation");
  return gir_linear(t, "sentence.classifier", drop_for_head(t, x, "sentence_dropout"),
                    gir_count_labels(t), true);
}

/* For an encoder whose classifier does not read its pooler. */
static gir_value classify_text(gir_tower *t, gir_value x) {
  x = gir_word_is(t, "classifier_pooling", "mean")
          ? gir_reduce(t->b, &gir_op_reduce_mean, x, GIR_DIMS(1), false)
          : token_at(t, x, (gir_range){0, 1, 1});
  return *gir_word(t, "sentence_activation") ? gir_classify_sentence(t, x) : gir_classify(t, x);
}

void gir_find_answers(gir_tower *t, gir_value x) {
  static const char *const names[] = {"start_logits", "end_logits"};
  gir_value ends[2];
  x = gir_dropout(t, before_head(t, x), "answer_dropout");
  gir_split_last_axis(ends, t, gir_linear(t, "qa_outputs", x, 2, true), 2);
  for (size_t i = 0; i < GIR_COUNT_OF(ends); i++)
    gir_module_output(
        t, names[i],
        gir_unary(t->b, &gir_op_copy, gir_reshape(t->b, ends[i], GIR_DIMS(t->batch, t->seq))));
}

static void enter_base(gir_tower *t, head_kind head) {
  gir_tower *owner = t->wrapper ? t->wrapper : t;
  gir_enter_module(owner, head == NO_HEAD ? NULL : "model");
  owner->scope = t->b->tags->scope;
  gir_enter_module(owner, t->wrapper ? "language_model" : NULL);
}

/* The graph does not have those layers; a pass adds them, if the model has one residual stream. */
static void note_more_tokens(gir_tower *t) {
  int64_t depths =
      gir_count_or(t, "num_nextn_predict_layers", gir_count(t, "mtp_num_hidden_layers"));
  int64_t repeats = gir_count(t, "mtp_repeats");
  if (depths == 0 || t->family->build_layers || t->family->build_layer)
    return;
  gir_model_note(t->model, GIR_META_MORE_TOKENS, "%" PRId64, repeats ? repeats : depths);
  if (repeats)
    gir_model_note(t->model, GIR_META_MORE_TOKENS_SHARE, "true");
}

void gir_build_language_model(gir_tower *t) {
  head_kind head = read_head(t);
  bool pools = gir_flag(t, "has_pooler") &&
               (head == NO_HEAD || head == PRETRAINING ||
                (head == SEQUENCE_CLASSIFIER && !*gir_word(t, "sentence_activation")));
  enter_base(t, head);
  gir_value x = gir_build_base(t);
  gir_value pooled = pools ? pool(t, x) : GIR_NO_VALUE;
  gir_leave_module(t, "");
  if (t->wrapper)
    gir_enter_module(t->wrapper, gir_word(t->wrapper, "head_module"));
  switch (head) {
  case NO_HEAD:
    gir_module_output(t, "last_hidden_state", x);
    if (pools)
      gir_module_output(t, "pooler_output", pooled);
    break;
  case CAUSAL_LM:
    gir_model_note(t->model, GIR_META_GENERATES, "true");
    note_more_tokens(t);
    gir_module_output(t, GIR_LOGITS, gir_predict_next_words(t, x));
    break;
  case MASKED_LM:
    if (gir_flag(t, "widens_logits"))
      gir_model_note(t->model, GIR_META_WIDENS_LOGITS, "true");
    gir_module_output(t, GIR_LOGITS, predict_masked_words(t, x));
    break;
  case PRETRAINING:
    gir_module_output(t, "prediction_logits", predict_masked_words(t, x));
    gir_module_output(t, "seq_relationship_logits",
                      gir_linear(t, "cls.seq_relationship", pooled, 2, true));
    break;
  case SEQUENCE_CLASSIFIER:
    gir_module_output(t, GIR_LOGITS,
                      pools                       ? gir_classify(t, pooled)
                      : gir_flag(t, "is_encoder") ? classify_text(t, x)
                                                  : classify_last_token(t, x));
    break;
  case TOKEN_CLASSIFIER:
    gir_module_output(t, GIR_LOGITS, gir_classify(t, x));
    break;
  case ANSWER_SPANS:
    gir_find_answers(t, x);
    break;
  }
}
