/* The decoders with embeddings for each layer, and layers that share keys and values. */
#include "formats/config/parts/gemma.h"
#include "formats/config/families/rows.h"

static const gir_sublayer gemma3n_layer[] = {
    {"input_layernorm", &gir_part_gemma_attention, "self_attn", "post_attention_layernorm"},
    {"pre_feedforward_layernorm", &gir_part_sparse_mlp, "mlp", "post_feedforward_layernorm"},
    {0},
};

static const gir_sublayer gemma4_layer[] = {
    {"input_layernorm", &gir_part_gemma_attention, "self_attn", "post_attention_layernorm"},
    {"pre_feedforward_layernorm", &gir_part_gemma_mlp, "mlp"},
    {0},
};

/* A published config has keys for the full layers, where a saved one has per_layer_config. */
static void adjust_gemma4(gir_tower *t) {
  if (gir_word_is(t, "use_bidirectional_attention", "all"))
    gir_config_refuse(t->model, "gir does not know Gemma 4 with 'use_bidirectional_attention' all");
  if (gir_json_is_null(gir_setting(t, "rope_parameters")))
    gir_define(t, "rope_parameters:{'sliding_attention':{'rope_theta':1e4},'full_attention':{"
                  "'rope_type':'proportional','partial_rotary_factor':0.25,'rope_theta':1e6}}");
  if (gir_is_given(t, "per_layer_config"))
    return;
  gir_define(t, "full_attention.head_dim<global_head_dim");
  if (gir_flag(t, "attention_k_eq_v"))
    gir_define(t, "full_attention.num_key_value_heads<num_global_key_value_heads");
}

static void plan_gemma4(gir_tower *t) { t->layers[t->layer_count - 1].type = GIR_FULL_ATTENTION; }

/* clang-format off */
#define LIKE_GEMMA3N                                                                               \
  GIR_LIKE_LLAMA GIR_ATTENTION_BIAS(false)                                                         \
  "norm:cast_rms head_dim=256 tie_word_embeddings=true scale_embeddings:true sliding_window=512 "  \
  "hidden_act<hidden_activation hidden_activation=gelu_pytorch_tanh pad_token_id=0 "               \
  "vocab_size_per_layer_input=262144 hidden_size_per_layer_input=256 "

const gir_family gir_gemma_families[] = {
    {"gemma3n_text",
     LIKE_GEMMA3N GIR_SIZES(262400, 2048, 16384, 35, 8, 2, 32768)
     "full_every:5 num_kv_shared_layers=15 final_logit_softcapping=30 rope_theta=1e6 "
     "sliding_attention.rope_theta<rope_local_base_freq rope_local_base_freq=1e4 "
     "sliding_attention.rope_scaling:{} altup_active_idx=0 altup_coef_clip= altup_num_inputs=4 "
     "altup_correct_scale=true altup_lr_multiplier= laurel_rank=64 activation_sparsity_pattern=",
     GIR_LLAMA_MODULES, gemma3n_layer, .ignored_keys = "query_pre_attn_scalar",
     .build_layer = gir_build_altup_layer, .build_layers = gir_build_altup_layers},
    {"gemma4_text",
     LIKE_GEMMA3N GIR_SIZES(262144, 2304, 9216, 30, 8, 4, 131072)
     "full_every:6 num_kv_shared_layers=0 final_logit_softcapping= per_layer_config= "
     "global_head_dim=512 num_global_key_value_heads= attention_k_eq_v=false "
     "use_bidirectional_attention= use_double_wide_mlp=false enable_moe_block=false num_experts= "
     "num_experts_per_tok|top_k_experts= moe_intermediate_size= expert_intermediate_size= "
     "norm_topk_prob:true mixes_in_f32:true",
     GIR_LLAMA_MODULES "gate=proj", gemma4_layer, .adjust = adjust_gemma4, .plan = plan_gemma4,
     .build_layer = gir_build_gemma4_layer, .build_layers = gir_build_gemma_layers},
    {0},
};
/* clang-format on */
