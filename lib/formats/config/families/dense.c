/* Decoders whose layers are attention and an MLP. */
#include "formats/config/families/rows.h"

#include "formats/config/parts/rope.h"

const gir_sublayer gir_llama_layer[] = {
    {"input_layernorm", &gir_part_attention, "self_attn"},
    {"post_attention_layernorm", &gir_part_feed_forward, "mlp"},
    {0},
};

static const gir_sublayer gemma2_layer[] = {
    {"input_layernorm", &gir_part_attention, "self_attn", "post_attention_layernorm",
     "!sees_later_tokens"},
    {"input_layernorm", &gir_part_band_attention, "self_attn", "post_attention_layernorm",
     "sees_later_tokens"},
    {"pre_feedforward_layernorm", &gir_part_mlp, "mlp", "post_feedforward_layernorm"},
    {0},
};

static const gir_sublayer gpt2_layer[] = {
    {"ln_1", &gir_part_attention, "attn"},
    {"ln_2", &gir_part_mlp, "mlp"},
    {0},
};

static const gir_sublayer opt_layer[] = {
    {"self_attn_layer_norm", &gir_part_attention, "self_attn"},
    {"final_layer_norm", &gir_part_mlp},
    {0},
};

static const gir_sublayer olmo2_layer[] = {
    {NULL, &gir_part_attention, "self_attn", "post_attention_layernorm"},
    {NULL, &gir_part_mlp, "mlp", "post_feedforward_layernorm"},
    {0},
};

static const gir_sublayer glm4_layer[] = {
    {"input_layernorm", &gir_part_attention, "self_attn", "post_self_attn_layernorm"},
    {"post_attention_layernorm", &gir_part_mlp, "mlp", "post_mlp_layernorm"},
    {0},
};

static const gir_sublayer parallel_layer[] = {
    {"input_layernorm", &gir_part_attention, "self_attn"},
    {NULL, &gir_part_mlp, "mlp", .is_parallel = true},
    {0},
};

static const gir_sublayer neox_layer[] = {
    {"input_layernorm", &gir_part_attention, "attention"},
    {"post_attention_layernorm", &gir_part_mlp, "mlp", .when = "use_parallel_residual",
     .is_parallel = true},
    {"post_attention_layernorm", &gir_part_mlp, "mlp", .when = "!use_parallel_residual"},
    {0},
};

static const gir_sublayer falcon_layer[] = {
    {"ln_attn", &gir_part_attention, "self_attention", .when = "has_two_norms"},
    {"ln_mlp", &gir_part_mlp, "mlp", .when = "has_two_norms", .is_parallel = true},
    {"input_layernorm", &gir_part_attention, "self_attention", .when = "!has_two_norms"},
    {NULL, &gir_part_mlp, "mlp", .when = "!has_two_norms parallel_attn", .is_parallel = true},
    {"post_attention_layernorm", &gir_part_mlp, "mlp", .when = "!parallel_attn"},
    {0},
};

static void adjust_falcon(gir_tower *t) {
  bool is_new = gir_flag(t, "new_decoder_architecture");
  if (gir_flag(t, "parallel_attn") && gir_count_or(t, "num_ln_in_parallel_attn", 1 + is_new) == 2)
    gir_define(t, "has_two_norms:true");
  gir_define(t, "num_key_value_heads:%" PRId64,
             is_new ? gir_count(t, "num_kv_heads") : gir_flag(t, "multi_query"));
}

static void adjust_bigcode(gir_tower *t) {
  gir_define(t, "num_key_value_heads:%d", gir_flag(t, "multi_query"));
}

/* Its pattern may be spelled out, as "LLLG". A model with no window rotates in every layer. */
static void adjust_exaone4(gir_tower *t) {
  const char *letters = gir_json_text(gir_setting(t, "sliding_window_pattern"));
  if (*letters)
    gir_define(t, "full_every:%zu", strlen(letters));
  if (gir_count(t, "sliding_window"))
    gir_define(t, "full_attention.lacks_rope:true");
}

/* Just the layers without a rotation have the window. */
static void plan_smollm3(gir_tower *t) {
  if (gir_setting(t, "layer_types")->count)
    return;
  GIR_FOR_EACH_LAYER (t)
    t->layer->type = gir_layer_has_rope(t) ? GIR_FULL_ATTENTION : GIR_SLIDING_ATTENTION;
}

/* The first Gemma's config says gelu, and means its approximation. */
static void adjust_gemma(gir_tower *t) {
  if (gir_word_is(t, "hidden_act", "gelu"))
    gir_define(t, "hidden_act:gelu_pytorch_tanh");
}

/* EmbeddingGemma's window has its token in the middle. */
static void adjust_gemma3(gir_tower *t) {
  if (gir_flag(t, "sees_later_tokens"))
    gir_define(t, "sliding_window:%" PRId64, gir_count(t, "sliding_window") / 2);
}

/* clang-format off */
#define LIKE_QWEN2                                                                                 \
  GIR_LIKE_QWEN GIR_SIZES(151936, 4096, 22016, 32, 32, 32, 32768)                                  \
  "first_local_layer<max_window_layers "
#define LIKE_GEMMA                                                                                 \
  GIR_LIKE_LLAMA GIR_ATTENTION_BIAS(false)                                                         \
  "norm:offset_rms head_dim=256 tie_word_embeddings=true scale_embeddings:true "
#define LIKE_GEMMA2                                                                                \
  LIKE_GEMMA "hidden_act<hidden_activation hidden_activation=gelu_pytorch_tanh "                   \
  "query_pre_attn_scalar=256 sliding_window=4096 attn_logit_softcapping= final_logit_softcapping= "
#define LIKE_GPT2                                                                                  \
  GIR_LIKE_GPT2 "vocab_size=50257 hidden_size|n_embd=768 num_hidden_layers|n_layer=12 "            \
  "num_attention_heads|n_head=12 max_position_embeddings|n_positions=1024 "                        \
  "intermediate_size<n_inner n_inner= hidden_act<activation_function "                             \
  "norm_eps<layer_norm_epsilon layer_norm_epsilon=1e-5 embedding_dropout<embd_pdrop "              \
  "embd_pdrop=0.1 residual_dropout<resid_pdrop resid_pdrop=0.1 attention_dropout<attn_pdrop "      \
  "attn_pdrop=0.1 leaves_scores_unscaled<!scale_attn_weights scale_attn_weights=true "
#define LIKE_OLMO2                                                                                 \
  GIR_LIKE_LLAMA GIR_SIZES(50304, 4096, 11008, 32, 32, , 2048) GIR_ATTENTION_BIAS(false)           \
  "norm:wide_rms rms_norm_eps=1e-5 use_qk_norm:true qk_norm_over:all rope_in_f32:tables "
/* Rotary positions, with LayerNorm and an MLP as GPT-2's. */
#define LIKE_NEOX                                                                                  \
  GIR_ROTARY "norm:layer norm_eps<layer_norm_eps layer_norm_eps=1e-5 qkv_bias:true out_bias:true " \
  "mlp_bias:true lacks_gate:true tie_word_embeddings=false attention_dropout=0 "
#define NEOX_MODULES                                                                               \
  "qkv_proj=query_key_value o_proj=dense up_proj=dense_h_to_4h down_proj=dense_4h_to_h "
#define GPT2_MODULES                                                                               \
  "model=transformer embed_tokens=wte embed_positions=wpe layers=h final_norm=ln_f "               \
  "qkv_proj=c_attn o_proj=c_proj up_proj=c_fc down_proj=c_proj"

const gir_family gir_dense_families[] = {
    {"llama",
     GIR_LIKE_LLAMA GIR_SIZES(32000, 4096, 11008, 32, 32, , 2048) GIR_ATTENTION_BIAS(false)
     "mlp_bias=false",
     GIR_LLAMA_MODULES, gir_llama_layer},
    {"mistral", GIR_LIKE_MISTRAL, GIR_LLAMA_MODULES, gir_llama_layer},
    {"ministral", GIR_LIKE_MISTRAL, GIR_LLAMA_MODULES, gir_llama_layer},

    {"qwen2", LIKE_QWEN2 "qkv_bias:true", GIR_LLAMA_MODULES, gir_llama_layer},
    {"qwen3", LIKE_QWEN2 GIR_ATTENTION_BIAS(false) "head_dim=128 use_qk_norm:true",
     GIR_LLAMA_MODULES, gir_llama_layer},

    {"gemma",
     LIKE_GEMMA GIR_SIZES(256000, 3072, 24576, 28, 16, 16, 8192)
     "hidden_act|hidden_activation=gelu_pytorch_tanh",
     GIR_LLAMA_MODULES, gir_llama_layer, .adjust = adjust_gemma},
    {"gemma2",
     LIKE_GEMMA2 GIR_SIZES(256000, 2304, 9216, 26, 8, 4, 8192)
     "full_every:2 sliding_window_pattern:2 attn_logit_softcapping=50 final_logit_softcapping=30",
     GIR_LLAMA_MODULES, gemma2_layer},
    {"gemma3_text",
     LIKE_GEMMA2 GIR_SIZES(262208, 2304, 9216, 26, 8, 4, 131072)
     "splits_heads_late:true "
     "sees_later_tokens<use_bidirectional_attention use_bidirectional_attention=false "
     "use_qk_norm:true full_every<sliding_window_pattern sliding_window_pattern=6 rope_theta=1e6 "
     "sliding_attention.rope_theta<rope_local_base_freq rope_local_base_freq=1e4 "
     "sliding_attention.rope_scaling:{}",
     GIR_LLAMA_MODULES, gemma2_layer, .adjust = adjust_gemma3},

    {"gpt2",
     LIKE_GPT2 "activation_function=gelu_new fused_qkv:stacked stores_transposed:true "
     "has_narrow_softmax:true scale_attn_by_inverse_layer_idx=false",
     GPT2_MODULES, gpt2_layer},
    {"opt",
     GIR_LIKE_GPT2 "vocab_size=50272 intermediate_size<ffn_dim ffn_dim=3072 word_embed_proj_dim= "
     "max_position_embeddings=2048 position_offset:2 hidden_act<activation_function "
     "activation_function=relu norm_eps:1e-5 scales_queries:true base_module:decoder "
     "norms_after<!do_layer_norm_before do_layer_norm_before=true "
     "qkv_bias<enable_bias out_bias<enable_bias mlp_bias<enable_bias enable_bias=true "
     "lacks_final_norm<_remove_final_layer_norm _remove_final_layer_norm=false "
     "lacks_norm_weights<!layer_norm_elementwise_affine layer_norm_elementwise_affine=true "
     "residual_dropout<dropout dropout=0.1 attention_dropout=0",
     "final_norm=final_layer_norm o_proj=out_proj up_proj=fc1 down_proj=fc2", opt_layer},
    {"gpt_bigcode",
     LIKE_GPT2 "activation_function=gelu_pytorch_tanh fused_qkv:grouped multi_query=true "
     "attention_softmax_in_fp32= scale_attention_softmax_in_fp32= inference_runner= "
     "pad_key_length= pre_allocate_kv_cache= validate_runner_input=",
     GPT2_MODULES, gpt2_layer, .adjust = adjust_bigcode, .ignored_keys = "num_key_value_heads"},
    {"starcoder2",
     LIKE_NEOX GIR_SIZES(49152, 3072, 12288, 30, 24, 2, 4096)
     "hidden_act=gelu_pytorch_tanh head_dim= norm_eps<norm_epsilon norm_epsilon=1e-5 "
     "sliding_window= qkv_bias<use_bias out_bias<use_bias mlp_bias<use_bias use_bias=true "
     "tie_word_embeddings=true residual_dropout=0 embedding_dropout=0 mlp_type:default "
     "norm_type:layer_norm attention_softmax_in_fp32= scale_attention_softmax_in_fp32= "
     "scale_attn_weights:true",
     GIR_LLAMA_MODULES "up_proj=c_fc down_proj=c_proj", gir_llama_layer},
    {"gpt_neox",
     LIKE_NEOX GIR_SIZES(50432, 6144, 24576, 44, 64, , 2048) GIR_ATTENTION_BIAS(true)
     GIR_PARTLY_ROTARY(0.25) "partial_rotary_factor|rotary_pct=0.25 rope_theta|rotary_emb_base=1e4 "
     "num_key_value_heads: hidden_act=gelu fused_qkv:grouped use_parallel_residual=true "
     "embedding_dropout<hidden_dropout residual_dropout<hidden_dropout hidden_dropout=0",
     NEOX_MODULES "model=gpt_neox embed_tokens=embed_in final_norm=final_layer_norm", neox_layer},
    {"falcon",
     LIKE_NEOX "vocab_size=65024 hidden_size|n_embed=4544 num_hidden_layers|n_layer=32 "
     "num_attention_heads|n_head=71 max_position_embeddings=2048 num_kv_heads|n_head_kv= "
     "intermediate_size<ffn_hidden_size ffn_hidden_size= hidden_act<activation activation=gelu "
     "norm_eps<layer_norm_epsilon layer_norm_epsilon=1e-5 fused_qkv:grouped multi_query=true "
     "qkv_bias<bias out_bias<bias mlp_bias<bias bias=false new_decoder_architecture=false "
     "parallel_attn=true num_ln_in_parallel_attn= alibi=false lacks_rope<alibi ff_factor= "
     "residual_dropout<hidden_dropout hidden_dropout=0 tie_word_embeddings=true rotary_base=",
     NEOX_MODULES "model=transformer embed_tokens=word_embeddings layers=h final_norm=ln_f",
     falcon_layer, .adjust = adjust_falcon, .ignored_keys = "num_key_value_heads"},

    {"phi",
     LIKE_NEOX GIR_SIZES(51200, 2048, 8192, 24, 32, , 2048) GIR_PARTLY_ROTARY(0.5)
     "hidden_act=gelu_new head_dim= use_qk_norm<qk_layernorm qk_layernorm=false head_bias:true "
     "residual_dropout<resid_pdrop resid_pdrop=0 embedding_dropout<embd_pdrop embd_pdrop=0",
     GIR_LLAMA_MODULES "o_proj=dense q_norm=q_layernorm k_norm=k_layernorm "
     "up_proj=fc1 down_proj=fc2 final_norm=final_layernorm",
     parallel_layer},
    {"phi3",
     GIR_LIKE_LLAMA GIR_SIZES(32064, 3072, 8192, 32, 32, , 4096) GIR_PARTLY_ROTARY(1)
     "rms_norm_eps=1e-5 original_max_position_embeddings=4096 sliding_window= fused_qkv:stacked "
     "fuses_gate:true residual_dropout<resid_pdrop resid_pdrop=0 full_attn_mod= interpolate_factor=",
     GIR_LLAMA_MODULES, gir_llama_layer},

    {"granite",
     GIR_LIKE_GRANITE "mlp_bias=false", GIR_LLAMA_MODULES, gir_llama_layer},
    {"olmo2", LIKE_OLMO2, GIR_LLAMA_MODULES, olmo2_layer},
    {"olmo3",
     LIKE_OLMO2 "rope_theta=5e5 sliding_window=4096 full_every:4 sliding_attention.rope_scaling:{}",
     GIR_LLAMA_MODULES, olmo2_layer},
    {"exaone4",
     GIR_LIKE_LLAMA GIR_SIZES(102400, 4096, 16384, 32, 32, 32, 2048)
     "rms_norm_eps=1e-5 use_qk_norm:true sliding_window=4096 full_every<sliding_window_pattern "
     "sliding_window_pattern=4",
     GIR_LLAMA_MODULES, olmo2_layer, .adjust = adjust_exaone4},
    {"smollm3",
     GIR_LIKE_QWEN GIR_SIZES(128256, 2048, 11008, 36, 16, 4, 32768) GIR_ATTENTION_BIAS(false)
     "rope_theta=2e6 sliding_window= no_rope_layers= no_rope_layer_interval=4 mlp_bias=false "
     "tie_word_embeddings=true",
     GIR_LLAMA_MODULES, gir_llama_layer, .plan = plan_smollm3},
    {"cohere2",
     GIR_LIKE_LLAMA GIR_SIZES(256000, 8192, 22528, 40, 64, , 8192) GIR_ATTENTION_BIAS(false)
     "norm:spelled_layer norm_eps<layer_norm_eps layer_norm_eps=1e-5 head_dim: logit_scale=0.0625 "
     "tie_word_embeddings=true sliding_window=4096 full_every<sliding_window_pattern "
     "sliding_window_pattern=4 full_attention.lacks_rope:true rope_style:pairs "
     "rope_in_f32:operands layer_switch= order_of_interleaved_layers= position_embedding_type= "
     "rotary_pct:1 use_embedding_sharing= use_gated_activation:true use_parallel_block:true "
     "use_parallel_embedding=",
     GIR_LLAMA_MODULES, parallel_layer, .ignored_keys = "head_dim"},
    {"glm4",
     GIR_LIKE_LLAMA GIR_SIZES(151552, 4096, 13696, 40, 32, 2, 131072) GIR_PARTLY_ROTARY(0.5)
     "head_dim=128 rms_norm_eps=1.5625e-7 qkv_bias<attention_bias attention_bias=true "
     "fuses_gate:true rope_style:pairs",
     GIR_LLAMA_MODULES, glm4_layer},
    {"ministral3",
     GIR_LIKE_LLAMA GIR_SIZES(131072, 4096, 14336, 34, 32, 8, 262144)
     "head_dim=128 rms_norm_eps=1e-5 sliding_window= warms_queries:true "
     "rope_parameters={'type':'yarn','rope_theta':1e6,'factor':16,'mscale':1,'mscale_all_dim':1,"
     "'original_max_position_embeddings':16384,'llama_4_scaling_beta':0.1}",
     GIR_LLAMA_MODULES, gir_llama_layer},
    {"seed_oss",
     GIR_LIKE_LLAMA GIR_SIZES(155136, 4096, 27648, 64, 80, 8, 524288)
     "head_dim=128 qkv_bias<attention_bias attention_bias=true out_bias<attention_out_bias "
     "attention_out_bias=false mlp_bias=false attention_dropout=0.1 residual_dropout=0.1",
     GIR_LLAMA_MODULES, gir_llama_layer},
    {0},
};
/* clang-format on */
