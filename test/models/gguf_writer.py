"""Writes GGUF headers without checking them, so that they can be wrong."""

import struct

F32, Q4_0 = 0, 2


def text(string):
    return struct.pack("<Q", len(string)) + string.encode()


def typed(value):
    """The number of a value's type, and its bytes."""
    if isinstance(value, str):
        return 8, text(value)
    if isinstance(value, list):
        items = [typed(item) for item in value]
        return 9, struct.pack("<IQ", items[0][0], len(items)) + b"".join(i[1] for i in items)
    return 4, struct.pack("<I", value)


def header(keys, tensors, version=3):
    """Each tensor is its type and its dims, the row's length first."""
    out = b"GGUF" + struct.pack("<IQQ", version, len(tensors), len(keys))
    for key, value in keys.items():
        kind, data = typed(value)
        out += text(key) + struct.pack("<I", kind) + data
    for name, (kind, *dims) in tensors.items():
        out += text(name) + struct.pack(f"<I{len(dims)}QIQ", len(dims), *dims, kind, 0)
    return out


def llama(experts=0):
    """The keys and the tensors of a model with one layer."""
    sizes = {"block_count": 1, "context_length": 64, "embedding_length": 64}
    sizes |= {"feed_forward_length": 96, "attention.head_count": 2}
    layer = {name: (F32, 64) for name in ("attn_norm", "ffn_norm")}
    layer |= {f"attn_{name}": (Q4_0, 64, 64) for name in ("q", "k", "v", "output")}
    mlp = {"ffn_gate": (Q4_0, 64, 96), "ffn_up": (Q4_0, 64, 96), "ffn_down": (Q4_0, 96, 64)}
    if experts:
        sizes |= {"expert_count": experts, "expert_used_count": 2}
        mlp = {f"{name}_exps": (*tensor, experts) for name, tensor in mlp.items()}
        mlp["ffn_gate_inp"] = (F32, 64, experts)
    keys = {"general.architecture": "llama", "tokenizer.ggml.tokens": ["a", "b"]}
    tensors = {"token_embd.weight": (Q4_0, 64, 10), "output_norm.weight": (F32, 64)}
    return (
        keys | {f"llama.{key}": value for key, value in sizes.items()},
        tensors | {f"blk.0.{name}.weight": tensor for name, tensor in (layer | mlp).items()},
    )
