"""Small quantized checkpoints: their configs, and their tensors as each library lays them out."""

import json
import math
import struct

WIDTH, MLP, KV, VOCAB, EXPERTS, LAYERS = 512, 1024, 128, 1024, 4, 2
DENSE = {
    "model_type": "llama",
    "dtype": "bfloat16",
    "hidden_size": WIDTH,
    "intermediate_size": MLP,
    "vocab_size": VOCAB,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
}
SPARSE = DENSE | {"model_type": "mixtral", "num_local_experts": EXPERTS}
BYTES = {"I32": 4, "F32": 4, "F16": 2, "BF16": 2, "U8": 1, "I8": 1, "F8_E4M3": 1, "F8_E8M0": 1}


def floats(n, k):
    return {"weight": ("BF16", n, k)}


def awq(bits, group):
    return lambda n, k: {
        "qweight": ("I32", k, n * bits // 32),
        "qzeros": ("I32", k // (group or k), n * bits // 32),
        "scales": ("F16", k // (group or k), n),
    }


def gptq(bits, group):
    return lambda n, k: awq(bits, group)(n, k) | {"g_idx": ("I32", k)}


def packed(bits, group, zeros=False):
    return lambda n, k: (
        {"weight_packed": ("I32", n, k * bits // 32), "weight_scale": ("BF16", n, k // group)}
        | ({"weight_zero_point": ("I32", n * bits // 32, k // group)} if zeros else {})
    )


def bytewise(dtype, scale, rows, columns):
    """A block of 0 is the whole axis."""
    return lambda n, k: {
        "weight": (dtype, n, k),
        "weight_scale": (scale, n // (rows or n), k // (columns or k)),
    }


def fp4(group, scale, *scalars):
    return lambda n, k: (
        {"weight": ("U8", n, k // 2), "weight_scale": (scale, n, k // group)}
        | {name: ("F32",) for name in scalars}
    )


def nf4(n, k):
    return {
        "weight": ("U8", n * k // 2, 1),
        "weight.absmax": ("F32", n * k // 64),
        "weight.quant_map": ("F32", 16),
    }


def tinygemm(n, k):
    return {
        "_weight_qdata": ("I32", n, k // 8),
        "_weight_scale_and_zero": ("BF16", k // 64, n, 2),
    }


def tensors_of(config, choose):
    """`choose` gives the layout of a linear layer from its name in the checkpoint."""
    tensors = {"model.embed_tokens.weight": ("BF16", VOCAB, WIDTH)}
    layers, norms = {"lm_head": (VOCAB, WIDTH)}, ["model.norm"]
    for layer in (f"model.layers.{i}" for i in range(LAYERS)):
        norms += [f"{layer}.input_layernorm", f"{layer}.post_attention_layernorm"]
        for name, n in zip("qkvo", (WIDTH, KV, KV, WIDTH), strict=True):
            layers[f"{layer}.self_attn.{name}_proj"] = (n, WIDTH)
        names = [[f"{layer}.mlp.{name}_proj" for name in ("gate", "up", "down")]]
        if "num_local_experts" in config:
            block = f"{layer}.block_sparse_moe"
            tensors[f"{block}.gate.weight"] = ("BF16", EXPERTS, WIDTH)
            names = [[f"{block}.experts.{e}.w{i}" for i in (1, 3, 2)] for e in range(EXPERTS)]
        for gate, up, down in names:
            layers |= {gate: (MLP, WIDTH), up: (MLP, WIDTH), down: (WIDTH, MLP)}
    tensors |= {f"{name}.weight": ("BF16", WIDTH) for name in norms}
    for name, shape in layers.items():
        tensors |= {f"{name}.{key}": value for key, value in choose(name)(*shape).items()}
    return tensors


def size(tensor):
    return BYTES[tensor[0]] * math.prod(tensor[1:])


def body(layout, **by_stretch):
    """The layout of every layer but the head, and of those with a stretch in their names."""
    rules = by_stretch | {"lm_head": by_stretch.get("lm_head", floats), "": layout}
    return lambda name: next(rule for stretch, rule in rules.items() if stretch in name)


def header(tensors):
    entries, offset = {}, 0
    for name, tensor in tensors.items():
        span = [offset, offset := offset + size(tensor)]
        entries[name] = {"dtype": tensor[0], "shape": tensor[1:], "data_offsets": span}
    text = json.dumps(entries).encode()
    return struct.pack("<Q", len(text)) + text


def compressed(*groups, **keys):
    listed = {
        f"group_{i}": {"targets": targets, "weights": weights}
        for i, (targets, weights) in enumerate(groups)
    }
    return {
        "quant_method": "compressed-tensors",
        "config_groups": listed,
        "ignore": ["lm_head"],
    } | keys


def torchao(name, **data):
    return {"quant_method": "torchao", "quant_type": {"default": {"_type": name, "_data": data}}}


INT4 = {"num_bits": 4, "type": "int", "strategy": "group", "group_size": 128}
FP8 = {"num_bits": 8, "type": "float", "strategy": "channel"}
ROW_FP8, BLOCK_FP8 = bytewise("F8_E4M3", "BF16", 1, 0), bytewise("F8_E4M3", "F32", 128, 128)
NVFP4 = fp4(16, "F8_E4M3", "weight_scale_2", "input_scale")
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 128}
NF4 = {"quant_method": "bitsandbytes", "load_in_4bit": True}
FINE = {"quant_method": "fp8", "weight_block_size": [128, 128]}
DYNAMIC = {r"-:.*\.1\..*attn": {}, r"+:.*down_proj": {"bits": 8}}
MIXED = {
    f"model.layers.{i}.mlp.{name}_proj": {"quant_algo": "NVFP4"}
    for i in range(LAYERS)
    for name in ("gate", "up", "down")
}

# A model, its quantization_config, and the layout of each layer.
CASES = {
    "gptq": (DENSE, GPTQ, body(gptq(4, 128))),
    "gptq in 3 bits": (DENSE, GPTQ | {"bits": 3, "group_size": -1}, body(gptq(3, 0))),
    "gptq with the head": (DENSE, GPTQ | {"lm_head": True}, lambda _: gptq(4, 128)),
    "gptq by regex": (
        DENSE,
        GPTQ | {"dynamic": DYNAMIC},
        body(gptq(4, 128), **{"1.self_attn": floats, "down": gptq(8, 128)}),
    ),
    "gptq experts": (SPARSE, GPTQ, body(gptq(4, 128))),
    "awq": (
        SPARSE,
        {"quant_method": "awq", "group_size": 64, "modules_to_not_convert": ["gate", "layers.0."]},
        body(awq(4, 64), **{"layers.0": floats}),
    ),
    "nf4 leaves experts": (SPARSE, NF4, body(nf4, experts=floats)),
    "nf4 with a list": (
        DENSE,
        NF4 | {"llm_int8_skip_modules": ["mlp"]},
        body(nf4, mlp=floats, lm_head=nf4),
    ),
    "int8": (
        DENSE,
        {"quant_method": "bitsandbytes", "load_in_8bit": True},
        body(bytewise("I8", "F32", 1, 0)),
    ),
    "fp8 blocks": (SPARSE, FINE, body(BLOCK_FP8)),
    "fp8 with byte scales": (
        DENSE,
        FINE | {"scale_fmt": "ue8m0", "modules_to_not_convert": ["model.layers.*.self_attn"]},
        body(bytewise("F8_E4M3", "F8_E8M0", 128, 128), self_attn=floats),
    ),
    "a name beats a regex, and that a class": (
        DENSE,
        compressed(
            (["model.layers.1.mlp.up_proj"], INT4 | {"num_bits": 8}),
            (["re:.*mlp"], FP8),
            (["Linear"], INT4 | {"symmetric": False}),
        ),
        body(packed(4, 128, True), **{"1.mlp.up": packed(8, 128), "mlp": ROW_FP8}),
    ),
    "experts by their old names": (
        SPARSE,
        compressed(([r"re:.*block_sparse_moe\.experts\.\d+\.w[13]$"], INT4)),
        body(floats, w1=packed(4, 128), w3=packed(4, 128)),
    ),
    "lookahead": (
        SPARSE,
        compressed((["Linear"], FP8), ignore=["re:^(?!.*experts).*?$"]),
        body(floats, experts=ROW_FP8),
    ),
    "head not ignored": (DENSE, compressed((["Linear"], FP8), ignore=[]), lambda _: ROW_FP8),
    "modelopt": (
        DENSE,
        {"quant_method": "modelopt", "quant_algo": "NVFP4", "ignore": ["model.layers.0*"]},
        body(NVFP4, **{"layers.0": floats}),
    ),
    "modelopt mixed": (
        DENSE,
        {"quant_algo": "MIXED_PRECISION", "quantized_layers": MIXED},
        body(floats, mlp=NVFP4),
    ),
    "mxfp4": (SPARSE, {"quant_method": "mxfp4"}, body(floats, experts=fp4(32, "U8"))),
    "torchao int4": (DENSE, torchao("Int4WeightOnlyConfig", group_size=64), body(tinygemm)),
    "torchao fp8": (
        SPARSE,
        torchao("Float8DynamicActivationFloat8WeightConfig", granularity=[{"_type": "PerRow"}] * 2),
        body(bytewise("F8_E4M3", "F32", 1, 0), experts=floats),
    ),
}
