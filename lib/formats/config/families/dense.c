/* Decoders whose layers are attention and an MLP. */
#include "formats/config/families/rows.h"

const gir_sublayer gir_llama_layer[] = {
    {"input_layernorm", &gir_part_attention, "self_attn"},
    {"post_attention_layernorm", &gir_part_feed_forward, "mlp"},
    {0},
};

static const gir_sublayer gemma2_layer[] = {
    {"input_layernorm", &gir_part_attention, "self_attn", "post_attention_layernorm"},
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

/* The first Gemma's config says gelu, and means its approximation. */
static void adjust_gemma(gir_tower *t) {
  if (gir_word_is(t, "hidden_act", "gelu"))
    gir_define(t, "hidden_act:gelu_pytorch_tanh");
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
     "use_qk_norm:true full_every<sliding_window_pattern sliding_window_pattern=6 rope_theta=1e6 "
     "sliding_attention.rope_theta<rope_local_base_freq rope_local_base_freq=1e4 "
     "sliding_attention.rope_scaling:{}",
     GIR_LLAMA_MODULES, gemma2_layer},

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
    {0},
};
/* clang-format on */
