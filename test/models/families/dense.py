"""Decoders whose layers are attention and an MLP."""

from families import Case, drawn_layers

EITHER = [True, False]
WINDOWS = drawn_layers("layer_types", "sliding_attention", "full_attention")
QWEN_WINDOW = {"use_sliding_window": EITHER, "max_window_layers": [1, 0, 2]}
GPT2 = {"n_inner": [None, 24], "scale_attn_weights": EITHER}
GRANITE = {
    "embedding_multiplier": [3.0, 1.0],
    "attention_multiplier": [0.2, 1.0],
    "residual_multiplier": [0.5, 1.0],
    "logits_scaling": [4.0, 1.0],
}


def rotary(*shares, **keys):
    plain = {"rope_type": "default", "rope_theta": 100.0} | keys
    return {"rope_parameters": [plain | {"partial_rotary_factor": share} for share in shares]}


def yarn(**keys):
    stretch = {"rope_type": "yarn", "factor": 16.0, "original_max_position_embeddings": 4}
    return stretch | {"rope_theta": 100.0, "mscale": 1.0, "mscale_all_dim": 0.7} | keys


def settle_phi3(keys, chance):
    """Prompts are past the trained positions, or texts are within them."""
    pairs = int(
        keys["hidden_size"] / keys["num_attention_heads"] * keys["partial_rotary_factor"] / 2
    )
    factors = {key: [1 + chance.random() for _ in range(pairs)] for key in LONGROPE_LISTS}
    keys["rope_scaling"] = {"type": "longrope"} | factors


def settle_falcon(keys, _):
    """transformers cannot run the others."""
    if keys["new_decoder_architecture"]:
        keys["parallel_attn"] = True
    else:
        keys["num_kv_heads"] = keys["num_ln_in_parallel_attn"] = None


def settle_exaone4(keys, chance):
    if keys["sliding_window"] is None:
        keys["layer_types"] = ["full_attention"] * keys["num_hidden_layers"]
    elif chance.random() < 0.5:
        WINDOWS(keys, chance)


LONGROPE_LISTS = "short_factor", "long_factor"
CASES = [
    Case("llama", "LlamaForCausalLM"),
    Case("mistral", "MistralForCausalLM"),
    Case("ministral", "MinistralForCausalLM", settle=WINDOWS),
    Case("qwen2", "Qwen2ForCausalLM", QWEN_WINDOW),
    Case("qwen3", "Qwen3ForCausalLM", QWEN_WINDOW),
    Case("gemma", "GemmaForCausalLM"),
    Case("gemma2", "Gemma2ForCausalLM", {"attn_logit_softcapping": [0.5, None]}),
    Case("gemma3_text", "Gemma3ForCausalLM", {"sliding_window_pattern": [2, 3]}),
    Case("gpt2", "GPT2LMHeadModel", GPT2 | {"scale_attn_by_inverse_layer_idx": EITHER}),
    Case(
        "opt",
        "OPTForCausalLM",
        {
            "ffn_dim": [40, 24],
            "word_embed_proj_dim": [24, 32],
            "do_layer_norm_before": EITHER,
            "enable_bias": EITHER,
        },
    ),
    Case("gpt_bigcode", "GPTBigCodeForCausalLM", GPT2 | {"multi_query": EITHER}),
    Case("starcoder2", "Starcoder2ForCausalLM", {"use_bias": EITHER}),
    Case(
        "gpt_neox",
        "GPTNeoXForCausalLM",
        {"use_parallel_residual": EITHER, "rotary_pct": [0.5, 1.0], "rotary_emb_base": [50]},
    ),
    Case(
        "falcon",
        "FalconForCausalLM",
        {
            "new_decoder_architecture": EITHER,
            "num_kv_heads": [2, 1],
            "num_ln_in_parallel_attn": [2, 1],
            "multi_query": EITHER,
            "parallel_attn": EITHER,
            "bias": EITHER,
            "alibi": EITHER,
            "ffn_hidden_size": [40, None],
        },
        settle=settle_falcon,
    ),
    Case("phi", "PhiForCausalLM", rotary(0.5, 1.0) | {"qk_layernorm": EITHER}),
    Case(
        "phi3",
        "Phi3ForCausalLM",
        {"partial_rotary_factor": [0.5, 1.0], "original_max_position_embeddings": [8, 16]},
        settle=settle_phi3,
    ),
    Case("granite", "GraniteForCausalLM", GRANITE),
    Case("olmo2", "Olmo2ForCausalLM"),
    Case("olmo3", "Olmo3ForCausalLM", {"rope_scaling": [yarn(), None]}, settle=WINDOWS),
    Case(
        "exaone4",
        "Exaone4ForCausalLM",
        {"sliding_window": [4, 7, None], "sliding_window_pattern": [2, 3]},
        settle=settle_exaone4,
    ),
    Case(
        "smollm3",
        "SmolLM3ForCausalLM",
        {"use_sliding_window": EITHER, "no_rope_layer_interval": [2, 3]},
    ),
    Case("cohere2", "Cohere2ForCausalLM", {"sliding_window_pattern": [2, 3]}),
    Case("glm4", "Glm4ForCausalLM", rotary(0.5, 1.0)),
    Case(
        "ministral3",
        "Ministral3ForCausalLM",
        {"rope_parameters": [yarn(llama_4_scaling_beta=0.3)]},
    ),
    Case("seed_oss", "SeedOssForCausalLM", {"attention_out_bias": EITHER}),
]
