/* Decoders with latent attention and mixtures of experts. */
#include "formats/config/families/rows.h"

static const gir_sublayer latent_layer[] = {
    {"input_layernorm", &gir_part_latent_attention, "self_attn"},
    {"post_attention_layernorm", &gir_part_feed_forward, "mlp"},
    {0},
};

/* clang-format off */
#define LIKE_DEEPSEEK_V3                                                                           \
  GIR_LIKE_LLAMA GIR_SIZES(129280, 7168, 18432, 61, 128, 128, 4096) GIR_LATENT_ATTENTION           \
  GIR_DEEPSEEK_ROUTER "num_experts|n_routed_experts|num_local_experts=256 "                        \
  "num_experts_per_tok=8 moe_intermediate_size=2048 n_group=8 topk_group=4 "                       \
  "routed_scaling_factor=2.5 first_k_dense_replace=3 rope_interleave=true "

const gir_family gir_latent_families[] = {
    {"deepseek_v2",
     GIR_LIKE_LLAMA GIR_SIZES(102400, 4096, 11008, 32, 32, , 2048) GIR_LATENT_ATTENTION
     GIR_DEEPSEEK_ROUTER "num_experts|n_routed_experts=64 num_experts_per_tok= "
     "moe_intermediate_size=1407 n_shared_experts=2 n_group= topk_group= topk_method=greedy "
     "scoring_func:softmax correction: norm_topk_prob:false first_k_dense_replace=0 "
     "mlp_bias=false rope_style:complex",
     GIR_LLAMA_MODULES, latent_layer, .ignored_keys = "norm_topk_prob"},
    {"deepseek_v3", LIKE_DEEPSEEK_V3, GIR_LLAMA_MODULES, latent_layer},
    {"kimi_k2", LIKE_DEEPSEEK_V3, GIR_LLAMA_MODULES, latent_layer},
    {"glm4_moe_lite",
     LIKE_DEEPSEEK_V3 GIR_SIZES(154880, 2048, 10240, 47, 20, 20, 202752)
     "rms_norm_eps=1e-5 q_lora_rank=768 qk_nope_head_dim=192 v_head_dim=256 num_experts=64 "
     "num_experts_per_tok=4 moe_intermediate_size=1536 n_group=1 topk_group=1 "
     "routed_scaling_factor=1.8 first_k_dense_replace:1 mlp_layer_types=",
     GIR_LLAMA_MODULES, latent_layer},
    {"mistral4",
     LIKE_DEEPSEEK_V3 GIR_SIZES(131072, 4096, 12288, 36, 32, 32, 1048576)
     "q_lora_rank=1024 kv_lora_rank=256 qk_nope_head_dim=64 num_experts=128 "
     "num_experts_per_tok=4 n_group=1 topk_group=1 routed_scaling_factor=1 first_k_dense_replace=0 "
     "scoring_func:softmax router_dtype:model correction: mixes_in_f32:false warms_queries:true "
     "rope_parameters={'type':'yarn','factor':128,'original_max_position_embeddings':8192,"
     "'mscale':1,'mscale_all_dim':1,'llama_4_scaling_beta':0.1}",
     GIR_LLAMA_MODULES, latent_layer},
    {0},
};
/* clang-format on */
