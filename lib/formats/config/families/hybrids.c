/* Decoders with state-space layers or short convolutions, mostly between layers of attention. */
#include "formats/config/families/rows.h"

#include "formats/config/parts/attention.h"
#include "formats/config/parts/feed_forward.h"
#include "formats/config/parts/mixing.h"
#include "ops/promotion.h"

#include <math.h>

static const gir_sublayer mamba_layer[] = {{"norm", &gir_part_mamba, "mixer"}, {0}};
static const gir_sublayer mamba2_layer[] = {{"norm", &gir_part_mamba2, "mixer"}, {0}};

static gir_value build_mamba_layer(gir_tower *t, gir_value x) {
  if (!gir_flag(t, "residual_in_fp32") || t->model->dtype == GIR_F64)
    return gir_build_layer(t, x);
  gir_value normed = gir_norm(t, t->family->layer->norm, gir_cast(t->b, x, t->model->dtype));
  gir_value mixed = gir_build_sublayer(t, t->family->layer, normed);
  return gir_emit_promoted(t->b, &gir_op_add, GIR_VALUES(gir_cast(t->b, x, GIR_F32), mixed),
                           GIR_NO_ATTRS);
}

static const gir_sublayer jamba_layer[] = {
    {"input_layernorm", &gir_part_attention, "self_attn", .when = GIR_FULL_ATTENTION},
    {"input_layernorm", &gir_part_mamba, "mamba", .when = GIR_LINEAR_ATTENTION},
    {"pre_ff_layernorm", &gir_part_feed_forward, "feed_forward"},
    {0},
};

static bool is_in_phase(gir_tower *t, const char *period, const char *offset) {
  return t->layer->index % gir_size(t, period) == gir_count(t, offset);
}

static void plan_jamba(gir_tower *t) {
  GIR_FOR_EACH_LAYER (t) {
    bool attends = is_in_phase(t, "attn_layer_period", "attn_layer_offset");
    t->layer->type = attends ? GIR_FULL_ATTENTION : GIR_LINEAR_ATTENTION;
    t->layer->is_sparse = gir_count(t, "num_experts") > 1 &&
                          is_in_phase(t, "expert_layer_period", "expert_layer_offset");
  }
}

/* Published configs have the names that these types had before. */
static void rename_layer_types(gir_tower *t) {
  GIR_FOR_EACH_LAYER (t) {
    if (gir_layer_is(t, "mamba"))
      t->layer->type = GIR_LINEAR_ATTENTION;
    else if (gir_layer_is(t, "attention"))
      t->layer->type = GIR_FULL_ATTENTION;
  }
}

static const gir_sublayer nemotron_layer[] = {
    {"norm", &gir_part_attention, "mixer", .when = GIR_FULL_ATTENTION},
    {"norm", &gir_part_mamba2, "mixer", .when = GIR_LINEAR_ATTENTION},
    {"norm", &gir_part_mlp, "mixer", .when = "mlp"},
    {"norm", &gir_part_experts, "mixer", .when = "moe"},
    {0},
};

/* The list of layers, or else their pattern, says how many there are. */
static void adjust_nemotron(gir_tower *t) {
  size_t listed = gir_setting(t, "layer_types")->count;
  gir_define(t, "num_hidden_layers:%zu mamba_d_ssm:%" PRId64,
             listed ? listed : strlen(gir_word(t, "hybrid_override_pattern")),
             gir_width_of_heads(t, gir_size(t, "mamba_n_heads"), gir_size(t, "mamba_d_head")));
}

static void plan_nemotron(gir_tower *t) {
  static const char letters[] = "M*-E";
  static const char *const types[] = {GIR_LINEAR_ATTENTION, GIR_FULL_ATTENTION, "mlp", "moe"};
  const char *pattern = gir_word(t, "hybrid_override_pattern");
  for (int64_t i = 0; !gir_setting(t, "layer_types")->count && i < t->layer_count; i++) {
    const char *letter = strchr(letters, pattern[i]);
    if (letter)
      t->layers[i].type = types[letter - letters];
    else
      gir_config_refuse(t->model,
                        "letter %" PRId64 " of 'hybrid_override_pattern' is none of M, *, - and E",
                        i + 1);
  }
  rename_layer_types(t);
}

static gir_value build_falcon_mamba(gir_tower *t, gir_value x) {
  x = gir_part_mamba2.build(t, gir_scale_by(t, x, "ssm_in_multiplier"));
  return gir_scale_by(t, x, "ssm_out_multiplier");
}

static gir_value build_falcon_attention(gir_tower *t, gir_value x) {
  x = gir_build_attention(t, gir_scale_by(t, x, "attention_in_multiplier"));
  return gir_scale_by(t, x, "attention_out_multiplier");
}

static gir_value build_falcon_mlp(gir_tower *t, gir_value x) {
  int64_t width = gir_size(t, "intermediate_size");
  bool has_bias = gir_flag(t, "mlp_bias");
  gir_value up = gir_linear(t, "up_proj", x, width, has_bias);
  x = gir_times(t->b, gir_linear(t, "gate_proj", x, width, has_bias),
                gir_listed_factor(t, "mlp_multipliers", 0));
  x = gir_linear(t, "down_proj", gir_gate(t, x, up, 0), t->width, has_bias);
  return gir_times(t->b, x, gir_listed_factor(t, "mlp_multipliers", 1));
}

static const gir_sublayer falcon_layer[] = {
    {"input_layernorm", &(const gir_part){build_falcon_mamba}, "mamba"},
    {NULL, &(const gir_part){build_falcon_attention, gir_prepare_attention}, "self_attn",
     .is_parallel = true},
    {"pre_ff_layernorm", &(const gir_part){build_falcon_mlp}, "feed_forward"},
    {0},
};

static gir_value build_granite_mlp(gir_tower *t, gir_value x) {
  gir_value halves[2];
  x = gir_linear(t, "input_linear", x, 2 * gir_size(t, "shared_intermediate_size"), false);
  gir_split_last_axis(halves, t, x, 2);
  return gir_linear(t, "output_linear", gir_gate(t, halves[0], halves[1], 0), t->width, false);
}

static const gir_part granite_mlp = {build_granite_mlp};

static const gir_sublayer granite_layer[] = {
    {"input_layernorm", &gir_part_attention, "self_attn", .when = GIR_FULL_ATTENTION},
    {"input_layernorm", &gir_part_mamba2, "mamba", .when = GIR_LINEAR_ATTENTION},
    {"post_attention_layernorm", &granite_mlp, "shared_mlp"},
    {NULL, &gir_part_experts, "block_sparse_moe", .when = "sparse", .is_parallel = true},
    {0},
};

static void adjust_granite(gir_tower *t) {
  if (!gir_word_is(t, "position_embedding_type", "rope"))
    gir_define(t, "lacks_rope:true");
}

static gir_value build_lfm2_mlp(gir_tower *t, gir_value x) {
  int64_t width = gir_size(t, "intermediate_size");
  gir_value gate = gir_linear(t, "w1", x, width, false);
  x = gir_gate(t, gate, gir_linear(t, "w3", x, width, false), 0);
  return gir_linear(t, "w2", x, t->width, false);
}

static const gir_sublayer lfm2_layer[] = {
    {"operator_norm", &gir_part_attention, "self_attn", .when = "!conv"},
    {"operator_norm", &gir_part_short_conv, "conv", .when = "conv"},
    {"ffn_norm", &(const gir_part){build_lfm2_mlp}, "feed_forward", .when = "dense"},
    {"ffn_norm", &gir_part_experts, "feed_forward", .when = "sparse"},
    {0},
};

/* As in Llama's own code, the MLP's width is two thirds of the stated one, scaled and rounded up.
 */
static void adjust_lfm2(gir_tower *t) {
  int64_t width = gir_count_or(t, "block_ff_dim", gir_size(t, "intermediate_size"));
  if (gir_flag(t, "block_auto_adjust_ff_dim")) {
    double scaled = floor(gir_limit(t, "block_ffn_dim_multiplier") * floor(2 * (double)width / 3));
    int64_t multiple = gir_size(t, "block_multiple_of");
    width = scaled > 0 ? gir_ceil_div((int64_t)fmin(scaled, INT32_MAX), multiple) * multiple
                       : 2 * width / 3;
  }
  gir_define(t, "intermediate_size:%" PRId64, width);
}

static void plan_lfm2(gir_tower *t) {
  if (gir_setting(t, "layer_types")->count || gir_json_is_null(gir_setting(t, "full_attn_idxs")))
    return;
  GIR_FOR_EACH_LAYER (t)
    t->layer->type = gir_lists(t, "full_attn_idxs", t->layer->index) ? GIR_FULL_ATTENTION : "conv";
}

static void adjust_lfm2_moe(gir_tower *t) {
  if (gir_flag(t, "use_expert_bias"))
    gir_define(t, "correction:buffer");
}

/* clang-format off */
/* These keys only say how the weights start, or choose among kernels with the same result. */
#define MAMBA_TUNING                                                                               \
  " time_step_min|mamba_dt_min= time_step_max|mamba_dt_max= time_step_floor|mamba_dt_init_floor= " \
  "time_step_scale= time_step_init_scheme= rescale_prenorm_residual= use_mambapy= "                \
  "use_associative_scan= use_mamba_kernels= num_logits_to_keep= calc_logits_for_entire_prompt= "
#define MAMBA_KEYS                                                                                 \
  MAMBA_TUNING "mamba_d_conv=4 mamba_expand=2 mamba_conv_bias=true mamba_proj_bias=false "         \
  "mamba_out_bias<mamba_proj_bias mamba_hidden_act<hidden_act "
#define MAMBA2_KEYS                                                                                \
  MAMBA_KEYS "mamba_n_heads=128 mamba_d_head=auto mamba_n_groups=1 mamba_d_state=256 "             \
  "mamba_chunk_size=256 time_step_limit= "
#define PURE_MAMBA                                                                                 \
  MAMBA_TUNING "norm:rms norm_eps<layer_norm_epsilon layer_norm_epsilon=1e-5 hidden_act=silu "     \
  "mamba_hidden_act<hidden_act mamba_d_conv|conv_kernel=4 mamba_expand|expand=2 "                  \
  "mamba_conv_bias|use_conv_bias=true mamba_proj_bias|use_bias=false "                             \
  "mamba_out_bias<mamba_proj_bias mamba_dt_rank|time_step_rank=auto residual_in_fp32=true "        \
  "rms_norm:true fused_add_norm= pad_vocab_size_multiple= d_inner= d_model= n_layer= layer_types= "\
  "local_layer_type:linear_attention "
#define MAMBA_MODULES "embed_tokens=embeddings final_norm=norm_f "
#define LIKE_LFM2                                                                                  \
  GIR_ROTARY "rope_theta=1e6 theta= norm:rms norm_eps=1e-5 hidden_act:silu head_dim= layer_types= " \
  "tie_word_embeddings|tie_embedding=true use_qk_norm:true conv_bias=false conv_L_cache=3 "
#define LFM2_MODULES                                                                               \
  GIR_LLAMA_MODULES "final_norm=embedding_norm o_proj=out_proj q_norm=q_layernorm k_norm=k_layernorm "

const gir_family gir_hybrid_families[] = {
    {"mamba",
     PURE_MAMBA "vocab_size=50280 hidden_size=768 num_hidden_layers=32 tie_word_embeddings=true "
     "mamba_d_state|state_size=16 mamba_d_ssm|intermediate_size=",
     MAMBA_MODULES "model=backbone", mamba_layer, GIR_LINEAR_ATTENTION,
     .build_layer = build_mamba_layer},
    {"mamba2",
     PURE_MAMBA "vocab_size=32768 hidden_size=4096 num_hidden_layers=64 tie_word_embeddings=false "
     "mamba_d_state|state_size=128 mamba_n_heads|num_heads=128 mamba_d_head|head_dim=64 "
     "mamba_n_groups|n_groups=8 mamba_chunk_size|chunk_size=256 time_step_limit= "
     "mamba_rms_norm:true intermediate_size= norm_before_gate=",
     MAMBA_MODULES "model=backbone", mamba2_layer, GIR_LINEAR_ATTENTION,
     .build_layer = build_mamba_layer},
    {"jamba",
     GIR_LIKE_LLAMA GIR_SIZES(65536, 4096, 14336, 32, 32, 8, 262144) MAMBA_KEYS
     "lacks_rope:true mamba_d_state=16 mamba_dt_rank=auto mamba_inner_norms:true "
     "num_experts|num_local_experts=16 num_experts_per_tok=2 expert_layer_period=2 "
     "expert_layer_offset=1 attn_layer_period=8 attn_layer_offset=4 layers_block_type= "
     "layers_num_experts=",
     GIR_LLAMA_MODULES "final_norm=final_layernorm gate=router", jamba_layer, GIR_LINEAR_ATTENTION,
     .plan = plan_jamba},
    {"nemotron_h",
     GIR_LIKE_LLAMA GIR_SIZES(131072, 4096, 21504, 4, 32, 8, 4096) MAMBA_TUNING
     "tie_word_embeddings:false lacks_rope:true partial_rotary_factor= layer_norm_epsilon=1e-5 "
     "norm_eps<layer_norm_epsilon head_dim=128 attention_head_dim= attention_bias= "
     "sliding_window= ignores_window:true layer_types|layers_block_type= "
     "hybrid_override_pattern=ME*- residual_in_fp32= hidden_act<mlp_hidden_act "
     "mlp_hidden_act=relu2 mlp_bias=false lacks_gate:true mamba_hidden_act=silu "
     "mamba_n_heads|mamba_num_heads=128 mamba_d_head|mamba_head_dim=64 "
     "mamba_d_state|ssm_state_size=128 mamba_n_groups|n_groups=8 mamba_d_conv|conv_kernel=4 "
     "mamba_chunk_size|chunk_size=128 mamba_conv_bias|use_conv_bias=true use_bias=false "
     "mamba_proj_bias<use_bias mamba_out_bias<use_bias time_step_limit|mamba_dt_limit= "
     "mamba_rms_norm:true expand|mamba_expand= mamba_state_dim= mamba_num_groups= "
     "mamba_ssm_cache_dtype= num_experts|n_routed_experts|num_local_experts=8 "
     "num_experts_per_tok=2 moe_intermediate_size=7688 moe_latent_size= n_shared_experts= "
     "shared_expert_intermediate_size|moe_shared_expert_intermediate_size=7688 "
     "moe_shared_expert_overlap= scoring_func:sigmoid router_dtype:f32 correction:buffer "
     "mixes_in_f32:true n_group=1 topk_group=1 norm_topk_prob=true routed_scaling_factor=1 "
     "num_nextn_predict_layers= mtp_layers_block_type= mtp_hybrid_override_pattern= mtp_repeats:2",
     MAMBA_MODULES, nemotron_layer, GIR_LINEAR_ATTENTION " mlp moe",
     .ignored_keys = "mamba_proj_bias norm_eps tie_word_embeddings",
     .adjust = adjust_nemotron, .plan = plan_nemotron},
    {"falcon_h1",
     GIR_LIKE_LLAMA GIR_SIZES(128000, 4096, 14336, 32, 32, 8, 8192) GIR_ATTENTION_BIAS(false)
     MAMBA2_KEYS "rms_norm_eps=1e-5 mlp_bias=false mamba_d_ssm=1024 mamba_rms_norm=false "
     "mamba_norm_before_gate=true mamba_out_bias<projectors_bias projectors_bias=false "
     "logit_scale|lm_head_multiplier=1 embedding_multiplier=1 key_multiplier=1 mlp_multipliers= "
     "attention_in_multiplier=1 attention_out_multiplier=1 ssm_in_multiplier=1 "
     "ssm_out_multiplier=1 ssm_multipliers=[1,1,1,1,1] mamba_use_mlp:true mlp_expansion_factor=",
     "final_norm=final_layernorm", falcon_layer, "hybrid"},
    {"granitemoehybrid",
     GIR_LIKE_GRANITE MAMBA2_KEYS "mamba_rms_norm:true layer_types|layers_block_type= "
     "local_layer_type:linear_attention position_embedding_type= shared_intermediate_size=1024 "
     "num_experts|num_local_experts=8 num_experts_per_tok=2 scores_chosen:true "
     "normalization_function:rmsnorm init_method=",
     "gate=router", granite_layer, GIR_LINEAR_ATTENTION,
     .adjust = adjust_granite, .plan = rename_layer_types},
    {"lfm2",
     LIKE_LFM2 GIR_SIZES(65536, 2560, 12288, 32, 32, 8, 128000)
     "full_attn_idxs= block_ff_dim= block_auto_adjust_ff_dim=true block_ffn_dim_multiplier=1 "
     "block_multiple_of=256 block_use_swiglu:true use_pos_enc:true block_dim= block_norm_eps= "
     "block_mlp_init_scale= block_out_init_scale= block_use_xavier_init= conv_dim= conv_dim_out= "
     "conv_use_xavier_init=",
     LFM2_MODULES, lfm2_layer, "conv", .adjust = adjust_lfm2, .plan = plan_lfm2},
    {"lfm2_moe",
     LIKE_LFM2 GIR_SIZES(65536, 2048, 7168, 32, 32, 8, 128000)
     "first_k_dense_replace|num_dense_layers=2 num_experts=32 num_experts_per_tok=4 "
     "moe_intermediate_size=1792 scoring_func:sigmoid use_expert_bias=true norm_topk_prob=true "
     "routed_scaling_factor=1",
     LFM2_MODULES "gate.e_score_correction_bias=expert_bias", lfm2_layer, "conv",
     .adjust = adjust_lfm2_moe},
    {0},
};
/* clang-format on */
