"""Models that take images: alone, beside a caption, or within a prompt."""

import harness

from families import Case, Pictures, heads
from families.experts import DEEPSEEK, LLAMA4, STEP, settle_latent, settle_step
from families.stateful import DELTA_NET, LINEAR

torch = harness.peer("torch")

IMAGES = 4  # Two in each sample of a prompt.
GENERATOR = "ForConditionalGeneration"


def part(name, keys):
    return {f"{name}.{key}": values for key, values in keys.items()}


TOWER = {
    "hidden_size": [32, 16, 48],
    "intermediate_size": [24, 40],
    "num_hidden_layers": [3, 2],
    "num_attention_heads": [2, 4],
    "patch_size": [4, 2],
    "image_size": [16, 8],
}
PATCHES = {"image_size": [12, 8, 10], "patch_size": [4, 2], "num_channels": [3, 1]}
VIT = PATCHES | {"qkv_bias": [True, False], "num_labels": [5, 2]}


def image(config, _):
    side = config.image_size
    return {"pixel_values": torch.randn(2, config.num_channels, side, side)}


def captioned(config, ids):
    if config.architectures[0].endswith("Classification"):
        return image(config.vision_config, ids)
    ids[:, -2] = config.text_config.eos_token_id
    return {"input_ids": ids} | image(config.vision_config, ids)


def same_widths(keys, _):
    keys["text_config"]["projection_size"] = keys["vision_config"]["hidden_size"]


def tiles(each):
    """Images of the tower's own size; `each` goes from its patches on a side to its tokens."""

    def pictures(config):
        tower = config.vision_config
        side, patch = (
            torch.tensor(n).flatten()[0].item() for n in (tower.image_size, tower.patch_size)
        )
        pixels = torch.randn(IMAGES, 3, side, side)
        if config.model_type == "idefics3":
            pixels = pixels.unflatten(0, (2, -1))
        return Pictures(pixels, each(side // patch, config), marks=config.model_type == "gemma3")

    return pictures


def llava_tokens(side, config):
    has_class = config.vision_config.model_type == "clip_vision_model"
    return side * side + has_class - (config.vision_feature_select_strategy == "default")


def any_size(rows, columns, each, **extra):
    def pictures(config):
        height, width = (n * config.vision_config.patch_size for n in (rows, columns))
        sizes = {name: torch.tensor([[height, width]] * IMAGES) for name in extra}
        return Pictures(torch.randn(IMAGES, 3, height, width), each, (height, width), sizes)

    return pictures


def cut_into_patches(config):
    """Of 6 by 10 patches, which windows of 4 do not tile."""
    patch, is_qwen = config.vision_config.patch_size, config.model_type.startswith("qwen")
    frames = getattr(config.vision_config, "temporal_patch_size", 0)
    shape = [3 * frames * patch**2] if frames else [3, patch, patch]
    grid = {"image_grid_thw": torch.tensor([[1, 6, 10]] * IMAGES)}
    return Pictures(torch.randn(IMAGES * 60, *shape), 15, (6 * patch, 10 * patch), grid, is_qwen)


def wrapper(model_type, stem, keys, pictures, tower=TOWER, token="image_token_id", **more):
    keys = part("vision_config", tower) | {token: [2]} | keys
    return Case(model_type, stem + GENERATOR, keys, pictures=pictures, **more)


def settle_llama4(keys, _):
    tower = keys["vision_config"]
    tower["intermediate_size"] = 4 * tower["hidden_size"]
    tower["projector_input_dim"] = tower["vision_output_dim"] = tower["projector_output_dim"]


def settle_kimi(keys, chance):
    settle_latent(keys, chance)
    keys["projection_hidden_size"] = keys["vision_config"]["hidden_size"]
    keys["vision_config"]["pos_emb_width"] = keys["vision_config"]["pos_emb_height"]


def qwen(model_type, stem, tower, keys=None, width="out_hidden_size", settle_text=None):
    def settle(keys, chance):
        text = keys["text_config"]
        keys["vision_config"][width] = text["hidden_size"]
        pairs = text.get("head_dim", text["hidden_size"] // text["num_attention_heads"]) // 2
        share = {"partial_rotary_factor": 0.5} if "3_5" in model_type else {}
        pairs //= 2 if share else 1
        sections = [pairs - 2 * (pairs // 3), pairs // 3, pairs // 3]
        text["rope_parameters"] = {"rope_theta": 100.0, "mrope_section": sections} | share
        if settle_text:
            settle_text(keys, chance)

    shared = {
        "depth": [3, 2],
        "num_heads": [2, 4],
        "patch_size": [2, 3],
        "temporal_patch_size": [2, 1],
    }
    return wrapper(model_type, stem, keys or {}, cut_into_patches, shared | tower, settle=settle)


QWEN_WIDTHS = {"hidden_size": [32, 16], "intermediate_size": [24, 40]}
QWEN3 = QWEN_WIDTHS | {"num_position_embeddings": [16, 49]}
DEEP = QWEN3 | {"deepstack_visual_indexes": [[0, 1], [1], [], [1, 7]]}
FEATURES = {"multimodal_projector_bias": [True, False], "projector_hidden_act": ["gelu", "silu"]}
INTERNVL = {
    "norm_type": ["layer_norm", "rms_norm"],
    "use_qk_norm": [True, False],
    "attention_bias": [True, False],
    "use_mask_token": [False, True],
    "use_mean_pooling": [False, True],
    "use_absolute_position_embeddings": [True, False],
}

CASES = [
    Case(
        "vit",
        "ViTForImageClassification",
        VIT | {"pooler_output_size": [None, 8]} | heads("ViT", "ForImageClassification", "Model"),
        inputs=image,
    ),
    Case(
        "dinov2",
        "Dinov2Model",
        VIT
        | {"use_swiglu_ffn": [False, True], "mlp_ratio": [4, 2], "use_mask_token": [True, False]}
        | heads("Dinov2", "Model", "ForImageClassification"),
        inputs=image,
        stored_as_built=True,
    ),
    Case(
        "clip",
        "CLIPModel",
        part("vision_config", TOWER)
        | {"projection_dim": [8, 24], "text_config.eos_token_id": [2, 39]}
        | heads("CLIP", "Model", "ForImageClassification"),
        inputs=captioned,
    ),
    Case(
        "siglip",
        "SiglipModel",
        part("vision_config", TOWER) | heads("Siglip", "Model", "ForImageClassification"),
        settle=same_widths,
        inputs=captioned,
    ),
    Case(
        "clip_vision_model",
        "CLIPVisionModel",
        PATCHES | heads("CLIPVision", "Model", "ModelWithProjection"),
        inputs=image,
    ),
    Case("clip_text_model", "CLIPTextModel", heads("CLIPText", "Model", "ModelWithProjection")),
    wrapper(
        "gemma3",
        "Gemma3",
        {
            "mm_tokens_per_image": [4, 1],
            "vision_config.vision_use_head": [False, True],
            "text_config.sliding_window_pattern": [2],
            "text_config.sliding_window": [3, 7],
        },
        tiles(lambda _, config: config.mm_tokens_per_image),
        token="image_token_index",
    ),
    wrapper(
        "llava",
        "Llava",
        FEATURES
        | {
            "vision_config.model_type": ["clip_vision_model", "siglip_vision_model"],
            "vision_feature_layer": [-2, -1, 1, [-1, 1]],
            "vision_feature_select_strategy": ["default", "full"],
        },
        tiles(llava_tokens),
        token="image_token_index",
    ),
    wrapper(
        "mistral3",
        "Mistral3",
        FEATURES | {"vision_feature_layer": [-1, -2]},
        any_size(4, 6, 6, image_sizes=True),
        token="image_token_index",
        other_image_flops="Pixtral attends across all images at once, under a mask",
    ),
    wrapper(
        "internvl",
        "InternVL",
        part("vision_config", INTERNVL) | {"vision_feature_layer": [-1, -2]},
        tiles(lambda side, _: side * side // 4),
    ),
    wrapper(
        "idefics3",
        "Idefics3",
        {"scale_factor": [2, 1], "pad_token_id": [0]},
        tiles(lambda side, config: side * side // config.scale_factor**2),
    ),
    qwen("qwen2_vl", "Qwen2VL", {"embed_dim": [32, 16], "mlp_ratio": [2, 4]}, width="hidden_size"),
    qwen(
        "qwen2_5_vl",
        "Qwen2_5_VL",
        QWEN_WIDTHS | {"window_size": [8, 12, 112], "fullatt_block_indexes": [[1], [0, 2]]},
    ),
    qwen("qwen3_vl", "Qwen3VL", DEEP),
    qwen("qwen3_vl_moe", "Qwen3VLMoe", DEEP),
    qwen("qwen3_5", "Qwen3_5", QWEN3, part("text_config", DELTA_NET), settle_text=LINEAR),
    qwen("qwen3_5_moe", "Qwen3_5Moe", QWEN3, part("text_config", DELTA_NET), settle_text=LINEAR),
    wrapper(
        "llama4",
        "Llama4",
        part("text_config", LLAMA4) | {"vision_config.projector_output_dim": [24, 16]},
        tiles(lambda side, _: side * side // 4),
        token="image_token_index",
        settle=settle_llama4,
        other_flops="transformers runs every expert on every token",
    ),
    wrapper(
        "kimi_k25",
        "KimiK25",
        part("text_config", DEEPSEEK) | {"vision_config.pos_emb_height": [4, 7]},
        cut_into_patches,
        TOWER | {"image_size": None},
        settle=settle_kimi,
        stored_as_built=True,
    ),
    wrapper(
        "step3p7",
        "Step3p7",
        part("text_config", STEP) | {"projector_bias": [False, True]},
        any_size(6, 6, 4),
        TOWER | {"intermediate_size": None, "mlp_ratio": [1.5, 2.0]},
        settle=settle_step,
        stored_as_built=True,
    ),
]
