"""Decoders with linear attention, state-space layers or short convolutions."""

from families import Case, drawn_layers
from families.dense import EITHER
from families.experts import LATENT

LINEAR = drawn_layers("layer_types", "linear_attention", "full_attention")
CONVOLVED = drawn_layers("layer_types", "conv", "full_attention")
DELTA_NET = {
    "linear_conv_kernel_dim": [4, 2],
    "linear_key_head_dim": [8, 4],
    "linear_value_head_dim": [6, 8],
    "linear_num_key_heads": [2, 1],
    "linear_num_value_heads": [4, 2, 6],
    "hidden_act": ["silu", "silu", "gelu"],
    "full_attention_interval": [2],
}
MAMBA = {
    "state_size": [4, 8],
    "conv_kernel": [4, 3],
    "use_bias": [False, True],
    "use_conv_bias": EITHER,
    "residual_in_fp32": EITHER,
}
PREFIXED = {
    "mamba_d_state": [4, 8],
    "mamba_d_conv": [4, 2],
    "mamba_expand": [2, 1, 3],
    "mamba_conv_bias": EITHER,
    "mamba_proj_bias": [False, True],
}
PREFIXED_2 = PREFIXED | {
    "mamba_n_heads": [4, 8],
    "mamba_n_groups": [2, 1],
    "mamba_chunk_size": [5, 16],
}
# Published configs have these keys too, which transformers passes over.
FIRST_MAMBA = {"fused_add_norm": [True], "rms_norm": [True], "pad_vocab_size_multiple": [8]}
MULTIPLIER = [0.7, 1.0, 1.5]


def sometimes(settle):
    return lambda keys, chance: chance.random() < 0.5 and settle(keys, chance)


def settle_mamba2(keys, _):
    keys["num_heads"] = keys["expand"] * keys["hidden_size"] // keys["head_dim"]


def settle_jamba(keys, chance):
    keys["attn_layer_offset"] = chance.randrange(2)
    keys["num_experts_per_tok"] = min(keys["num_experts_per_tok"], keys["num_experts"])


def settle_nemotron(keys, chance):
    """In each of the three spellings of its layers."""
    pattern = "M*E-" + "".join(chance.choices("M*E-", k=chance.randrange(3)))
    names = chance.choice([None, ["mamba", "attention"], ["linear_attention", "full_attention"]])
    if names:
        keys["layers_block_type"] = [[*names, "moe", "mlp"]["M*E-".index(c)] for c in pattern]
    else:
        keys["hybrid_override_pattern"] = pattern


def settle_granite(keys, chance):
    names = chance.choice([["mamba", "attention"], ["linear_attention", "full_attention"]])
    drawn_layers("layer_types", *names)(keys, chance)


def settle_kimi(keys, chance):
    """As transformers saves it, or as it was published."""
    if chance.random() < 0.5:
        return LINEAR(keys, chance)
    linear = [1, *range(3, keys["num_hidden_layers"] + 1)]
    sizes = {"head_dim": 4, "num_heads": 6, "short_conv_kernel_size": 3}
    keys["linear_attn_config"] = sizes | {"full_attn_layers": [2], "kda_layers": linear}
    return None


CASES = [
    Case(
        "qwen3_next",
        "Qwen3NextForCausalLM",
        DELTA_NET | {"decoder_sparse_step": [1, 2], "mlp_only_layers": [[], [0]]},
        settle=sometimes(LINEAR),
    ),
    Case("qwen3_5_text", "Qwen3_5ForCausalLM", DELTA_NET, settle=sometimes(LINEAR)),
    Case("qwen3_5_moe_text", "Qwen3_5MoeForCausalLM", DELTA_NET, settle=sometimes(LINEAR)),
    Case(
        "kimi_linear",
        "KimiLinearForCausalLM",
        LATENT
        | {
            "linear_head_dim": [8, 4],
            "mla_use_nope": [True],
            "moe_router_activation_func": ["sigmoid"],
            "use_grouped_topk": [True],
            "linear_num_heads": [4, 2],
            "linear_conv_kernel_dim": [4, 2],
            "first_k_dense_replace": [1, 0, 2],
            "num_expert_group": [1, 2],
            "num_shared_experts": [1, 2],
            "moe_renormalize": EITHER,
            "num_experts": [8, 12],
            "num_local_experts": None,
            "norm_topk_prob": None,
        },
        settle=settle_kimi,
    ),
    Case(
        "mamba",
        "MambaForCausalLM",
        MAMBA | FIRST_MAMBA | {"expand": [2, 3], "time_step_rank": ["auto", 5]},
    ),
    Case(
        "mamba2",
        "Mamba2ForCausalLM",
        MAMBA
        | {
            "expand": [2, 1],
            "head_dim": [8, 4],
            "n_groups": [2, 1],
            "chunk_size": [5, 16],
            "norm_before_gate": [True],
            "time_step_limit": [[0.6, 1.0], [0.0, 1e30]],
        },
        settle=settle_mamba2,
    ),
    Case(
        "jamba",
        "JambaForCausalLM",
        PREFIXED
        | {
            "attn_layer_period": [2, 3],
            "expert_layer_period": [2, 3],
            "expert_layer_offset": [1, 0],
            "num_experts": [4, 1, 6],
            "mamba_dt_rank": ["auto", 5],
        },
        settle=settle_jamba,
    ),
    Case(
        "nemotron_h",
        "NemotronHForCausalLM",
        {
            "mamba_num_heads": [4, 6],
            "mamba_head_dim": [8, 4],
            "ssm_state_size": [4, 8],
            "n_groups": [2, 1],
            "conv_kernel": [4, 2],
            "chunk_size": [5, 16],
            "use_bias": [False, True],
            "mamba_proj_bias": [False, True],
            "use_conv_bias": EITHER,
            "moe_latent_size": [12, None],
            "moe_shared_expert_intermediate_size": [24, 8],
            "n_shared_experts": [1, 2],
            "n_group": [2, 1],
            "routed_scaling_factor": [2.5, 1.0],
        },
        settle=settle_nemotron,
    ),
    Case(
        "falcon_h1",
        "FalconH1ForCausalLM",
        PREFIXED_2
        | {
            "mamba_d_ssm": [24, None],
            "mamba_use_mlp": [True],
            "mlp_expansion_factor": [8],
            "mamba_rms_norm": EITHER,
            "mamba_norm_before_gate": [False, True],
            "projectors_bias": [False, True],
            "mlp_multipliers": [[0.5, 1.5], None],
            "ssm_multipliers": [[0.5, 0.7, 1.1, 1.3, 0.9], None],
        }
        | {
            f"{name}_multiplier": MULTIPLIER
            for name in [
                "lm_head",
                "embedding",
                "key",
                "ssm_in",
                "ssm_out",
                "attention_in",
                "attention_out",
            ]
        },
    ),
    Case(
        "granitemoehybrid",
        "GraniteMoeHybridForCausalLM",
        PREFIXED_2
        | {
            "num_local_experts": [6, 0, 4],
            "shared_intermediate_size": [24, 8],
            "normalization_function": ["rmsnorm"],
            "position_embedding_type": ["nope", "rope", None],
            "logits_scaling": MULTIPLIER,
        }
        | {f"{name}_multiplier": MULTIPLIER for name in ["embedding", "residual", "attention"]},
        settle=settle_granite,
    ),
    Case(
        "lfm2",
        "Lfm2ForCausalLM",
        {
            "conv_L_cache": [3, 4],
            "conv_bias": [False, True],
            "full_attn_idxs": [[1], [0]],
            "block_ff_dim": [50, 77],
            "block_use_swiglu": [True],
            "use_pos_enc": [True],
            "block_auto_adjust_ff_dim": EITHER,
            "block_ffn_dim_multiplier": [1.0, 1.3],
            "block_multiple_of": [8, 6],
        },
        settle=sometimes(CONVOLVED),
    ),
    Case(
        "lfm2_moe",
        "Lfm2MoeForCausalLM",
        {
            "conv_bias": [False, True],
            "num_dense_layers": [1, 0, 2],
            "use_expert_bias": EITHER,
            "routed_scaling_factor": [1.5, 1.0],
        },
        settle=CONVOLVED,
    ),
]
