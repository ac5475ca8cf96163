"""Gemma 3n and Gemma 4."""

import harness

from families import Case, Pictures, drawn_layers
from families.dense import EITHER
from families.vision import IMAGES, part, wrapper

torch = harness.peer("torch")

LAYERS = {
    "num_hidden_layers": [4, 5],
    "num_kv_shared_layers": [2, 0, 1],
    "hidden_size_per_layer_input": [6, 10],
    "vocab_size_per_layer_input": [61, 70],
    "final_logit_softcapping": [30.0, 2.0],
}
GEMMA3N = LAYERS | {
    "vocab_size_per_layer_input": [30, 61],
    "altup_num_inputs": [3, 2],
    "altup_active_idx": [0, 1],
    "altup_correct_scale": EITHER,
    "laurel_rank": [5, 8],
}
GEMMA4 = LAYERS | {
    "hidden_size_per_layer_input": [6, 0],
    "global_head_dim": [32, 8],
    "num_global_key_value_heads": [1, None, 2],
    "attention_k_eq_v": EITHER,
    "use_double_wide_mlp": EITHER,
    "enable_moe_block": EITHER,
    "top_k_experts": [2, 3],
}
WINDOWS = drawn_layers("layer_types", "sliding_attention", "full_attention", "sliding_attention")


def settle_gemma3n(keys, chance):
    WINDOWS(keys, chance)
    keys = keys.get("text_config", keys)
    others = keys["num_hidden_layers"] - 2
    keys["activation_sparsity_pattern"] = [0.6, 0.0, *chance.choices([0.0, 0.95], k=others)]
    if chance.random() < 0.5:
        keys["intermediate_size"] = [24, 40, *chance.choices([16, 56], k=others)]


TOWER = {
    "hidden_size": [32, 16],
    "intermediate_size": [24, 40],
    "num_hidden_layers": [2, 3],
    "num_attention_heads": [2, 4],
    "num_key_value_heads": [2, 1],
    "head_dim": [8, 12],
    "patch_size": [2, 3],
    "pooling_kernel_size": [2],
    "position_embedding_size": [9, 12],
    "use_clipped_linears": [True, False],
    "standardize": [True, False],
}
CONFORMER = {
    "num_hidden_layers": [2, 1],
    "num_attention_heads": [2, 4],
    "attention_chunk_size": [4, 3],
    "attention_context_left": [5, 3],
    "attention_context_right": [2, 0],
    "attention_logit_cap": [2.0, 50.0],
    "conv_kernel_size": [3, 5],
}
AUDIO4 = CONFORMER | {
    "hidden_size": [16, 24],
    "subsampling_conv_channels": [[8, 4], [12, 6]],
    "output_proj_dims": [20, 12],
    "use_clipped_linears": [True, False],
}
AUDIO3N = {f"conf_{key}": values for key, values in CONFORMER.items()} | {
    "hidden_size": [16, 24],
    "input_feat_size": [10, 16],
    "sscp_conv_channel_size": [[6, 4], [4, 8]],
    "sscp_conv_kernel_size": [[[3, 3], [3, 3]], [[2, 3], [4, 2]]],
    "conf_reduction_factor": [4, 2],
    "vocab_offset": [36],
    "vocab_size": [30],
}


def lists_of_patches(config):
    patch = config.vision_config.patch_size
    places = torch.cartesian_prod(torch.arange(4), torch.arange(6)).flip(-1)
    extra = {"image_position_ids": places.expand(IMAGES, -1, -1)}
    pixels = torch.rand(IMAGES, len(places), 3 * patch**2)
    return Pictures(pixels, 6, (4 * patch, 6 * patch), extra, marks=True)


def one_second(config):
    """A spectrogram for each sample, and the tokens that it takes."""
    audio = config.audio_config
    if config.model_type == "gemma3n":
        return torch.randn(2, 100, audio.input_feat_size), config.audio_soft_tokens_per_image
    return torch.randn(2, 100, audio.subsampling_conv_channels[0]), 25


CASES = [
    wrapper(
        "gemma3n",
        "Gemma3n",
        part("text_config", GEMMA3N)
        | part("audio_config", AUDIO3N)
        | {"audio_token_id": [1], "audio_soft_tokens_per_image": [14]},
        lambda _: Pictures(torch.randn(IMAGES, 3, 40, 64), 256, (40, 64)),
        {"vocab_offset": [30], "vocab_size": [6], "label_names": [["a", "b"]]},
        settle=settle_gemma3n,
        sound=one_second,
        needs="timm",
        is_large=True,
    ),
    wrapper(
        "gemma4",
        "Gemma4",
        part("text_config", GEMMA4 | {"use_bidirectional_attention": ["vision", None]})
        | part("audio_config", AUDIO4)
        | {"audio_token_id": [1]},
        lists_of_patches,
        TOWER,
        settle=WINDOWS,
        sound=one_second,
        other_image_flops="transformers pools the patches by a product with a one-hot matrix",
    ),
    Case("gemma3n_text", "Gemma3nForCausalLM", GEMMA3N, settle=settle_gemma3n),
    Case("gemma4_text", "Gemma4ForCausalLM", GEMMA4, settle=WINDOWS),
]
