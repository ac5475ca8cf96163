/* Decoders in which most layers have linear attention. */
#include "formats/config/families/rows.h"

#include "formats/config/parts/mixing.h"

static const gir_sublayer qwen_layer[] = {
    {"input_layernorm", &gir_part_attention, "self_attn", .when = GIR_FULL_ATTENTION},
    {"input_layernorm", &gir_part_gated_delta_net, "linear_attn", .when = GIR_LINEAR_ATTENTION},
    {"post_attention_layernorm", &gir_part_feed_forward, "mlp"},
    {0},
};

static const gir_sublayer kimi_layer[] = {
    {"input_layernorm", &gir_part_latent_attention, "self_attn", .when = GIR_FULL_ATTENTION},
    {"input_layernorm", &gir_part_kimi_delta_attention, "self_attn", .when = GIR_LINEAR_ATTENTION},
    {"post_attention_layernorm", &gir_part_feed_forward, "mlp"},
    {0},
};

static const gir_json *linear_key(gir_tower *t, const char *key) {
  const gir_json *group = gir_setting(t, "linear_attn_config");
  return gir_json_member(gir_config_group(t->model, group, GIR_JSON_BEGIN_OBJECT), key);
}

static void adjust_kimi(gir_tower *t) {
  gir_take_sizes(t, "linear_attn_config", GIR_KIMI_LINEAR_SIZES);
}

/* A published config lists the layers of each type, and counts them from 1. */
static void plan_kimi(gir_tower *t) {
  const gir_json *full =
      gir_config_group(t->model, linear_key(t, "full_attn_layers"), GIR_JSON_BEGIN_ARRAY);
  bool is_listed = !gir_json_is_null(full) && !gir_json_is_null(linear_key(t, "kda_layers"));
  if (gir_setting(t, "layer_types")->count)
    return;
  for (int64_t i = 0; i < t->layer_count; i++)
    t->layers[i].type = !is_listed && i && i % 4 == 0 ? GIR_FULL_ATTENTION : GIR_LINEAR_ATTENTION;
  GIR_FOR_EACH_JSON (item, full) {
    gir_json number = *item;
    number.key = full->key;
    int64_t layer = gir_config_count(t->model, &number, 0);
    if (layer < 1 || layer > t->layer_count)
      gir_config_fail(t->model, "'%s' lists layer %" PRId64 ", but they run from 1 to %" PRId64,
                      full->key, layer, t->layer_count);
    else if (is_listed)
      t->layers[layer - 1].type = GIR_FULL_ATTENTION;
  }
}

/* clang-format off */
#define QWEN_MODULES GIR_LLAMA_MODULES "shared_experts=shared_expert "

const gir_family gir_linear_families[] = {
    {"qwen3_next",
     GIR_LIKE_QWEN3_5 GIR_SIZES(151936, 2048, 5632, 48, 16, 2, 32768) GIR_QWEN_EXPERTS
     "fuses_linear_projections:true num_experts=512 num_experts_per_tok=10 norm_topk_prob=true "
     "decoder_sparse_step=1 mlp_only_layers=",
     QWEN_MODULES, qwen_layer, GIR_LINEAR_ATTENTION},
    {"qwen3_5_text",
     GIR_LIKE_QWEN3_5 GIR_SIZES(248320, 4096, 12288, 32, 16, 4, 32768),
     QWEN_MODULES, qwen_layer, GIR_LINEAR_ATTENTION},
    {"qwen3_5_moe_text",
     GIR_LIKE_QWEN3_5 GIR_SIZES(248320, 2048, , 40, 16, 2, 32768) GIR_QWEN_EXPERTS
     "num_experts=256 num_experts_per_tok=8 norm_topk_prob:true",
     QWEN_MODULES, qwen_layer, GIR_LINEAR_ATTENTION},
    {"kimi_linear",
     GIR_LIKE_LLAMA GIR_SIZES(163840, 2304, 9216, 27, 32, 32, 1048576) GIR_LATENT_ATTENTION
     GIR_DEEPSEEK_ROUTER "max_position_embeddings|model_max_length=1048576 rms_norm_eps=1e-5 "
     "q_lora_rank= lacks_rope:true mla_use_nope:true linear_attn_config= linear_head_dim=128 "
     "linear_num_heads=32 linear_conv_kernel_dim=4 linear_gate_act:sigmoid "
     "num_experts|num_local_experts=256 num_experts_per_tok|num_experts_per_token=8 "
     "moe_intermediate_size=1024 n_shared_experts|num_shared_experts=1 "
     "n_group|num_expert_group=1 norm_topk_prob|moe_renormalize=true routed_scaling_factor=2.446 "
     "moe_router_activation_func:sigmoid use_grouped_topk= first_k_dense_replace=1 "
     "mlp_layer_types= tie_word_embeddings:false",
     "norm=o_norm", kimi_layer, GIR_LINEAR_ATTENTION, .ignored_keys = "tie_word_embeddings",
     .adjust = adjust_kimi, .plan = plan_kimi},
    {0},
};
/* clang-format on */
