/* An encoder, and a decoder that attends to its result. Each half is a tower on the same keys. */
#include "formats/config/families/rows.h"

#include "formats/config/checkpoint.h"
#include "formats/config/media.h"
#include "ops/language_model.h"
#include "ops/provenance.h"
#include "ops/shaping.h"
#include "support/text.h"

#include <math.h>

static const gir_sublayer t5_layer[] = {
    {"layer.0.layer_norm", &gir_part_biased_attention, "layer.0.SelfAttention"},
    {"layer.1.layer_norm", &gir_part_cross_attention, "layer.1.EncDecAttention",
     .when = "!is_encoder"},
    {"mlp_norm", &gir_part_mlp, "mlp"},
    {0},
};

static const gir_sublayer bart_layer[] = {
    {"self_attn_layer_norm", &gir_part_attention, "self_attn"},
    {"encoder_attn_layer_norm", &gir_part_cross_attention, "encoder_attn", .when = "!is_encoder"},
    {"final_layer_norm", &gir_part_mlp},
    {0},
};

static void adjust_t5(gir_tower *t) {
  const char *form = gir_word(t, "feed_forward_proj");
  const char *gated = gir_after_prefix(form, "gated-");
  const char *activation = !gated ? form : strcmp(gated, "gelu") == 0 ? "gelu_new" : gated;
  if (activation[strspn(activation, "abcdefghijklmnopqrstuvwxyz_0123456789")])
    gir_config_refuse(t->model, "gir does not know the 'feed_forward_proj' '%s'", form);
  else
    gir_define(t, "hidden_act:%s lacks_gate:%s", activation, gated ? "false" : "true");
  gir_rename_modules(t, gated ? "gate_proj=wi_0 up_proj=wi_1" : "up_proj=wi");
  if (!gir_flag(t, "is_encoder") && gir_count(t, "num_decoder_layers"))
    gir_define(t, "num_hidden_layers<num_decoder_layers");
}

/* clang-format off */
#define T5                                                                                         \
  "vocab_size=32128 hidden_size|d_model=512 head_dim|d_kv=64 intermediate_size<d_ff d_ff=2048 "    \
  "num_hidden_layers|num_layers=6 num_attention_heads|num_heads=8 feed_forward_proj=relu "         \
  "norm:uncast_rms norm_eps<layer_norm_epsilon layer_norm_epsilon=1e-6 lacks_rope:true "           \
  "leaves_scores_unscaled:true relative_attention_num_buckets=32 has_narrow_softmax:true "         \
  "position_buckets<relative_attention_num_buckets relative_attention_max_distance=128 "           \
  "dropout_rate=0.1 embedding_dropout<dropout_rate residual_dropout<dropout_rate "                 \
  "activation_dropout<dropout_rate attention_dropout<dropout_rate final_dropout<dropout_rate "     \
  "tie_word_embeddings:true eos_token_id=1 decoder_start_token_id=0 "
#define T5_MODULES(mlp)                                                                            \
  "layers=block q_proj=q k_proj=k v_proj=v o_proj=o down_proj=wo final_norm=final_layer_norm "     \
  "relative_attention_bias=block.0.layer.0.SelfAttention.relative_attention_bias "                 \
  "mlp_norm=layer." #mlp ".layer_norm mlp=layer." #mlp ".DenseReluDense " HEAD_MODULES
#define HEAD_MODULES                                                                               \
  "sentence.dense=classification_head.dense sentence.classifier=classification_head.out_proj "
#define SENTENCES " sentence_activation:tanh drops_sentence_early:true token_dropout:0 "

#define HALF(half, width, mlp, layers, heads)                                                      \
  GIR_LIKE_GPT2 "hidden_size|d_model=" #width " intermediate_size<" #half "_ffn_dim "              \
  #half "_ffn_dim=" #mlp " num_hidden_layers<" #half "_layers " #half "_layers=" #layers           \
  " num_attention_heads<" #half "_attention_heads " #half "_attention_heads=" #heads               \
  " hidden_act<activation_function activation_function=gelu norm_eps:1e-5 attention_dropout=0 "    \
  "embedding_dropout<dropout residual_dropout<dropout activation_dropout=0 has_narrow_softmax:true "
#define BART(half)                                                                                 \
  HALF(half, 1024, 4096, 12, 16) "vocab_size=50265 max_position_embeddings=1024 dropout=0.1 "      \
  "position_offset:2 norms_after:true norms_embeddings:true scale_embeddings<scale_embedding "     \
  "scale_embedding=false eos_token_id=2 decoder_start_token_id=2 "
#define WHISPER(half)                                                                              \
  HALF(half, 384, 1536, 4, 6) "vocab_size=51865 dropout=0 lacks_key_bias:true scales_queries:true "
#define BART_MODULES                                                                               \
  "embedding_norm=layernorm_embedding final_norm=layer_norm o_proj=out_proj up_proj=fc1 "          \
  "down_proj=fc2 " HEAD_MODULES

static const gir_family t5[] = {
    {"t5", T5 "is_encoder:true", T5_MODULES(1), t5_layer, .ignores_other_keys = true,
     .adjust = adjust_t5},
    {"t5", T5 SENTENCES "num_decoder_layers=", T5_MODULES(2), t5_layer, .ignores_other_keys = true,
     .adjust = adjust_t5},
};
static const gir_family bart[] = {
    {"bart", BART(encoder) "is_encoder:true", BART_MODULES, bart_layer, .ignores_other_keys = true},
    {"bart", BART(decoder) SENTENCES "usual_labels:3", BART_MODULES, bart_layer,
     .ignores_other_keys = true},
};
static const gir_family whisper[] = {
    {"whisper",
     WHISPER(encoder) "is_encoder:true num_mel_bins=80 max_source_positions=1500 "
     "use_weighted_layer_sum=false classifier_proj_size=256",
     BART_MODULES, bart_layer, .ignores_other_keys = true},
    {"whisper", WHISPER(decoder) "max_position_embeddings<max_target_positions max_target_positions=448",
     BART_MODULES "lm_head=proj_out", bart_layer, .ignores_other_keys = true},
};
/* clang-format on */

typedef struct halves {
  gir_tower *encoder, *decoder;
  gir_value encoded;
} halves;

static bool classifies(gir_tower *t) { return gir_class_ends_with(t, "ForSequenceClassification"); }
static bool answers(gir_tower *t) { return gir_class_ends_with(t, "ForQuestionAnswering"); }

/* `has_own_head` says that the class is one which only this family has. */
static bool open_halves(halves *out, gir_tower *t, const gir_family *rows, bool has_own_head) {
  const char *name = gir_config_class(t->model);
  if (*name && !gir_class_ends_with(t, "ForConditionalGeneration") &&
      !gir_class_ends_with(t, "Model") && !has_own_head)
    gir_config_refuse(t->model, "gir does not know the architecture '%s' for '%s'", name,
                      rows->type);
  out->encoder = gir_open_tower(t->model, &rows[0], t->keys);
  out->decoder = gir_open_tower(t->model, &rows[1], t->keys);
  return out->encoder && out->decoder;
}

/* T5's first class with a head was T5WithLMHeadModel. */
static bool lacks_head(gir_tower *t) {
  return gir_class_ends_with(t, "Model") && !gir_class_ends_with(t, "LMHeadModel");
}

static gir_value run(gir_tower *t, const char *module) {
  const char *outer = gir_enter_module(t, module);
  gir_value x = gir_dropout(t, gir_build_base(t), "final_dropout");
  gir_leave_module(t, outer);
  return x;
}

static gir_value decode(halves *h) {
  gir_tower *t = h->decoder;
  t->shared = &h->encoded;
  if (t->input_ids == GIR_NO_VALUE)
    t->input_ids = gir_module_input(t, GIR_DECODER_INPUT_IDS, GIR_I64, GIR_DIMS(t->batch, t->seq));
  return run(t, "decoder");
}

/* To classify or to answer, the decoder reads the encoder's text again, after its start token. */
static gir_value shift_right(gir_tower *t, gir_value ids) {
  gir_value start = gir_scalar_dim(t->b, GIR_I64, gir_count(t, "decoder_start_token_id"));
  return gir_emit(t->b, &gir_op_pad, GIR_VALUES(ids, start),
                  GIR_ATTRS(gir_attr_dims("pads", GIR_DIMS(0, 1, 0, -1))));
}

static void encode_text(halves *h) {
  gir_tower *t = h->encoder;
  gir_value table =
      gir_module_param(t, "shared.weight", GIR_DIMS(gir_size(t, "vocab_size"), t->width));
  if (gir_flag(t, "tie_word_embeddings"))
    h->encoder->token_table = h->decoder->token_table = table;
  h->encoded = run(t, "encoder");
}

static gir_value decode_text(halves *h) {
  gir_tower *t = h->decoder;
  if (classifies(t) || answers(t))
    t->input_ids = shift_right(t, h->encoder->input_ids);
  else {
    t->seq = gir_dim_symbol(t->b->context, gir_text_of(GIR_DECODER_SEQ_DIM));
    gir_model_note(t->model, GIR_KEY_ASSUMED "decoder",
                   "Unless --dim sets decoder_seq, the decoder has seq tokens or, in generation, "
                   "its start token.");
  }
  return decode(h);
}

static void classify_at_end(const halves *h, gir_value x) {
  gir_tower *t = h->decoder;
  gir_builder *b = t->b;
  gir_value is_end = gir_binary(b, &gir_op_eq, h->encoder->input_ids,
                                gir_scalar_dim(b, GIR_I64, gir_count(t, "eos_token_id")));
  x = gir_best_token(t, x, gir_masked(b, is_end, t->positions));
  gir_module_output(t, GIR_LOGITS, gir_classify_sentence(t, x));
}

/* False if the class has a head of a language model, which the caller then adds. */
static bool finish_plainly(const halves *h, gir_value x) {
  gir_tower *t = h->decoder;
  gir_leave_module(t, "");
  if (classifies(t))
    classify_at_end(h, x);
  else if (answers(t))
    gir_find_answers(t, x);
  else if (lacks_head(t))
    gir_module_output(t, "last_hidden_state", x);
  else
    gir_model_note(t->model, GIR_META_GENERATES, "true");
  return classifies(t) || answers(t) || lacks_head(t);
}

/* A config that unties the head only stops transformers from scaling before it. The checkpoint
 * decides whether the head has a weight of its own. */
static gir_value predict_as_t5(gir_tower *t, gir_value x) {
  const gir_json *tied = gir_json_member(t->keys, "tie_word_embeddings");
  if (gir_config_flag(t->model, gir_json_member(t->keys, "scale_decoder_outputs"),
                      tied->kind != GIR_JSON_FALSE))
    x = gir_times(t->b, x, 1 / sqrt((double)t->width));
  else if (gir_checkpoint_stores(t->b->graph, "lm_head.weight"))
    gir_define(t, "tie_word_embeddings:false");
  else
    gir_model_note(t->model, GIR_KEY_ASSUMED "head",
                   "The head is tied to the embeddings, as transformers builds it from a config; a "
                   "Flan-T5 checkpoint has %" PRId64 " parameters more.",
                   gir_size(t, "vocab_size") * t->width);
  return gir_predict_next_words(t, x);
}

static void build_t5(gir_tower *t) {
  halves h;
  bool labels_tokens = gir_class_ends_with(t, "ForTokenClassification");
  if (!open_halves(&h, t, t5, classifies(t) || answers(t) || labels_tokens))
    return;
  gir_enter_module(t, classifies(t) || labels_tokens ? "transformer" : NULL);
  encode_text(&h);
  if (labels_tokens) {
    gir_leave_module(t, "");
    gir_module_output(t, GIR_LOGITS, gir_classify(h.encoder, h.encoded));
    return;
  }
  if (gir_class_ends_with(t, "EncoderModel")) {
    gir_module_output(t, "last_hidden_state", h.encoded);
    return;
  }
  gir_value x = decode_text(&h);
  if (!finish_plainly(&h, x))
    gir_module_output(t, GIR_LOGITS, predict_as_t5(h.decoder, x));
}

static void build_bart(gir_tower *t) {
  halves h;
  if (!open_halves(&h, t, bart, classifies(t) || answers(t)))
    return;
  gir_enter_module(t, lacks_head(t) ? NULL : "model");
  encode_text(&h);
  gir_value x = decode_text(&h);
  if (!finish_plainly(&h, x)) {
    x = gir_predict_next_words(h.decoder, x);
    gir_value bias = gir_module_weight(t, "final_logits_bias", GIR_ROLE_BUFFER, t->model->dtype,
                                       GIR_DIMS(1, gir_last_dim(t, x)));
    gir_module_output(t, GIR_LOGITS, gir_add(t->b, x, bias));
  }
  gir_freeze_idle_params(t);
}

/* Whisper always hears the same length, which its processor pads a recording to. */
static gir_value listen(gir_tower *t) {
  gir_builder *b = t->b;
  t->seq = gir_size(t, "max_source_positions");
  gir_value x = gir_module_input(t, "input_features", t->model->dtype,
                                 GIR_DIMS(t->batch, gir_size(t, "num_mel_bins"), 2 * t->seq));
  const char *outer = gir_enter_module(t, "encoder");
  for (int64_t stride = 1; stride <= 2; stride++) {
    gir_convolution form = {t->width, GIR_DIMS(3), GIR_DIMS(stride), 1, .has_bias = true};
    x = gir_unary(b, &gir_op_gelu, gir_convolve(t, stride == 1 ? "conv1" : "conv2", x, form));
  }
  gir_value table = gir_module_param(t, "embed_positions.weight", GIR_DIMS(t->seq, t->width));
  x = gir_add(b, gir_swap_axes(b, x, 1, 2), gir_freeze_param(t, table));
  x = gir_norm(t, "final_norm", gir_build_layers(t, gir_dropout(t, x, "embedding_dropout")));
  gir_leave_module(t, outer);
  return x;
}

static void classify_sound(gir_tower *t) {
  if (gir_flag(t, "use_weighted_layer_sum"))
    gir_config_refuse(t->model, "gir does not know 'use_weighted_layer_sum'");
  gir_value x = gir_linear(t, "projector", listen(t), gir_size(t, "classifier_proj_size"), true);
  x = gir_reduce(t->b, &gir_op_reduce_mean, x, GIR_DIMS(1), false);
  gir_module_output(t, GIR_LOGITS, gir_linear(t, "classifier", x, gir_count_labels(t), true));
}

static void build_whisper(gir_tower *t) {
  bool is_classifier = gir_class_ends_with(t, "ForAudioClassification");
  halves h;
  if (!open_halves(&h, t, whisper, is_classifier))
    return;
  if (is_classifier) {
    classify_sound(h.encoder);
    return;
  }
  gir_enter_module(t, lacks_head(t) ? NULL : "model");
  h.encoded = listen(h.encoder);
  gir_value x = decode(&h);
  if (!finish_plainly(&h, x))
    gir_module_output(t, GIR_LOGITS, gir_predict_next_words(h.decoder, x));
}

const gir_family gir_seq2seq_families[] = {
    {"t5", .ignores_other_keys = true, .build = build_t5},
    {"bart", .ignores_other_keys = true, .build = build_bart},
    {"whisper", .ignores_other_keys = true, .build = build_whisper},
    {0},
};
