"""Writes the inputs of feature_speed.py. Each function takes a folder and a scale, 1 or 10, and
returns the file's path."""

import gzip
import json
import pickle
import re
import subprocess
import sys
from pathlib import Path

from measure import ROOT, SHARED

sys.path.append(str(ROOT / "test" / "models"))
import gguf_writer
import onnx_writer

LAYERS = 8
AWQ = {"quant_method": "awq", "bits": 4, "group_size": 128, "version": "gemm"}


def config(model_type: str, folder: Path, scale: int, **more: object) -> Path:
    """A model of its usual width, with 8 or 80 layers in each of its stacks."""
    keys = json.loads((SHARED / "configs" / f"{model_type}.json").read_text()) | more
    for stack in (keys, keys.get("text_config", {}), keys.get("vision_config", {})):
        if "num_hidden_layers" in stack:
            stack["num_hidden_layers"] = LAYERS * scale
            stack.pop("layer_types", None)
    path = folder / f"{model_type}.json"
    path.write_text(json.dumps(keys))
    return path


def gguf(folder: Path, scale: int) -> Path:
    keys, tensors = gguf_writer.llama(experts=8)
    keys["llama.block_count"] = LAYERS * scale
    keys["tokenizer.ggml.tokens"] = [f"token{i}" for i in range(15_000 * scale)]
    for layer in range(LAYERS * scale):
        tensors |= {name.replace("blk.0.", f"blk.{layer}."): t for name, t in tensors.items()}
    path = folder / "model.gguf"
    path.write_bytes(gguf_writer.header(keys, tensors))
    return path


# Attention as TorchScript exports it, with its sizes read from the tensors.
ONNX_LAYER = """
shape# = Shape x#; batch# = Gather shape#, first; seq# = Gather shape#, second
split# = Concat batch#, seq#, heads; q# = MatMul x#, wq#; k# = MatMul x#, wk#
qs# = Reshape q#, split#; ks# = Reshape k#, split#; qt# = Transpose qs#; kt# = Transpose ks#
keys# = Transpose kt#; scores# = MatMul qt#, keys#; odds# = Softmax scores#
mixed# = MatMul odds#, kt#; back# = Transpose mixed#; joined# = Reshape back#, shape#
sum# = Add joined#, x#; gate# = Sigmoid sum#; x@ = Mul sum#, gate#
"""


def onnx(folder: Path, scale: int) -> Path:
    layers, nodes = 50 * scale, []
    constants = {"first": [0], "second": [1], "heads": [4, 8]}
    weights = [onnx_writer.integers(*item) for item in constants.items()]
    for i in range(layers):
        weights += [
            onnx_writer.tensor(f"w{part}{i}", [32, 32], [1 / (i + 32)] * 1024) for part in "qk"
        ]
        for text in re.split("; |\n", ONNX_LAYER.strip()):
            perm = [0, 1, 3, 2] if text.startswith("keys") else [0, 2, 1, 3]
            attributes = {"Concat": {"axis": 0}, "Transpose": {"perm": perm}}.get(
                text.split()[2], {}
            )
            named = text.replace("#", str(i)).replace("@", str(i + 1))
            nodes.append(onnx_writer.node(named, **attributes))
    inputs = [onnx_writer.value("x0", ["batch", "seq", 32])]
    path = folder / "model.onnx"
    path.write_bytes(onnx_writer.model(nodes, inputs, [f"x{layers}"], weights))
    return path


def repeat(name: str, key: bytes, strides: dict[bytes, int], folder: Path, copies: int) -> Path:
    """Repeats the list under `key`. Each copy adds a stride to the number after each prefix."""
    text = gzip.decompress((SHARED / "h100/traces" / f"{name}.gz").read_bytes())
    start = text.index(b"[", text.index(key)) + 1
    end = text.rindex(b"}", 0, text.rindex(b"]")) + 1
    pieces = re.split(b"(" + b"|".join(strides) + rb")(\d+)", text[start:end])
    numbers = list(zip(map(int, pieces[2::3]), map(strides.get, pieces[1::3]), strict=True))
    with (folder / name).open("wb") as file:
        file.write(text[:start])
        for copy in range(copies):
            pieces[2::3] = [b"%d" % (number + copy * stride) for number, stride in numbers]
            file.write(b"," * (copy > 0) + b"".join(pieces))
        file.write(text[end:])
    return folder / name


def profile(folder: Path, scale: int) -> Path:
    ids = (b'"correlation": ', b'"External id": ', b'"id": ', b'"Record function id": ')
    strides = dict.fromkeys((b'"ts": ', b'"Sequence number": ', *ids), 1_000_000)
    return repeat("bert.chrome.json", b'"traceEvents"', strides, folder, 3 * scale)


def execution_trace(folder: Path, scale: int) -> Path:
    ids = (b'"id": ', b'"ctrl_deps": ', b'"rf_id", "type": "uint64", "value": ')
    return repeat("bert.et.json", b'"nodes"', dict.fromkeys(ids, 1_000_000), folder, 3 * scale)


def packed_profile(folder: Path, scale: int) -> Path:
    path = profile(folder, scale)
    subprocess.run(["zstd", "--quiet", "--force", path], check=True)
    return path.with_suffix(".json.zst")


def snapshot(folder: Path, scale: int) -> Path:
    """Every other block is freed, and then a request is larger than any of the gaps."""
    sizes = [(2 + i * 7 % 17) << 21 for i in range(5000 * scale)]
    history, segments, address = [], [], 1 << 40
    for i, size in enumerate(sizes):
        block = {"addr": address, "size": size, "stream": 0, "frames": []}
        history += [block | {"action": action} for action in ("segment_alloc", "alloc")]
        state = "inactive" if i % 2 else "active_allocated"
        part = {"address": address, "size": size, "requested_size": size, "state": state}
        segment = {"device": 0, "address": address, "total_size": size, "stream": 0}
        segments.append(segment | {"segment_type": "large", "blocks": [part]})
        address += size
    for block in history[3::4]:
        history += [block | {"action": action} for action in ("free_requested", "free_completed")]
    history.append({"action": "oom", "size": 1 << 30, "device_free": 1 << 20, "stream": 0})
    path = folder / "snapshot.pickle"
    path.write_bytes(pickle.dumps({"segments": segments, "device_traces": [history]}))
    return path
