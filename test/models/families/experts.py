"""Decoders with attention and mixtures of experts."""

from families import Case, drawn_layers
from families.dense import EITHER, GRANITE, WINDOWS, rotary, yarn

QWEN = {"use_sliding_window": EITHER, "decoder_sparse_step": [1, 2], "mlp_only_layers": [[], [0]]}
GROUPS = {"n_group": [2, 1], "topk_group": [1], "routed_scaling_factor": [2.5, 1.0]}
SHARED = {"n_shared_experts": [1, 2], "first_k_dense_replace": [1, 0, 2]}
LATENT = {
    "num_key_value_heads": [None],
    "head_dim": None,
    "q_lora_rank": [24, None, 12],
    "kv_lora_rank": [20, 8],
    "qk_nope_head_dim": [12, 8],
    "qk_rope_head_dim": [8, 4],
    "v_head_dim": [10, 16],
}
DEEPSEEK = LATENT | GROUPS | SHARED | {"rope_parameters": [yarn(), *rotary(1.0)["rope_parameters"]]}
SPARSE = drawn_layers("mlp_layer_types", "dense", "sparse")
LLAMA4 = {
    "attention_chunk_size": [5, 4, 100],
    "no_rope_layer_interval": [2, 3],
    "interleave_moe_layer_step": [2, 1],
    "intermediate_size_mlp": [56, 16],
    "attn_temperature_tuning": EITHER,
    "floor_scale": [3, 5],
}
STEP = {
    "num_local_experts": None,
    "num_sliding_attention_heads": [6, 4],
    "share_expert_dim": [24, 8],
    "moe_router_scaling_factor": [3.0, 1.0],
    "query_pre_attn_scalar": [9, None],
}


def settle_latent(keys, _):
    keys = keys.get("text_config", keys)
    keys["num_key_value_heads"] = keys["num_attention_heads"]


def settle_lite(keys, chance):
    settle_latent(keys, chance)
    SPARSE(keys, chance)


def settle_layers(keys, chance):
    WINDOWS(keys, chance)
    SPARSE(keys, chance)


def settle_step(keys, chance):
    settle_layers(keys, chance)
    keys = keys.get("text_config", keys)
    for key in "swiglu_limits", "swiglu_limits_shared":
        keys[key] = chance.choices([0.0, 0.5], k=keys["num_hidden_layers"])


CASES = [
    Case("mixtral", "MixtralForCausalLM"),
    Case(
        "qwen2_moe",
        "Qwen2MoeForCausalLM",
        QWEN | {"qkv_bias": EITHER, "max_window_layers": [2, 1, 4]},
    ),
    Case("qwen3_moe", "Qwen3MoeForCausalLM", QWEN),
    Case("olmoe", "OlmoeForCausalLM", {"clip_qkv": [0.8, None]}),
    Case("granitemoe", "GraniteMoeForCausalLM", GRANITE),
    Case("gpt_oss", "GptOssForCausalLM", {"swiglu_limit": [1.5, 7.0]}, settle=WINDOWS),
    Case(
        "llama4_text",
        "Llama4ForCausalLM",
        LLAMA4,
        other_flops="transformers runs every expert on every token",
    ),
    Case("glm4_moe", "Glm4MoeForCausalLM", GROUPS | SHARED | {"head_dim": [16, 8]}),
    Case("minimax_m2", "MiniMaxM2ForCausalLM", {"rotary_dim": [4, 8]}),
    Case(
        "ernie4_5_moe",
        "Ernie4_5_MoeForCausalLM",
        {
            "use_bias": EITHER,
            "moe_num_shared_experts": [2, 0],
            "moe_layer_start_index": [1, 0],
            "moe_layer_end_index": [-1, 1],
            "moe_layer_interval": [1, 2],
        },
    ),
    Case(
        "mimo_v2_flash",
        "MiMoV2FlashForCausalLM",
        GROUPS | {"head_dim": [12, 24], "v_head_dim": [8, 16], "num_key_value_heads": [1]},
        settle=settle_layers,
    ),
    Case(
        "deepseek_v2",
        "DeepseekV2ForCausalLM",
        DEEPSEEK | {"topk_method": ["group_limited_greedy", "greedy"], "num_experts": None},
        settle=settle_latent,
    ),
    Case(
        "deepseek_v3",
        "DeepseekV3ForCausalLM",
        DEEPSEEK | {"rope_interleave": EITHER},
        settle=settle_latent,
    ),
    Case("kimi_k2", "DeepseekV3ForCausalLM", DEEPSEEK, "deepseek_v3", settle_latent),
    Case("glm4_moe_lite", "Glm4MoeLiteForCausalLM", LATENT | GROUPS, settle=settle_lite),
    Case(
        "mistral4",
        "Mistral4ForCausalLM",
        DEEPSEEK | {"rope_parameters": [yarn(llama_4_scaling_beta=0.3)]},
        settle=settle_latent,
    ),
]
