"""Decoders with attention and mixtures of experts."""

from families import Case
from families.dense import EITHER

QWEN = {"use_sliding_window": EITHER, "decoder_sparse_step": [1, 2], "mlp_only_layers": [[], [0]]}

CASES = [
    Case("mixtral", "MixtralForCausalLM"),
    Case(
        "qwen2_moe",
        "Qwen2MoeForCausalLM",
        QWEN | {"qkv_bias": EITHER, "max_window_layers": [2, 1, 4]},
    ),
    Case("qwen3_moe", "Qwen3MoeForCausalLM", QWEN),
]
