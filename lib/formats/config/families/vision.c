/* Vision towers. vision.h lists their settings. */
#include "formats/config/families/rows.h"

#include "formats/config/image_models.h"
#include "formats/config/parts/gemma.h"

#include <math.h>

const gir_sublayer gir_clip_layer[] = {
    {"layer_norm1", &gir_part_attention, "self_attn"},
    {"layer_norm2", &gir_part_mlp, "mlp"},
    {0},
};

static const gir_sublayer vit_layer[] = {
    {"layernorm_before", &gir_part_attention, "attention"},
    {"layernorm_after", &gir_part_mlp, "mlp"},
    {0},
};

static const gir_sublayer scaled_layer[] = {
    {"layernorm_before", &gir_part_attention, "attention", .scale = "lambda_1"},
    {"layernorm_after", &gir_part_mlp, "mlp", .scale = "lambda_2"},
    {0},
};

static const gir_sublayer qwen_layer[] = {
    {"norm1", &gir_part_attention, "attn", .when = "!windowed"},
    {"norm1", &gir_part_window_attention, "attn", .when = "windowed"},
    {"norm2", &gir_part_mlp, "mlp"},
    {0},
};

static const gir_sublayer gemma_layer[] = {
    {"input_layernorm", &gir_part_gemma_attention, "self_attn", "post_attention_layernorm"},
    {"pre_feedforward_layernorm", &gir_part_mlp, "mlp", "post_feedforward_layernorm"},
    {0},
};

static int64_t widened(gir_tower *t) {
  return (int64_t)fmin((double)gir_size(t, "hidden_size") * gir_number(t, "mlp_ratio"), INT32_MAX);
}

static void widen_by_ratio(gir_tower *t) {
  gir_define(t, "intermediate_size:%" PRId64, gir_max_i64(widened(t), 1));
}

static void adjust_dinov2(gir_tower *t) {
  widen_by_ratio(t);
  if (gir_flag(t, "use_swiglu_ffn")) {
    gir_define(t, "lacks_gate:false hidden_act:silu intermediate_size:%" PRId64,
               (widened(t) * 2 / 3 + 7) / 8 * 8);
    gir_rename_modules(t, "up_proj=up_proj down_proj=down_proj");
  }
}

static void adjust_internvl(gir_tower *t) {
  if (gir_word_is(t, "norm_type", "rms_norm"))
    gir_define(t, "norm:rms");
  if (!gir_flag(t, "use_absolute_position_embeddings"))
    gir_define(t, "position_table:");
}

/* Its hidden_size is the language model's. */
static void adjust_qwen2(gir_tower *t) {
  gir_define(t, "out_hidden_size:%" PRId64 " hidden_size<embed_dim", gir_size(t, "hidden_size"));
  widen_by_ratio(t);
}

static void plan_windows(gir_tower *t) {
  GIR_FOR_EACH_LAYER (t)
    if (!gir_lists(t, "fullatt_block_indexes", t->layer->index))
      t->layer->type = "windowed";
}

static void adjust_qwen3(gir_tower *t) {
  gir_define(t, "table_size:%" PRId64, (int64_t)sqrt((double)gir_size(t, "table_rows")));
}

static void adjust_kimi(gir_tower *t) {
  gir_define(t, "table_size:[%" PRId64 ",%" PRId64 "]", gir_size(t, "pos_emb_height"),
             gir_size(t, "pos_emb_width"));
}

/* As much of each head rotates as three axes can share. */
static void adjust_minimax(gir_tower *t) {
  int64_t dim = gir_max_i64(gir_size(t, "hidden_size") / gir_size(t, "num_attention_heads"), 1);
  gir_define(t, "partial_rotary_factor:%.17g", ((double)(dim - dim % 6) + 0.5) / (double)dim);
}

/* clang-format off */
#define SIZES(width, mlp, layers, heads, image, patch)                                             \
  " is_encoder:true norm:layer qkv_bias:true out_bias:true mlp_bias:true lacks_gate:true "         \
  "num_channels=3 hidden_size=" #width " intermediate_size=" #mlp " num_hidden_layers=" #layers    \
  " num_attention_heads=" #heads " image_size=" #image " patch_size=" #patch " "
#define LEARNED(table, eps)                                                                        \
  " lacks_rope:true position_table:" #table " norm_eps<layer_norm_eps layer_norm_eps=" #eps " "
#define AXIAL(axes) " rope_theta=1e4 rope_parameters= rope_axes:" #axes " "
#define WIDE_AXIAL(axes) AXIAL(axes) "rope_in_f32:both takes_any_size:true "
#define STRETCHES "takes_any_size:true stretches_alone:true "

#define PLAIN_MLP "up_proj=fc1 down_proj=fc2 "
#define CLIP_MODULES                                                                               \
  PLAIN_MLP "patch_embedding=embeddings.patch_embedding class_token=embeddings.class_embedding "   \
  "position_table=embeddings.position_embedding.weight embedding_norm=pre_layrnorm "               \
  "layers=encoder.layers final_norm=post_layernorm o_proj=out_proj "
#define LIKE_SIGLIP LEARNED(rows, 1e-6) "hidden_act=gelu_pytorch_tanh patch_bias:true "

#define LIKE_VIT                                                                                   \
  "hidden_act=gelu patch_bias:true class_token:first batches_class:true qkv_bias=true head_dim= "  \
  "embedding_dropout<hidden_dropout_prob hidden_dropout_prob=0 "          \
  "attention_dropout<attention_probs_dropout_prob attention_probs_dropout_prob=0 "
#define VIT_MODULES                                                                                \
  PLAIN_MLP "patch_embedding=embeddings.patch_embeddings.projection final_norm=layernorm "         \
  "class_token=embeddings.cls_token mask_token=embeddings.mask_token "                             \
  "position_table=embeddings.position_embeddings "

#define LIKE_QWEN(width, mlp, layers, patch)                                                       \
  SIZES(width, mlp, layers, 16, , patch) WIDE_AXIAL(rows_first)                                    \
  "num_hidden_layers|depth=" #layers " num_attention_heads|num_heads=16 image_size: "              \
  "num_channels|in_channels=3 temporal_patch_size=2 spatial_merge_size=2 comes_in_blocks:true "    \
  "patches:rows fused_qkv:stacked norm_eps:1e-6 lacks_final_norm:true out_hidden_size=3584 "
#define QWEN_MODULES                                                                               \
  "patch_embedding=patch_embed.proj layers=blocks qkv_proj=qkv o_proj=proj merger_norm=ln_q "      \
  "merger_up=mlp.0 merger_down=mlp.2 "
#define LIKE_QWEN3                                                                                 \
  LIKE_QWEN(1152, 4304, 27, 16) "hidden_act=gelu_pytorch_tanh patch_bias:true position_table:rows " \
  "table_resize:aligned table_rows<num_position_embeddings num_position_embeddings=2304 "
#define QWEN3_MODULES                                                                              \
  QWEN_MODULES "position_table=pos_embed.weight up_proj=linear_fc1 down_proj=linear_fc2 "          \
  "merger_norm=norm merger_up=linear_fc1 merger_down=linear_fc2"

/* These are models of their own too. */
const gir_family gir_image_families[] = {
    {"vit",
     SIZES(768, 3072, 12, 12, 224, 16) LEARNED(batched, 1e-12) LIKE_VIT STRETCHES
     "residual_dropout<hidden_dropout_prob has_pooler:true pooler_output_size= pooler_act=tanh "
     "classifies:class",
     VIT_MODULES "model=vit", vit_layer, .ignores_other_keys = true, .build = gir_build_image_model},
    {"dinov2",
     SIZES(768, , 12, 12, 224, 14) LEARNED(batched, 1e-6) LIKE_VIT STRETCHES
     "mlp_ratio=4 use_swiglu_ffn=false use_mask_token=true mask_token_rank:2 classifies:both",
     VIT_MODULES "model=dinov2 layers=encoder.layer layernorm_before=norm1 layernorm_after=norm2 "
     "lambda_1=layer_scale1.lambda1 lambda_2=layer_scale2.lambda1",
     scaled_layer, .ignores_other_keys = true, .adjust = adjust_dinov2,
     .build = gir_build_image_model},
    {"clip_vision_model",
     SIZES(768, 3072, 12, 12, 224, 32) LEARNED(rows, 1e-5) STRETCHES
     "hidden_act=quick_gelu class_token:first norms_embeddings:true norms_class_alone:true "
     "projection_dim=512 classifies:patches",
     CLIP_MODULES "model=vision_model", gir_clip_layer, .ignores_other_keys = true,
     .build = gir_build_image_model},
    {"siglip_vision_model",
     SIZES(768, 3072, 12, 12, 224, 16) LIKE_SIGLIP STRETCHES
     "vision_use_head=true classifies:patches",
     CLIP_MODULES "model=vision_model", gir_clip_layer, .ignores_other_keys = true,
     .build = gir_build_image_model},
    {0},
};

static const gir_family towers[] = {
    {"idefics3_vision", SIZES(1152, 3072, 12, 16, 224, 32) LIKE_SIGLIP "patches:by_sample",
     CLIP_MODULES, gir_clip_layer, .ignores_other_keys = true},
    {"pixtral",
     SIZES(1024, 4096, 24, 16, 1024, 16) AXIAL(staggered)
     "norm:rms norm_eps:1e-5 qkv_bias:false out_bias:false mlp_bias:false lacks_gate:false "
     "hidden_act=gelu norms_embeddings:true lacks_final_norm:true takes_any_size:true "
     "image_size_is_limit:true",
     "patch_embedding=patch_conv embedding_norm=ln_pre layers=transformer.layers "
     "layernorm_before=attention_norm layernorm_after=ffn_norm mlp=feed_forward",
     vit_layer, .ignores_other_keys = true},
    {"internvl_vision",
     SIZES(1024, 4096, 24, 16, 448, 14) LEARNED(batched, 1e-6) LIKE_VIT
     "qkv_bias<attention_bias attention_bias=false use_qk_norm=false qk_norm_over:all "
     "qk_norm_kind:rms qk_norm_eps:1e-6 ends_in_layer_norm:true head_dim: "
     "norm_type=layer_norm use_mask_token=false mask_token_rank:3 "
     "use_absolute_position_embeddings=true lacks_final_norm<use_mean_pooling use_mean_pooling=true",
     VIT_MODULES "layers=encoder.layer o_proj=projection_layer", scaled_layer,
     .ignores_other_keys = true, .adjust = adjust_internvl},

    {"qwen2_vl_vision",
     LIKE_QWEN(3584, , 32, 14) "embed_dim=1280 mlp_ratio=4 hidden_act=quick_gelu",
     QWEN_MODULES PLAIN_MLP, qwen_layer, .ignores_other_keys = true, .adjust = adjust_qwen2},
    {"qwen2_5_vl_vision",
     LIKE_QWEN(3584, 3420, 32, 14) "norm:rms lacks_gate:false hidden_act=silu window_size=112 "
     "fullatt_block_indexes=[7,15,23,31]",
     QWEN_MODULES, qwen_layer, "windowed", .ignores_other_keys = true, .plan = plan_windows},
    {"qwen3_vl_vision", LIKE_QWEN3 "deepstack_visual_indexes=[8,16,24]", QWEN3_MODULES, qwen_layer,
     .ignores_other_keys = true, .adjust = adjust_qwen3},
    {"qwen3_5_vision", LIKE_QWEN3, QWEN3_MODULES, qwen_layer, .ignores_other_keys = true,
     .adjust = adjust_qwen3},
    {"glm5_next_vision",
     LIKE_QWEN(1024, 4096, 24, 14) GIR_ATTENTION_BIAS(true) GIR_CLAMPS_SWIGLU(10)
     "mlp_bias<attention_bias norm:rms norm_eps<rms_norm_eps rms_norm_eps=1e-5 use_qk_norm:true "
     "lacks_gate:false hidden_act=silu patch_bias:true lacks_final_norm:false "
     "out_hidden_size=1536 projection_intermediate_size=10240",
     QWEN_MODULES "final_norm=post_layernorm", qwen_layer, .ignores_other_keys = true},
    {"minimax_m3_vl_vision",
     LIKE_QWEN(1280, 5120, 32, 14) "fused_qkv: rope_axes:thirds rope_in_f32: hidden_act=gelu "
     "norm_eps<layer_norm_eps layer_norm_eps=1e-5 norms_embeddings:true",
     CLIP_MODULES "patch_embedding=embeddings.proj layers=layers", gir_clip_layer,
     .ignores_other_keys = true, .adjust = adjust_minimax},

    {"gemma3n_vision", "architecture=mobilenetv5_300m_enc model_args= hidden_act:gelu_pytorch_tanh",
     .ignores_other_keys = true},
    {"gemma4_vision",
     SIZES(768, 3072, 16, 12, , 16) AXIAL(columns_first)
     "image_size:768 takes_any_size:true num_channels:3 num_key_value_heads=12 head_dim=64 "
     "rope_theta=100 rope_style:quarters norm:cast_rms norm_eps<rms_norm_eps rms_norm_eps=1e-6 "
     "lacks_gate:false hidden_act<hidden_activation hidden_activation=gelu_pytorch_tanh "
     "wraps_linears:true use_clipped_linears=false patches:lists position_table:axes "
     "position_embedding_size=10240 spatial_merge_size<pooling_kernel_size pooling_kernel_size=3 "
     "lacks_final_norm:true standardize=false",
     "patch_embedding=patch_embedder.input_proj layers=encoder.layers "
     "position_table=patch_embedder.position_embedding_table",
     gemma_layer, .ignores_other_keys = true},

    {"llama4_vision_model",
     SIZES(768, 5632, 34, 16, 448, 14) AXIAL(columns_first)
     "rope_style:complex hidden_act:gelu norm_eps:1e-5 unfolds_patches:true class_token:last "
     "position_table:rows norms_embeddings:true pixel_shuffle_ratio=0.5 projector_input_dim=4096 "
     "projector_output_dim=4096 vision_output_dim=7680 projector_dropout=0",
     PLAIN_MLP "patch_embedding=patch_embedding.linear class_token=class_embedding "
     "position_table=positional_embedding_vlm embedding_norm=layernorm_pre layers=model.layers "
     "final_norm=layernorm_post layer_norm1=input_layernorm layer_norm2=post_attention_layernorm",
     gir_clip_layer, .ignores_other_keys = true},
    {"kimi_k25_vision",
     SIZES(1152, 4304, 27, 16, , 14) WIDE_AXIAL(alternating)
     "hidden_act=gelu_pytorch_tanh norm_eps:1e-5 num_channels:3 image_size: patches:squares "
     "patch_bias:true position_table:grid pos_emb_height=64 "
     "pos_emb_width=64 spatial_merge_size<merge_kernel_size merge_kernel_size=2",
     PLAIN_MLP "patch_embedding=patch_embed.proj o_proj=proj final_norm=final_layernorm "
     "position_table=patch_embed.pos_emb.position_embeddings",
     qwen_layer, .ignores_other_keys = true, .adjust = adjust_kimi},
    {"step3p5_vision",
     SIZES(1536, , 47, 16, 728, 14) LEARNED(rows, 1e-5) WIDE_AXIAL(columns_first)
     "lacks_rope:false hidden_size|width=1536 num_hidden_layers|layers=47 "
     "num_attention_heads|heads=16 mlp_ratio=5.833333333333333 hidden_act=quick_gelu "
     "table_resize:linear norms_embeddings:true lacks_final_norm:true",
     CLIP_MODULES "embedding_norm=pre_layernorm layers=layers attention=self_attn", scaled_layer,
     .ignores_other_keys = true, .adjust = widen_by_ratio},
    {0},
};
/* clang-format on */

const gir_family *gir_find_vision_family(const char *type) {
  const gir_family *const tables[] = {gir_image_families, towers};
  for (size_t i = 0; i < GIR_COUNT_OF(tables); i++)
    for (const gir_family *family = tables[i]; family->type; family++)
      if (strcmp(family->type, type) == 0)
        return family;
  return NULL;
}
