/* Models in which every token sees all the others, and the text towers of CLIP and SigLIP. */
#include "formats/config/families/rows.h"

#include "formats/config/image_models.h"

static const gir_sublayer bert_layer[] = {
    {"attention_norm", &gir_part_attention, "attention"},
    {"mlp_norm", &gir_part_mlp, "mlp"},
    {0},
};

static const gir_sublayer mpnet_layer[] = {
    {"attention.LayerNorm", &gir_part_biased_attention, "attention.attn"},
    {"mlp_norm", &gir_part_mlp},
    {0},
};

static const gir_sublayer deberta_layer[] = {
    {"attention_norm", &gir_part_disentangled_attention, "attention"},
    {"mlp_norm", &gir_part_mlp},
    {0},
};

/* The embeddings have just been normed. */
static const gir_sublayer modernbert_layer[] = {
    {NULL, &gir_part_band_attention, "attn", .when = "first"},
    {"attn_norm", &gir_part_band_attention, "attn", .when = "!first"},
    {"mlp_norm", &gir_part_mlp, "mlp"},
    {0},
};

static void adjust_modernbert(gir_tower *t) {
  gir_define(t, "sliding_window:%" PRId64, gir_size(t, "local_attention") / 2);
}

static void plan_modernbert(gir_tower *t) {
  if (gir_setting(t, "layer_types")->count)
    return;
  GIR_FOR_EACH_LAYER (t)
    if (t->layer->index % gir_size(t, "global_attn_every_n_layers") == 0)
      t->layer->type = GIR_FULL_ATTENTION;
}

static void adjust_deberta(gir_tower *t) {
  if (gir_flag(t, "legacy"))
    return;
  gir_define(t, "tie_word_embeddings:true");
  gir_rename_modules(t, "cls.predictions=lm_predictions.lm_head transform.dense=dense "
                        "transform.LayerNorm=LayerNorm");
}

/* The largest DeBERTas convolve the embeddings beside their first layer. */
static gir_value build_deberta_layer(gir_tower *t, gir_value x) {
  gir_builder *b = t->b;
  gir_value result = gir_build_layer(t, x);
  int64_t kernel = gir_count(t, "conv_kernel_size");
  if (t->layer->index > 0 || kernel == 0)
    return result;
  const char *layer = b->tags->scope;
  gir_leave_module(t, t->scope);
  gir_enter_module(t, "encoder.conv");
  gir_convolution form = {t->width,         GIR_DIMS(kernel),           GIR_DIMS(1),
                          (kernel - 1) / 2, gir_size(t, "conv_groups"), true};
  x = gir_swap_axes(b, gir_convolve(t, "conv", gir_swap_axes(b, x, 1, 2), form), 1, 2);
  x = gir_activation(t, gir_dropout(t, x, "residual_dropout"), "conv_act");
  x = gir_norm(t, "LayerNorm", gir_add(b, result, x));
  gir_leave_module(t, layer);
  return x;
}

/* clang-format off */
#define LIKE_BERT                                                                                  \
  GIR_LIKE_GPT2 "is_encoder:true vocab_size=30522 intermediate_size=3072 "                         \
  "max_position_embeddings=512 hidden_act=gelu norm_eps<layer_norm_eps layer_norm_eps=1e-12 "      \
  "norms_after:true norms_embeddings:true has_narrow_softmax:true head_activation<hidden_act "     \
  "embedding_dropout<hidden_dropout_prob residual_dropout<hidden_dropout_prob "                    \
  "hidden_dropout_prob=0.1 attention_dropout<attention_probs_dropout_prob "                        \
  "attention_probs_dropout_prob=0.1 activation_module:intermediate "
#define BERT_MODULES                                                                               \
  "embed_tokens=embeddings.word_embeddings embed_positions=embeddings.position_embeddings "        \
  "embed_types=embeddings.token_type_embeddings embedding_norm=embeddings.LayerNorm "              \
  "layers=encoder.layer q_proj=self.query k_proj=self.key v_proj=self.value o_proj=output.dense "  \
  "attention_norm=attention.output.LayerNorm mlp= mlp_norm=output.LayerNorm "                      \
  "up_proj=intermediate.dense down_proj=output.dense "

#define ROBERTA_HEADS                                                                              \
  "has_pooler:true numbers_words:true head_activation:gelu sentence_activation:tanh "              \
  "drops_sentence_early:true "
#define LIKE_ROBERTA                                                                               \
  LIKE_BERT ROBERTA_HEADS "attention_module:self type_vocab_size=2 lacks_type_ids:true "           \
  "pad_token_id=1 "
#define ROBERTA_MODULES                                                                            \
  BERT_MODULES "model=roberta cls.predictions=lm_head transform.dense=dense "                      \
  "transform.LayerNorm=layer_norm sentence.dense=classifier.dense "                                \
  "sentence.classifier=classifier.out_proj "

#define CAPTION(vocabulary, width, mlp, heads, positions, eps)                                     \
  GIR_LIKE_GPT2 GIR_SIZES(vocabulary, width, mlp, 12, heads, , positions)                          \
  "num_key_value_heads: norm_eps<layer_norm_eps attention_dropout=0 layer_norm_eps=" #eps " "
#define CAPTION_MODULES                                                                            \
  "embed_tokens=embeddings.token_embedding embed_positions=embeddings.position_embedding "         \
  "layers=encoder.layers final_norm=final_layer_norm o_proj=out_proj up_proj=fc1 down_proj=fc2"
#define DUAL "text_config= vision_config= text_config_dict= vision_config_dict= "

const gir_family gir_encoder_families[] = {
    {"bert", LIKE_BERT "attention_module:self type_vocab_size=2 has_pooler:true",
     BERT_MODULES "model=bert", bert_layer},
    {"roberta", LIKE_ROBERTA "vocab_size=50265", ROBERTA_MODULES, bert_layer},
    {"xlm-roberta", LIKE_ROBERTA, ROBERTA_MODULES, bert_layer},
    {"mpnet",
     LIKE_BERT ROBERTA_HEADS "vocab_size=30527 pad_token_id:1 lacks_sdpa:true position_buckets:32 "
     "relative_attention_num_buckets=32 relative_attention_max_distance:128",
     ROBERTA_MODULES "model=mpnet q_proj=q k_proj=k v_proj=v o_proj=o "
     "relative_attention_bias=encoder.relative_attention_bias",
     mpnet_layer},
    {"distilbert",
     LIKE_BERT "hidden_size|dim=768 intermediate_size<hidden_dim hidden_dim=3072 "
     "hidden_act<activation activation=gelu "
     "num_hidden_layers|n_layers=6 num_attention_heads|n_heads=12 norm_eps:1e-12 dropout=0.1 "
     "embedding_dropout<dropout residual_dropout: mlp_result_dropout<dropout attention_dropout=0.1 "
     "activation_module: head_bias:true lacks_own_head_bias:true sentence_activation:relu "
     "token_dropout<dropout sentence_dropout<seq_classif_dropout seq_classif_dropout=0.2 "
     "answer_dropout<qa_dropout qa_dropout=0.1 sinusoidal_pos_embds= tie_weights_=",
     BERT_MODULES "model=distilbert layers=transformer.layer q_proj=q_lin k_proj=k_lin v_proj=v_lin "
     "o_proj=out_lin attention_norm=sa_layer_norm mlp=ffn mlp_norm=output_layer_norm up_proj=lin1 "
     "down_proj=lin2 cls.predictions= transform.dense=vocab_transform "
     "transform.LayerNorm=vocab_layer_norm decoder=vocab_projector sentence.dense=pre_classifier "
     "sentence.classifier=classifier",
     bert_layer, .ignores_other_keys = true},
    {"deberta-v2",
     LIKE_BERT GIR_SIZES(128100, 1536, 6144, 24, 24, , 512) "num_key_value_heads: "
     "layer_norm_eps=1e-7 type_vocab_size=0 head_dim<attention_head_size attention_head_size= "
     "learned_embeddings<position_biased_input position_biased_input=true lacks_rope:true "
     "word_embed_proj_dim<embedding_size embedding_size= projects_after_positions:true "
     "relative_attention=false max_relative_positions= position_buckets= pos_att_type= "
     "share_att_key=false norm_rel_ebd= conv_kernel_size=0 conv_groups=1 conv_act=tanh legacy=true "
     "lacks_sdpa:true sentence_activation<pooler_hidden_act pooler_hidden_act=gelu "
     "sentence_dropout<cls_dropout cls_dropout=",
     BERT_MODULES "model=deberta project_in=embeddings.embed_proj sentence.dense=pooler.dense "
     "sentence.classifier=classifier",
     deberta_layer, .ignores_other_keys = true, .adjust = adjust_deberta,
     .build_layer = build_deberta_layer},
    {"modernbert",
     GIR_SIZES(50368, 768, 1152, 22, 12, , 8192) GIR_ROTARY GIR_ATTENTION_BIAS(false)
     "num_key_value_heads: is_encoder:true norm:layer norm_eps=1e-5 lacks_norm_bias<!norm_bias "
     "norm_bias=false norms_embeddings:true embedding_dropout=0 attention_dropout=0 "
     "fused_qkv:stacked rope_in_f32:operands rope_theta<global_rope_theta global_rope_theta=1.6e5 "
     "sliding_attention.rope_theta<local_rope_theta local_rope_theta=1e4 layer_types= "
     "global_attn_every_n_layers=3 local_attention=128 fuses_gate:true mlp_bias=false "
     "hidden_act<hidden_activation hidden_activation=gelu activation_dropout<mlp_dropout "
     "mlp_dropout=0 tie_word_embeddings=true head_bias<decoder_bias decoder_bias=true "
     "lacks_own_head_bias:true transforms_for_heads:true widens_logits:true classifier_pooling=cls "
     "head_activation<classifier_activation classifier_activation=gelu "
     "lacks_transform_bias<!classifier_bias classifier_bias=false",
     "embed_tokens=embeddings.tok_embeddings embedding_norm=embeddings.norm qkv_proj=Wqkv "
     "o_proj=Wo gate_up_proj=Wi down_proj=Wo cls.predictions= transform.dense=head.dense "
     "transform.LayerNorm=head.norm qa_outputs=classifier final_norm=final_norm",
     modernbert_layer, .ignores_other_keys = true, .adjust = adjust_modernbert,
     .plan = plan_modernbert},

    {"clip_text_model",
     CAPTION(49408, 512, 2048, 8, 77, 1e-5) "hidden_act=quick_gelu projection_dim=512 "
     "eos_token_id=49407",
     CAPTION_MODULES, gir_clip_layer, .ignores_other_keys = true, .build = gir_build_caption_model},
    {"siglip_text_model",
     CAPTION(32000, 768, 3072, 12, 64, 1e-6) "hidden_act=gelu_pytorch_tanh is_encoder:true "
     "projection_size=",
     CAPTION_MODULES, gir_clip_layer, .ignores_other_keys = true, .build = gir_build_caption_model},
    {"clip", DUAL "text_type:clip_text_model vision_type:clip_vision_model projection_dim=512",
     .ignores_other_keys = true, .build = gir_build_dual_encoder},
    {"siglip", DUAL "text_type:siglip_text_model vision_type:siglip_vision_model has_logit_bias:true",
     .ignores_other_keys = true, .build = gir_build_dual_encoder},
    {0},
};
/* clang-format on */
