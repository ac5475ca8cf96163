/* Decoders with attention and mixtures of experts. */
#include "formats/config/families/rows.h"

#include "formats/config/parts/rope.h"
#include "ops/provenance.h"

/* Every other one of the first layers has the window. */
static void plan_qwen2_moe(gir_tower *t) {
  if (gir_setting(t, "layer_types")->count)
    return;
  GIR_FOR_EACH_LAYER (t)
    if (t->layer->index % 2 || t->layer->index >= gir_count(t, "max_window_layers"))
      t->layer->type = GIR_FULL_ATTENTION;
}

static void plan_ernie(gir_tower *t) {
  int64_t last = -1;
  gir_json_as_integer(&last, gir_setting(t, "moe_layer_end_index"));
  GIR_FOR_EACH_LAYER (t)
    t->layer->is_sparse &= last < 0 || t->layer->index <= last;
}

/* Just the layers with a rotation have chunks. */
static void plan_llama4(gir_tower *t) {
  bool is_listed = gir_setting(t, "layer_types")->count > 0;
  GIR_FOR_EACH_LAYER (t)
    if (!is_listed)
      t->layer->type = gir_layer_has_rope(t) && gir_count(t, "attention_chunk_size")
                           ? "chunked_attention"
                           : GIR_FULL_ATTENTION;
  if (gir_flag(t, "attn_temperature_tuning"))
    gir_define(t, "temperature_period<floor_scale");
  gir_model_note(t->model, GIR_KEY_ASSUMED "experts",
                 "Each token visits only its own experts, as in a server; transformers runs every "
                 "expert of Llama 4 on every token.");
}

/* Early configs have a number for this flag. */
static void adjust_llama4(gir_tower *t) {
  const gir_json *tuning = gir_setting(t, "attn_temperature_tuning");
  if (tuning->kind == GIR_JSON_NUMBER)
    gir_define(t, "attn_temperature_tuning:%s", gir_json_number(tuning) > 0 ? "true" : "false");
}

/* The published window leaves out the token itself. */
static void adjust_mimo(gir_tower *t) {
  if (gir_count(t, "sliding_window_size"))
    gir_define(t, "sliding_window:%" PRId64, gir_count(t, "sliding_window_size") + 1);
  gir_define(t, "sliding_attention.num_key_value_heads:%" PRId64,
             2 * gir_size(t, "num_key_value_heads"));
}

static void plan_mimo(gir_tower *t) {
  if (!gir_setting(t, "layer_types")->count)
    t->layers[0].type = GIR_FULL_ATTENTION;
}

static void adjust_minimax(gir_tower *t) {
  int64_t rotated = gir_count(t, "rotary_dim");
  if (rotated && !gir_is_given(t, "partial_rotary_factor"))
    gir_define(t, "partial_rotary_factor:%.17g",
               ((double)rotated + 0.5) / (double)gir_size(t, "head_dim"));
}

static void adjust_step(gir_tower *t) {
  const gir_json *other = gir_setting(t, "attention_other_setting"),
                 *gating = gir_setting(t, "gating");
  int64_t heads = gir_config_count(t->model, gir_json_member(other, "num_attention_heads"), 0);
  heads = gir_count_or(t, "num_sliding_attention_heads", heads);
  if (heads && !gir_is_given(t, "per_layer_config"))
    gir_define(t, "sliding_attention.num_attention_heads:%" PRId64, heads);
  if (gating->kind != GIR_JSON_TRUE && strcmp(gir_json_text(gating), "per-head") != 0)
    gir_define(t, "output_gate:element");
  /* The published list of layers with experts is a string. */
  const gir_json *listed = gir_setting(t, "moe_layers_enum");
  const char *text = gir_json_text(listed);
  if (text[strspn(text, "0123456789,")])
    gir_config_fail(t->model, "'moe_layers_enum' must be numbers between commas");
  else if (listed->kind == GIR_JSON_STRING)
    gir_define(t, "moe_layers:[%s]", text);
}

static void plan_step(gir_tower *t) {
  bool has_list =
      gir_setting(t, "mlp_layer_types")->count || !gir_json_is_null(gir_setting(t, "moe_layers"));
  GIR_FOR_EACH_LAYER (t)
    if (!has_list && gir_setting(t, "moe_layer_freq")->count)
      t->layer->is_sparse = gir_count(t, "moe_layer_freq") != 0;
}

/* clang-format off */
#define LIKE_MINIMAX_ROUTER                                                                        \
  " scoring_func:sigmoid correction:buffer norm_topk_prob:true mixes_in_f32:true "
#define LIKE_QWEN_MOE                                                                              \
  GIR_LIKE_QWEN "norm_topk_prob=false decoder_sparse_step=1 mlp_only_layers= "

const gir_family gir_expert_families[] = {
    {"mixtral",
     GIR_LIKE_MISTRAL "rms_norm_eps=1e-5 rope_theta=1e6 sliding_window= "
     "num_experts|num_local_experts=8 num_experts_per_tok=2 norm_topk_prob:true mixes_in_f32:true",
     GIR_LLAMA_MODULES, gir_llama_layer},
    {"qwen2_moe",
     LIKE_QWEN_MOE GIR_SIZES(151936, 2048, 5632, 24, 16, 16, 32768)
     "qkv_bias=true num_experts|num_local_experts=60 num_experts_per_tok=4 "
     "moe_intermediate_size=1408 shared_expert_intermediate_size=5632 gates_shared_expert:true "
     "runs_shared_first:true",
     GIR_LLAMA_MODULES "shared_experts=shared_expert", gir_llama_layer, .plan = plan_qwen2_moe},
    {"qwen3_moe",
     LIKE_QWEN_MOE GIR_SIZES(151936, 2048, 6144, 24, 32, 4, 32768) GIR_ATTENTION_BIAS(false)
     "use_qk_norm:true num_experts|num_local_experts=128 num_experts_per_tok=8 "
     "moe_intermediate_size=768",
     GIR_LLAMA_MODULES, gir_llama_layer},
    {"olmoe",
     GIR_LIKE_LLAMA GIR_SIZES(50304, 2048, 2048, 16, 16, , 4096) GIR_ATTENTION_BIAS(false)
     "rms_norm_eps=1e-5 use_qk_norm:true qk_norm_over:all clip_qkv= "
     "num_experts|num_local_experts=64 num_experts_per_tok=8 norm_topk_prob=false",
     GIR_LLAMA_MODULES, gir_llama_layer},
    {"granitemoe",
     GIR_LIKE_GRANITE "num_experts|num_local_experts=8 num_experts_per_tok=2 scores_chosen:true",
     GIR_LLAMA_MODULES "mlp=block_sparse_moe gate=router", gir_llama_layer},
    {"gpt_oss",
     GIR_LIKE_LLAMA GIR_SIZES(201088, 2880, 2880, 36, 64, 8, 131072) GIR_ATTENTION_BIAS(true)
     "head_dim=64 norm:wide_rms rms_norm_eps=1e-5 sliding_window=128 full_every:2 has_sinks:true "
     "lacks_sdpa:true has_narrow_softmax:true rope_style:split rope_theta=1.5e5 "
     "rope_parameters={'rope_type':'yarn','factor':32,'truncate':false,"
     "'original_max_position_embeddings':4096} initial_context_length= "
     "num_experts|num_local_experts=128 num_experts_per_tok=4 experts_per_token= router_bias:true "
     "router_dtype:model scores_chosen:true experts_transposed:true expert_bias:true "
     "interleaves_gate:true swiglu_alpha=1.702 expert_limit<swiglu_limit swiglu_limit=7",
     GIR_LLAMA_MODULES "gate=router", gir_llama_layer},
    {"llama4_text",
     GIR_LIKE_LLAMA GIR_SIZES(202048, 5120, 8192, 48, 40, 8, 131072) GIR_ATTENTION_BIAS(false)
     "head_dim=128 rms_norm_eps=1e-5 rope_theta=5e5 rope_style:complex has_narrow_softmax:true "
     "use_qk_norm=true qk_norm_over:rotated no_rope_layers= no_rope_layer_interval=4 "
     "attention_chunk_size=8192 attn_temperature_tuning=true floor_scale=8192 attn_scale=0.1 "
     "dense_intermediate_size<intermediate_size_mlp intermediate_size_mlp=16384 "
     "num_experts|num_local_experts=16 num_experts_per_tok=1 moe_layers= "
     "decoder_sparse_step<interleave_moe_layer_step interleave_moe_layer_step=1 "
     "scoring_func:sigmoid scores_chosen:true weighs_inputs:true experts_transposed:true "
     "n_shared_experts:1 for_llm_compressor= cache_implementation=",
     GIR_LLAMA_MODULES "mlp=feed_forward gate=router shared_experts=shared_expert", gir_llama_layer,
     "chunked_attention", .adjust = adjust_llama4, .plan = plan_llama4},
    {"glm4_moe",
     GIR_LIKE_LLAMA GIR_SIZES(151552, 4096, 10944, 46, 96, 8, 131072) GIR_PARTLY_ROTARY(0.5)
     GIR_DEEPSEEK_ROUTER "rms_norm_eps=1e-5 qkv_bias<attention_bias attention_bias=false "
     "use_qk_norm=false num_experts|n_routed_experts|num_local_experts=128 num_experts_per_tok=8 "
     "moe_intermediate_size=1408 first_k_dense_replace=1 floors_head_dim:true",
     GIR_LLAMA_MODULES, gir_llama_layer},
    {"minimax_m2",
     GIR_LIKE_LLAMA GIR_SIZES(200064, 3072, 1536, 62, 48, 8, 196608) GIR_PARTLY_ROTARY(1)
     LIKE_MINIMAX_ROUTER "head_dim=128 rope_theta=5e6 rotary_dim= use_qk_norm:true "
     "qk_norm_over:all qk_norm_type:per_layer num_experts|num_local_experts=256 "
     "num_experts_per_tok=8 use_routing_bias:true use_mtp= mtp_transformer_layers= "
     "num_mtp_modules= attn_type_list= mlp_intermediate_size= shared_moe_mode= "
     "layernorm_full_attention_beta= layernorm_linear_attention_beta= layernorm_mlp_beta=",
     GIR_LLAMA_MODULES "gate.e_score_correction_bias=e_score_correction_bias", gir_llama_layer,
     .adjust = adjust_minimax},
    {"ernie4_5_moe",
     GIR_LIKE_LLAMA GIR_SIZES(103424, 2560, 12288, 28, 20, 4, 131072) GIR_MORE_TOKENS
     "rms_norm_eps=1e-5 tie_word_embeddings=true rope_theta=5e5 rope_style:pairs "
     "rope_in_f32:operands qkv_bias<use_bias out_bias<use_bias mlp_bias<use_bias head_bias<use_bias "
     "use_bias=false num_experts|moe_num_experts=64 num_experts_per_tok|moe_k=6 "
     "moe_intermediate_size=1536 n_shared_experts<moe_num_shared_experts moe_num_shared_experts=2 "
     "runs_shared_first:true router_dtype:f32 correction:param norm_topk_prob:true moe_norm_min= "
     "first_k_dense_replace<moe_layer_start_index moe_layer_start_index=1 moe_layer_end_index= "
     "decoder_sparse_step<moe_layer_interval moe_layer_interval=1 moe_capacity= moe_gate:topk "
     "moe_use_aux_free= use_rmsnorm:true",
     GIR_LLAMA_MODULES "gate.e_score_correction_bias=gate.moe_statics.e_score_correction_bias",
     gir_llama_layer, .plan = plan_ernie},
    {"mimo_v2_flash",
     GIR_LIKE_LLAMA GIR_SIZES(152576, 4096, 16384, 48, 64, 4, 131072) GIR_PARTLY_ROTARY(0.334)
     GIR_DEEPSEEK_ROUTER "rms_norm_eps=1e-5 head_dim=192 v_head_dim=128 qkv_bias<attention_bias "
     "attention_bias=false attention_value_scale=0.707 sliding_window=129 sliding_window_size= "
     "full_every:6 sliding_attention.has_sinks:true lacks_sdpa:true has_narrow_softmax:true "
     "rope_theta=5e6 sliding_attention.rope_theta<swa_rope_theta swa_rope_theta=1e4 "
     "num_experts|n_routed_experts|num_local_experts=256 num_experts_per_tok=8 "
     "moe_intermediate_size=2048 n_shared_experts: first_k_dense_replace:1 mlp_layer_types= "
     "moe_layer_freq= hybrid_layer_pattern= hybrid_block_size= layernorm_epsilon= "
     "attention_chunk_size= swa_num_attention_heads= swa_num_key_value_heads= swa_head_dim= "
     "swa_v_head_dim= add_swa_attention_sink_bias:true",
     GIR_LLAMA_MODULES, gir_llama_layer, .adjust = adjust_mimo, .plan = plan_mimo},
    {"step3p5",
     GIR_LIKE_LLAMA GIR_SIZES(128815, 4096, 11264, 45, 64, 8, 128000) GIR_ATTENTION_BIAS(false)
     GIR_PARTLY_ROTARY(1) LIKE_MINIMAX_ROUTER GIR_MORE_TOKENS
     "partial_rotary_factor|partial_rotary_factors=1 num_key_value_heads|num_attention_groups=8 "
     "head_dim=128 norm:offset_rms rms_norm_eps=1e-5 use_qk_norm:true query_pre_attn_scalar= "
     "sliding_window= full_every:1 sliding_attention.rope_scaling:{} per_layer_config= "
     "num_sliding_attention_heads= attention_other_setting= gating=true output_gate:head "
     "hidden_act:silu mlp_bias=false mlp_limit<swiglu_limits_shared swiglu_limits_shared= "
     "num_experts|n_routed_experts|moe_num_experts=288 num_local_experts= "
     "num_experts_per_tok|moe_top_k=8 moe_intermediate_size=1280 runs_shared_first:true "
     "shared_expert_intermediate_size<share_expert_dim share_expert_dim|share_expert_dims=1280 "
     "expert_limit<swiglu_limits swiglu_limits= expert_output_scale<moe_router_scaling_factor "
     "moe_router_scaling_factor=1 first_k_dense_replace:3 mlp_layer_types= moe_layer_freq= "
     "moe_layers<moe_layers_enum moe_layers_enum= mtp_layer_types= mtp_mlp_layer_types= "
     "att_impl_type= moe_every_n_layer= moe_layer_offset= moe_router_activation:sigmoid "
     "need_fp32_gate= norm_expert_weight:true use_head_wise_attn_gate:true use_moe:true "
     "use_moe_router_bias:true yarn_only_types= zero_centered:true",
     GIR_LLAMA_MODULES, gir_llama_layer, .adjust = adjust_step, .plan = plan_step},
    {0},
};
/* clang-format on */
