"""Decoders whose attention is indexed or compressed."""

import dataclasses

from families import Case, drawn_layers
from families.dense import rotary, yarn
from families.experts import DEEPSEEK, SPARSE, settle_latent
from families.stateful import DELTA_NET
from families.vision import QWEN3, QWEN_WIDTHS, cut_into_patches, part, qwen, wrapper

DENSELY = "transformers attends to every key, under a mask"
# With few heads, many keys have a score of 0, and PyTorch's choice among equals is arbitrary.
INDEXER = {"index_n_heads": [24, 32], "index_head_dim": [16, 8], "index_topk": [4, 8, 100]}
LIGHTNING = DEEPSEEK | INDEXER | {"q_lora_rank": [24, 12]}
SHARING = {
    "num_hidden_layers": [3, 5],
    "index_topk_freq": [2, 1, 3],
    "index_skip_topk_offset": [1, 2],
}
HYPER = {"hc_mult": [3, 2], "hc_sinkhorn_iters": [3, 1], "swiglu_limit": [0.5, 10.0]}

MINIMAX = {
    "num_hidden_layers": [3, 2],
    "dense_intermediate_size": [56, 16],
    "shared_intermediate_size": [24, 8],
    "swiglu_limit": [0.5, 7.0],
    "index_head_dim": [24, 32],
    "rope_parameters": rotary(0.5, 1.0)["rope_parameters"],
}
QWEN4 = DELTA_NET | {
    "hidden_act": None,
    "hc_count": [3, 2],
    "hc_lowrank": [10, 6],
    "indexer_n_heads": [24, 32],
    "indexer_head_dim": [24, 32],
    "indexer_budget": [4, 8, 100],
    "indexer_compress_ratio": [2, 4, 1],
    "output_gate_type": [None, "sigmoid"],
}
NGRAMS = {
    "ple_layer_ids": [[1], []],
    "ple_embed_dim": [24, 48],
    "ple_conv_kernel_size": [3, 2],
    "ngram_size": [3, 2, 4],
    "heads_per_ngram": [2, 4],
    "ngram_vocab_size_base": [50, 24],
    "make_ngram_vocab_size_divisible_by": [16, 1],
    "split_ngram_parts": [3, 1],
    "eos_token_id": [5, [7, 3]],
}
GLM5 = {key: values for key, values in LIGHTNING.items() if "rope" not in key} | HYPER
GLM5 |= {
    "first_k_dense_replace": None,
    "num_hidden_layers": [3, 4],
    "index_kpool": [2, 4, 1],
    "linear_head_dim": [8, 12],
    "linear_num_heads": [2, 4],
    "linear_conv_kernel_dim": [4, 2],
    "linear_lower_bound": [-5.0, None],
    "index_kpool_always_select_tail": [True],
}
HYBRID = drawn_layers("layer_types", "linear_attention", "indexed_attention")


def settle_minimax(keys, chance):
    """In the published spelling, which is saved in another."""
    keys = keys.get("text_config", keys)
    others = keys["num_hidden_layers"] - 2
    keys["moe_layer_freq"] = [0, 1, *chance.choices([0, 1], k=others)]
    keys["sparse_attention_config"] = {
        "sparse_attention_freq": [0, 1, *chance.choices([0, 1], k=others)],
        "sparse_num_index_heads": keys["num_key_value_heads"],
        "sparse_block_size": chance.choice([2, 3]),
        "sparse_topk_blocks": chance.choice([2, 3]),
        "sparse_local_block": chance.choice([1, 0]),
    }


def settle_glm5(keys, chance):
    for settle in settle_latent, SPARSE, HYBRID:
        settle(keys, chance)
    keys["vision_config"]["out_hidden_size"] = keys["text_config"]["hidden_size"]
    keys = keys["text_config"]
    keys["layer_types"][2] = "indexed_attention"
    keys["indexer_types"] = ["full"] * keys["num_hidden_layers"]
    keys["indexer_types"][2] = chance.choice(["shared", "full"])


def settle_compressed(keys, chance):
    drawn_layers("compress_ratios", 4, 128, 0)(keys, chance)


def qwen4(model_type, stem, keys):
    case = qwen(model_type, stem, QWEN3, part("text_config", keys), settle_text=HYBRID)
    return dataclasses.replace(case, other_flops=DENSELY)


PATCHES = QWEN_WIDTHS | {"patch_size": [2, 3], "temporal_patch_size": [2, 1]}
GLM5_TOWER = PATCHES | {
    "depth": [2, 3],
    "num_heads": [2, 4],
    "attention_bias": [True, False],
    "projection_intermediate_size": [20, 36],
    "swiglu_limit": [0.5, 10.0],
}

CASES = [
    Case(
        "deepseek_v32",
        "DeepseekV32ForCausalLM",
        LIGHTNING,
        settle=settle_latent,
        other_flops=DENSELY,
    ),
    Case(
        "glm_moe_dsa",
        "GlmMoeDsaForCausalLM",
        LIGHTNING | SHARING,
        settle=settle_latent,
        other_flops=DENSELY,
    ),
    Case(
        "deepseek_v4",
        "DeepseekV4ForCausalLM",
        INDEXER
        | HYPER
        | {
            "num_hidden_layers": [3, 4],
            "num_key_value_heads": [1],
            "intermediate_size": None,
            "index_topk": [2, 3, 100],
            "q_lora_rank": [24, 12],
            "qk_rope_head_dim": [4, 8],
            "o_groups": [2, 1],
            "o_lora_rank": [12, 8],
            "num_hash_layers": [1, 0, 2],
            "compress_rate_csa": [2, 4, 3],
            "compress_rate_hca": [5, 128],
            "scoring_func": ["sqrtsoftplus", "sigmoid"],
            "rope_scaling": [{k: v for k, v in yarn().items() if k != "rope_theta"}, None],
        },
        settle=settle_compressed,
        other_flops=DENSELY,
    ),
    Case(
        "minimax_m3_vl_text",
        "MiniMaxM3VLForCausalLM",
        MINIMAX,
        settle=settle_minimax,
        other_flops=DENSELY,
    ),
    Case("qwen4_text", "Qwen4ForCausalLM", QWEN4, settle=HYBRID, other_flops=DENSELY),
    Case(
        "qwen4_moe_text", "Qwen4MoeForCausalLM", QWEN4 | NGRAMS, settle=HYBRID, other_flops=DENSELY
    ),
    qwen4("qwen4", "Qwen4", QWEN4),
    qwen4("qwen4_moe", "Qwen4Moe", QWEN4 | NGRAMS),
    wrapper(
        "glm5_next",
        "Glm5Next",
        part("text_config", GLM5),
        cut_into_patches,
        GLM5_TOWER,
        settle=settle_glm5,
        other_flops=DENSELY,
    ),
    wrapper(
        "minimax_m3_vl",
        "MiniMaxM3Sparse",
        part("text_config", MINIMAX) | {"projector_hidden_size": [20, 36]},
        cut_into_patches,
        PATCHES | {"num_hidden_layers": [2, 3], "num_attention_heads": [2, 1]},
        token="image_token_index",
        settle=settle_minimax,
        stored_as_built=True,
        other_flops=DENSELY,
    ),
]
