"""GGUF headers from the gguf package: of transformers' models, and those in ../shared."""

import itertools
import json
import math
import re
import tempfile
import unittest
from pathlib import Path

import harness

gguf = harness.peer("gguf")
numpy = harness.peer("numpy")
torch = harness.peer("torch")
transformers = harness.peer("transformers")
PUBLISHED = harness.shared("configs/gguf")

TYPES = {
    "deepseek2": "deepseek_v3",
    "gemma3": "gemma3_text",
    "glm4moe": "glm4_moe",
    "minimax-m2": "minimax_m2",
    "gpt-oss": "gpt_oss",
    "mistral3": "mistral",
    "qwen2moe": "qwen2_moe",
    "qwen2vl": "qwen2",
    "qwen3moe": "qwen3_moe",
    "qwen3vl": "qwen3",
    "qwen3vlmoe": "qwen3_moe",
}
LINEAR = {"qwen3next": "qwen3_next", "qwen35": "qwen3_5_text", "qwen35moe": "qwen3_5_moe_text"}
SAME = "cohere2 exaone4 gemma gemma2 glm4 granite granitemoe llama olmo2 olmoe phi3 qwen2 qwen3"
SAME += " seed_oss smollm3 starcoder2"
MODELS = [*TYPES.items(), *LINEAR.items(), *((name, name) for name in SAME.split())]
MODELS += [("llama", "mixtral"), ("olmo2", "olmo3")]
WINDOWED = {"cohere2", "exaone4", "gemma2", "gemma3_text", "gpt_oss", "olmo3"}
LAYERS, WIDTH, HEADS, KV_HEADS, HEAD_DIM, WINDOW, SEQ = 7, 256, 4, 2, 128, 16, 100
SIZES = {
    "vocab_size": 300,
    "hidden_size": WIDTH,
    "intermediate_size": 512,
    "num_hidden_layers": LAYERS,
    "num_key_value_heads": KV_HEADS,
    "head_dim": HEAD_DIM,
    "pad_token_id": 0,
}
DELTA_NET = {
    "linear_conv_kernel_dim": 3,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 64,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "full_attention_interval": 3,
}
# In each layer of one sequence: the convolution's taps in f16, and the recurrence in f32.
DELTA_STATE = 2 * 3 * (2 * 2 * 32 + 4 * 64) + 4 * 4 * 32 * 64
# Where llama.cpp's converter departs from the package's table of names.
RENAMED = {
    (
        "gemma2 gemma3 olmo2 exaone4 gpt-oss seed_oss glm4moe " + " ".join(LINEAR),
        "post_attention_layernorm",
    ): "post_attention_norm",
    (" ".join(LINEAR), "linear_attn.dt"): "ssm_dt",
    ("gpt-oss", "self_attn.sinks"): "attn_sinks",
    ("granitemoe", "router"): "ffn_gate_inp",
    ("granitemoe", "experts.down_proj"): "ffn_down_exps",
}


def gguf_tensors(architecture, model):
    """Each tensor's name and shape. The experts' gate and up are apart there."""
    number = next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
    names = gguf.get_tensor_name_map(number, LAYERS)
    for name, param in model.named_parameters():
        module, kind = re.fullmatch(r"(.*?)(?:[._](weight|bias))?", name).groups()
        shape, layer = list(param.shape), re.search(r"\d+|$", name)[0]
        if architecture == "gpt-oss" and len(shape) == 3:
            shape[1:] = shape[:0:-1]
        found = [
            f"blk.{layer}.{own}"
            for (where, ending), own in RENAMED.items()
            if architecture in where.split() and module.endswith(ending)
        ]
        if module.endswith("experts.gate_up_proj"):
            found, shape[1] = [f"blk.{layer}.ffn_{h}_exps" for h in ("gate", "up")], shape[1] // 2
        for own in found or [names.get_name(module)]:
            yield own if own.endswith("ssm_a") else f"{own}.{kind or 'weight'}", shape


def small_config(architecture, model_type):
    # In these two, the heads are always as wide as the model.
    heads = WIDTH // HEAD_DIM if model_type in ("cohere2", "olmoe") else HEADS
    sizes = SIZES | (DELTA_NET if architecture in LINEAR else {})
    return transformers.AutoConfig.for_model(model_type, num_attention_heads=heads, **sizes)


def write(path, architecture, config):
    """Gives the params and their bytes. The matrices take every type in turn."""
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_block_count(LAYERS)
    writer.add_context_length(4096)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(KV_HEADS)
    if config.model_type != "olmo2":
        writer.add_sliding_window(WINDOW)
    if architecture == "deepseek2":
        writer.add_q_lora_rank(config.q_lora_rank)
        writer.add_kv_lora_rank(config.kv_lora_rank)
        writer.add_rope_dimension_count(config.qk_rope_head_dim)
        writer.add_key_length(config.qk_head_dim)
        writer.add_value_length(config.v_head_dim)
    if architecture in LINEAR:
        writer.add_key_length(HEAD_DIM)
        writer.add_ssm_conv_kernel(config.linear_conv_kernel_dim)
        writer.add_ssm_state_size(config.linear_key_head_dim)
        writer.add_ssm_group_count(config.linear_num_key_heads)
        writer.add_ssm_time_step_rank(config.linear_num_value_heads)
        writer.add_ssm_inner_size(config.linear_value_head_dim * config.linear_num_value_heads)
        writer.add_full_attention_interval(DELTA_NET["full_attention_interval"])
    if dense := getattr(config, "first_k_dense_replace", 0):
        writer.add_leading_dense_block_count(dense)
    if experts := getattr(config, "num_experts", 0) or getattr(config, "num_local_experts", 0):
        writer.add_expert_count(experts)
        writer.add_expert_used_count(config.num_experts_per_tok)
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config)
    kinds, stored = itertools.cycle(gguf.GGML_QUANT_SIZES), 0
    for name, shape in gguf_tensors(architecture, model):
        kind = gguf.GGMLQuantizationType.F32 if len(shape) == 1 or shape[-1] % 256 else next(kinds)
        size = math.prod(gguf.quant_shape_to_byte_shape(shape, kind))
        writer.add_tensor_info(name, shape, numpy.dtype("float32"), size, kind)
        stored += size
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    return model.num_parameters(), stored


def figures(path, seq):
    report = harness.cost(path, dims={"batch": 2, "seq": seq})
    total = report["total"]
    return total["params"], total["param_bytes"], report["generation"]["kv_cache_bytes"]


class Architectures(unittest.TestCase):
    def test_small_models(self):
        path = Path(self.enterContext(tempfile.TemporaryDirectory())) / "model.gguf"
        for architecture, model_type in MODELS:
            with self.subTest(architecture, model_type=model_type):
                config = small_config(architecture, model_type)
                kinds = config.layer_types if model_type in WINDOWED else [""] * LAYERS
                fixed = (
                    config.layer_types.count("linear_attention") if architecture in LINEAR else 0
                )
                slots = sum(WINDOW if "sliding" in kind else SEQ for kind in kinds[fixed:])
                slot = 2 * KV_HEADS * HEAD_DIM
                if architecture == "deepseek2":
                    slot = config.kv_lora_rank + config.qk_rope_head_dim
                want = (
                    *write(path, architecture, config),
                    2 * (2 * slots * slot + fixed * DELTA_STATE),
                )
                self.assertEqual(figures(path, SEQ), want)

    def test_published_sizes(self):
        for name, want in json.loads((PUBLISHED / "expected.json").read_text()).items():
            for seq, cache in want["cache_bytes"].items():
                with self.subTest(name, seq=seq):
                    got = figures(PUBLISHED / f"{name}.gguf", seq)
                    self.assertEqual(got, (want["params"], want["param_bytes"], cache))


if __name__ == "__main__":
    unittest.main()
