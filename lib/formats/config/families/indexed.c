/* Decoders whose attention is indexed or compressed. */
#include "formats/config/families/rows.h"

#include "formats/config/parts/indexed.h"
#include "formats/config/parts/mixing.h"
#include "formats/config/parts/streams.h"

static const gir_sublayer lightning_layer[] = {
    {"input_layernorm", &gir_part_indexed_latent_attention, "self_attn",
     .when = "!linear_attention"},
    {"input_layernorm", &gir_part_kimi_delta_attention, "self_attn", .when = GIR_LINEAR_ATTENTION},
    {"post_attention_layernorm", &gir_part_feed_forward, "mlp"},
    {0},
};

static const gir_sublayer minimax_layer[] = {
    {"input_layernorm", &gir_part_attention, "self_attn", .when = GIR_FULL_ATTENTION},
    {"input_layernorm", &gir_part_block_indexed_attention, "self_attn",
     .when = GIR_INDEXED_ATTENTION},
    {"post_attention_layernorm", &gir_part_feed_forward, "mlp"},
    {0},
};

static const gir_sublayer compressed_layer[] = {
    {"input_layernorm", &gir_part_compressed_attention, "self_attn"},
    {"post_attention_layernorm", &gir_part_experts, "mlp"},
    {0},
};

static const gir_sublayer qwen4_layer[] = {
    {"attn_hyper_connection", &gir_part_pooled_indexed_attention, "self_attn",
     .when = "!linear_attention"},
    {"attn_hyper_connection", &gir_part_gated_delta_net, "linear_attn",
     .when = GIR_LINEAR_ATTENTION},
    {"mlp_hyper_connection", &gir_part_feed_forward, "mlp"},
    {0},
};

static void adjust_minimax(gir_tower *t) {
  gir_take_sizes(t, "sparse_attention_config",
                 "index_n_heads=sparse_num_index_heads index_head_dim=sparse_index_dim "
                 "index_block_size=sparse_block_size index_topk_blocks=sparse_topk_blocks "
                 "index_local_blocks=sparse_local_block");
}

/* A published config marks the layers of each kind with a 1. */
static void plan_minimax(gir_tower *t) {
  const gir_json *marks =
      gir_json_member(gir_setting(t, "sparse_attention_config"), "sparse_attention_freq");
  GIR_FOR_EACH_LAYER (t) {
    const gir_json *mark = gir_json_item(marks, (size_t)t->layer->index);
    if (!gir_setting(t, "layer_types")->count && gir_config_count(t->model, mark, 0))
      t->layer->type = GIR_INDEXED_ATTENTION;
    if (!gir_setting(t, "mlp_layer_types")->count && gir_setting(t, "moe_layer_freq")->count)
      t->layer->is_sparse = gir_count(t, "moe_layer_freq") != 0;
  }
}

static void adjust_deepseek_v4(gir_tower *t) {
  gir_take_sizes(t, "compress_rates",
                 "usual_csa=" GIR_COMPRESSED_SPARSE " usual_hca=" GIR_HEAVILY_COMPRESSED);
  gir_define(t, "%s.compress_rate:%" PRId64 " %s.compress_rate:%" PRId64, GIR_COMPRESSED_SPARSE,
             gir_count_or(t, "compress_rate_csa", gir_size(t, "usual_csa")), GIR_HEAVILY_COMPRESSED,
             gir_count_or(t, "compress_rate_hca", gir_size(t, "usual_hca")));
}

/* A published config names each layer's type by its usual rate. */
static const char *type_by_rate(gir_tower *t) {
  enum { SPARSE_RATE = 4, HEAVY_RATE = 128 };
  int64_t rate = gir_count(t, "compress_ratios"), index = t->layer->index;
  if (!gir_setting(t, "compress_ratios")->count)
    rate = index > 1 && index % 2 ? SPARSE_RATE : HEAVY_RATE;
  if (rate != 0 && rate != SPARSE_RATE && rate != HEAVY_RATE)
    gir_config_fail(t->model, "'compress_ratios' may list 0, 4 and 128, not %" PRId64, rate);
  return rate == 0             ? GIR_SLIDING_ATTENTION
         : rate == SPARSE_RATE ? GIR_COMPRESSED_SPARSE
                               : GIR_HEAVILY_COMPRESSED;
}

static void plan_deepseek_v4(gir_tower *t) {
  GIR_FOR_EACH_LAYER (t) {
    t->layer->type = gir_setting(t, "layer_types")->count ? t->layer->type : type_by_rate(t);
    if (gir_layer_is(t, GIR_FULL_ATTENTION) || !gir_count(t, "sliding_window"))
      gir_config_fail(t->model, "every layer of deepseek_v4 needs a 'sliding_window'");
  }
}

static void adjust_qwen4(gir_tower *t) {
  gir_define(t, "linear_gate_act<%s",
             *gir_word(t, "output_gate_type") ? "output_gate_type" : "hidden_act");
}

static void adjust_glm5(gir_tower *t) {
  const gir_json *linear = gir_setting(t, "linear_attn_config");
  const gir_json *bound = gir_json_member(linear, "gate_lower_bound");
  gir_take_sizes(t, "linear_attn_config", GIR_KIMI_LINEAR_SIZES);
  if (bound->kind == GIR_JSON_NUMBER)
    gir_define(t, "linear_lower_bound:%s", bound->text);
  else if (*bound->key)
    gir_define(t, "linear_lower_bound:");
  if (!gir_json_is_null(linear) && gir_json_is_null(gir_setting(t, "linear_lower_bound")) &&
      gir_config_flag(t->model, gir_json_member(linear, "safe_gate"), true))
    gir_define(t, "linear_lower_bound:-5");
}

/* clang-format off */
#define LIGHTNING(heads)                                                                           \
  GIR_LIKE_LLAMA GIR_LATENT_ATTENTION GIR_DEEPSEEK_ROUTER                                          \
  "num_experts|n_routed_experts|num_local_experts=256 num_experts_per_tok=8 "                      \
  "moe_intermediate_size=2048 routed_scaling_factor=2.5 first_k_dense_replace=3 mlp_layer_types= " \
  "rope_interleave:true index_topk=2048 index_head_dim=128 index_n_heads=" #heads " "
#define SHARES_INDEXERS                                                                            \
  " indexer_types= index_topk_pattern= index_topk_freq=1 index_skip_topk_offset=2 "                \
  "index_share_for_mtp_iteration= indexer_rope_interleave:true moe_router_dtype:float32 "
#define HYPER_CONNECTIONS " hc_mult=4 hc_eps=1e-6 hc_sinkhorn_iters=20 "
#define HYPER_HOOKS .build_layer = gir_build_hyper_layer, .build_layers = gir_build_hyper_layers

#define LIKE_QWEN4(heads)                                                                          \
  GIR_LIKE_QWEN3_5 "partial_rotary_factor=1 output_gate_type= hc_count=4 hc_lowrank=320 "          \
  "lacks_final_norm:true index_n_heads|indexer_n_heads=" #heads " indexer_kv_heads:1 "             \
  "index_head_dim|indexer_head_dim=256 index_topk|indexer_budget=2048 "                            \
  "index_kpool|indexer_compress_ratio=4 index_kpool_always_select_tail:true "                      \
  "num_mtp_layers= mtp_layer_types= mtp= "
#define QWEN4_ROW                                                                                  \
  GIR_LLAMA_MODULES "shared_experts=shared_expert", qwen4_layer,                                   \
  GIR_LINEAR_ATTENTION " " GIR_INDEXED_ATTENTION, .adjust = adjust_qwen4,                          \
  .build_layer = gir_build_gated_layer, .build_layers = gir_build_gated_layers

const gir_family gir_indexed_families[] = {
    {"deepseek_v32",
     LIGHTNING(64) GIR_SIZES(129280, 7168, 18432, 61, 128, 128, 163840)
     "n_group=8 topk_group=4 index_rope_style:split",
     GIR_LLAMA_MODULES, lightning_layer, GIR_INDEXED_ATTENTION, "mlp_bias"},
    {"glm_moe_dsa",
     LIGHTNING(32) GIR_SIZES(154880, 6144, 12288, 78, 64, 64, 202752) SHARES_INDEXERS
     "rms_norm_eps=1e-5 q_lora_rank=2048 qk_nope_head_dim=192 v_head_dim=256",
     GIR_LLAMA_MODULES, lightning_layer, GIR_INDEXED_ATTENTION, "mlp_bias"},
    {"glm5_next_text",
     LIGHTNING(32) GIR_SIZES(154880, 4096, 12288, 45, 64, 64, 1048576) SHARES_INDEXERS
     GIR_CLAMPS_SWIGLU(10) HYPER_CONNECTIONS
     "rms_norm_eps=1e-5 latent_norm_eps: lacks_rope:true mla_use_nope:true qk_rope_head_dim:0 "
     "qk_nope_head_dim=256 v_head_dim=256 floors_head_dim:true num_experts=288 "
     "first_k_dense_replace:3 averages_streams:true index_kpool=16 "
     "index_kpool_always_select_tail=true local_layer_type:linear_attention full_every:4 "
     "linear_attn_config= linear_head_dim=128 linear_num_heads=64 linear_conv_kernel_dim=4 "
     "linear_lower_bound=-5 linear_gate_act:sigmoid has_flat_decay_rates:true",
     GIR_LLAMA_MODULES "norm=o_norm", lightning_layer,
     GIR_LINEAR_ATTENTION " " GIR_INDEXED_ATTENTION, "first_k_dense_replace", .adjust = adjust_glm5, HYPER_HOOKS},

    {"minimax_m3_vl_text",
     GIR_LIKE_LLAMA GIR_SIZES(200064, 6144, 3072, 60, 64, 4, 524288) GIR_PARTLY_ROTARY(1)
     GIR_MORE_TOKENS GIR_CLAMPS_SWIGLU(7)
     "norm:offset_rms head_dim=128 use_qk_norm:true rope_theta=5e6 rotary_dim= fuses_gate:true "
     "swiglu_alpha=1.702 dense_intermediate_size=12288 num_experts|num_local_experts=128 "
     "num_experts_per_tok=4 shared_expert_intermediate_size|shared_intermediate_size=3072 "
     "runs_shared_first:true scoring_func:sigmoid correction:buffer norm_topk_prob:true "
     "mixes_in_f32:true routed_scaling_factor=2 mlp_layer_types= moe_layer_freq= "
     "sparse_attention_config= index_n_heads=4 index_head_dim=128 index_block_size=128 "
     "index_topk_blocks=16 index_local_blocks=1 use_gemma_norm:true use_routing_bias:true "
     "qk_norm_type:per_head num_mtp_modules=",
     GIR_LLAMA_MODULES, minimax_layer, GIR_INDEXED_ATTENTION, "n_shared_experts",
     .adjust = adjust_minimax, .plan = plan_minimax},

    {"deepseek_v4",
     GIR_LIKE_LLAMA GIR_SIZES(129280, 4096, 2048, 43, 64, 1, 1048576) GIR_MORE_TOKENS
     GIR_CLAMPS_SWIGLU(10) HYPER_CONNECTIONS
     "head_dim=512 q_lora_rank=1024 o_groups=8 o_lora_rank=1024 sliding_window=128 mlp_bias=false "
     "partial_rotary_factor= qk_rope_head_dim= rope_style:pairs rope_in_f32:operands "
     "lacks_rope_scale:true rope_key:compress sliding_attention.rope_key:main "
     "sliding_attention.rope_scaling:{} compress_rope_theta=160000 "
     GIR_COMPRESSED_SPARSE ".rope_theta<compress_rope_theta "
     GIR_HEAVILY_COMPRESSED ".rope_theta<compress_rope_theta "
     "compress_ratios= compress_rates= compress_rate_csa= compress_rate_hca= usual_csa:4 "
     "usual_hca:128 index_n_heads=64 index_head_dim=128 index_topk=512 "
     "moe_intermediate_size|intermediate_size=2048 "
     "num_experts|n_routed_experts|num_local_experts=256 num_experts_per_tok=6 n_shared_experts:1 "
     "scoring_func=sqrtsoftplus router_dtype:model correction:buffer norm_topk_prob:true "
     "routed_scaling_factor=1.5 topk_method:noaux_tc mlp_layer_types= num_hash_layers=3 "
     "expert_dtype=",
     GIR_LLAMA_MODULES, compressed_layer, GIR_COMPRESSED_SPARSE " " GIR_HEAVILY_COMPRESSED,
     "attention_bias n_shared_experts norm_topk_prob", .adjust = adjust_deepseek_v4,
     .plan = plan_deepseek_v4, HYPER_HOOKS},

    {"qwen4_text", LIKE_QWEN4(16) GIR_SIZES(248320, 2048, 12288, 40, 16, 2, 32768), QWEN4_ROW},
    {"qwen4_moe_text",
     LIKE_QWEN4(4) GIR_SIZES(248320, 2048, , 40, 16, 2, 32768) GIR_QWEN_EXPERTS
     "num_experts=512 num_experts_per_tok=10 norm_topk_prob=true ple_layer_ids= ple_embed_dim= "
     "ple_conv_kernel_size=4 ple_activation:silu ngram_size=3 heads_per_ngram=8 eos_token_id= "
     "ngram_vocab_size_base=20000000 make_ngram_vocab_size_divisible_by=128 seed= "
     "split_ngram_parts= number_of_conv_states=",
     QWEN4_ROW},
    {0},
};
/* clang-format on */
