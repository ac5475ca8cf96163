"""Decoders whose layers are attention and an MLP."""

from families import Case, drawn_layers

EITHER = [True, False]
WINDOWS = drawn_layers("layer_types", "sliding_attention", "full_attention")
QWEN_WINDOW = {"use_sliding_window": EITHER, "max_window_layers": [1, 0, 2]}
GPT2 = {"n_inner": [None, 24], "scale_attn_weights": EITHER}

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
]
