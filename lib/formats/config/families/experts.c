/* Decoders with attention and mixtures of experts. */
#include "formats/config/families/rows.h"

/* Every other one of the first layers has the window. */
static void plan_qwen2_moe(gir_tower *t) {
  if (gir_setting(t, "layer_types")->count)
    return;
  GIR_FOR_EACH_LAYER (t)
    if (t->layer->index % 2 || t->layer->index >= gir_count(t, "max_window_layers"))
      t->layer->type = GIR_FULL_ATTENTION;
}

/* clang-format off */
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
    {0},
};
/* clang-format on */
