"""Valid inputs of each format, for the fuzzer to start from.

Each format has some that stand alone. Small files of ../shared are added where it is present.
"""

import copy
import gzip
import importlib.util
import io
import itertools
import json
import os
import re
import runpy
import struct
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SHARED = Path(os.environ.get("GIR_SHARED", ROOT.parent / "shared"))
LIT = ROOT / "test/lit"


def contents(folder, pattern):
    return [path.read_bytes() for path in sorted(folder.glob(pattern))]


def test_module(name):
    sys.path.append(str(ROOT / "test/models"))
    return importlib.import_module(name)


def text_graphs(_tools):
    for pattern in ("**/*.gir", "**/*.test"):
        for text in contents(LIT, pattern):
            text = re.sub(rb"(?m)^\s*;.*\n", b"", text)
            yield from re.findall(
                rb"(?ms)(?:^(?:gir|dim|meta|mesh) [^\n]*\n\s*)*^graph @.*?^}\n", text
            )
    yield from contents(ROOT / "docs/examples", "*.gir")


def onnx_models(tools):
    with tempfile.TemporaryDirectory() as folder:
        written = Path(folder) / "model.onnx"
        for example in sorted((ROOT / "docs/examples").glob("*.gir")):
            subprocess.run([tools / "gopt", example, "-o", written], check=True)
            yield written.read_bytes()
    yield from contents(SHARED, "onnx/odd/*.onnx")
    for path in SHARED.glob("onnx/onnx-node.tar.gz"):
        with tarfile.open(path) as cases:
            yield from (cases.extractfile(m).read() for m in cases if m.name.endswith(".onnx"))


def pt2_archives(_tools):
    archives = runpy.run_path(str(LIT / "pt2/Inputs/archives.py"))
    for archive in archives["variants"]().values():
        if len(archive) < 2**14:
            yield archives["without_checksums"](archive)


def pt2_programs(_tools):
    archives = runpy.run_path(str(LIT / "pt2/Inputs/archives.py"))
    names = [f"model/{archives[name]}" for name in ("PROGRAM", "WEIGHTS", "WEIGHT")]
    for variant in ("plain", "custom", "effect", "sizes"):
        archive = zipfile.ZipFile(io.BytesIO(archives["variants"]()[variant]))
        yield b"\0".join(archive.read(name) for name in names)


def exported_programs():
    if not importlib.util.find_spec("torch"):
        sys.exit("The seeds of pt2-program need a Python with PyTorch; see test/requirements.txt.")
    script = Path(__file__).with_name("exported.py")
    return subprocess.check_output([sys.executable, "-B", script]).splitlines()


def with_few_layers(config, count):
    """Cuts the layers of a config and of its towers, and what it lists for each layer."""
    key = next((key for key in ("num_hidden_layers", "depth", "n_layer") if key in config), None)
    cut = {key: count} if key else {}
    for name, value in config.items():
        if isinstance(value, dict):
            cut[name] = with_few_layers(value, count)
        elif key and (isinstance(value, list) or ("pattern" in name and isinstance(value, str))):
            cut[name] = value[:count] if len(value) >= config[key] > count else value
    return config | cut


def configs(_tools):
    """With two layers, as more would only slow the fuzzer."""
    quantizers = [{"quant_method": "gptq", "bits": 4, "group_size": 128}, {"quant_method": "fp8"}]
    rope = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 2048}
    published = test_module("published_configs").CONFIGS
    llama = published["Llama 3.1 8B"]
    for config in [
        *published.values(),
        *(llama | {"quantization_config": quantizer} for quantizer in quantizers),
        llama | {"rope_scaling": rope, "attention_dropout": 0.1, "attention_bias": True},
        llama | {"architectures": ["LlamaForSequenceClassification"], "num_labels": 3},
        published["Gemma 2 9B"] | {"layer_types": ["sliding_attention", "full_attention"]},
        {"model_type": "llava", "text_config": llama | {"num_hidden_layers": 2}},
    ]:
        yield json.dumps(with_few_layers(config, 2)).encode()


def family_configs():
    """Every family's keys, as its test draws them, as transformers saves them and as published."""
    peer = test_module("family_peer")
    schemes = itertools.cycle(case[1] for case in test_module("quantized_cases").CASES.values())
    for case in test_module("families").all_cases():
        settings = peer.settings_class(case)
        small, drawn = case.draw(settings), case.draw(settings, seed=1)
        saved = json.loads(settings.from_dict(copy.deepcopy(drawn)).to_json_string())
        quantized = small | {"quantization_config": next(schemes)}
        for config in (small, quantized, drawn | saved | {"model_type": case.type}):
            yield json.dumps(config).encode()
    for text in contents(SHARED, "configs/*.json"):
        yield json.dumps(with_few_layers(json.loads(text), 4)).encode()
    for text in contents(LIT, "config/*.test"):
        yield from re.findall(rb"echo '({[^']*})'", text)


def config_words():
    """The readers' own keys and values, since no seed has every spelling."""
    for text in contents(ROOT / "lib/formats/config", "**/*.[ch]"):
        for key in re.findall(rb"[a-z]\w+(?=[=|][^=| ]|= ?\")", text):
            yield b'"%s": 2, "%s": true, ' % (key, key)
    for text in contents(ROOT / "lib/formats/quantized", "*.c"):
        for word in re.findall(rb'"(\w+)"', text):
            yield b'"%s": 4, "quant_method": "%s", ' % (word, word)


def gguf_headers(_tools):
    writer = test_module("gguf_writer")
    for experts in (0, 4):
        keys, tensors = writer.llama(experts)
        yield writer.header(keys, tensors)
        yield writer.header(keys | {"split.count": 2}, {}) + writer.header({}, tensors)


def gguf_architectures():
    test = test_module("gguf_test")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.gguf"
        for architecture, model_type in test.MODELS:
            test.write(path, architecture, test.small_config(architecture, model_type))
            yield path.read_bytes()


def checkpoints(_tools):
    """A config, and after a zero byte the header of its model.safetensors."""
    cases = test_module("quantized_cases")
    for config, scheme, choose in cases.CASES.values():
        keys = json.dumps(config | {"quantization_config": scheme}).encode()
        yield from (keys, keys + b"\0" + cases.header(cases.tensors_of(config, choose))[8:])


def device_files(tools):
    yield (LIT / "devices/format-1.test").read_bytes().split(b"#--- x9.json\n")[1]
    listed = subprocess.check_output([tools / "gcost", "--list-devices", "--json"])
    yield from (json.dumps(device).encode() for device in json.loads(listed)["devices"][::4])


def npy_arrays(_tools):
    for version, descr, order, shape, size in [
        (1, "<f4", False, "(2, 3)", 24),
        (2, ">i8", True, "(2, 1, 2)", 32),
        (3, "|b1", False, "()", 1),
        (1, "<V2", True, "(0,)", 0),
    ]:
        header = f"{{'descr': '{descr}', 'fortran_order': {order}, 'shape': {shape}, }}\n".encode()
        length = struct.pack("<H" if version == 1 else "<I", len(header))
        yield b"\x93NUMPY" + bytes([version, 0]) + length + header + bytes(size)


def safetensors_files(_tools):
    tensors = {
        "a": {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]},
        "b": {"dtype": "F16", "shape": [4], "data_offsets": [24, 32]},
    }
    for extra in ({}, {"__metadata__": {"format": "pt"}}):
        header = json.dumps(extra | tensors).encode()
        yield struct.pack("<Q", len(header)) + header + bytes(32)


def json_traces(_tools):
    for text in contents(LIT, "trace/Inputs/*.jsonl"):
        yield from (text, gzip.compress(text, mtime=0))
    yield from contents(ROOT, "docs/examples/profile.json")
    yield from contents(SHARED, "traces/odd/*/*.json")
    # Traces that are cut short are read as far as they go.
    for packed in contents(SHARED, "traces/*.events.jsonl.gz"):
        yield gzip.decompress(packed)[:8000]
    for kind, key in (("chrome", "traceEvents"), ("et", "nodes")):
        for packed in contents(SHARED, f"traces/*.{kind}.json.gz"):
            whole = json.loads(gzip.decompress(packed))
            for start in range(0, min(len(whole[key]), 400), 10):
                yield json.dumps(whole | {key: whole[key][start : start + 10]}).encode()


def pickles(_tools):
    for kind in ("plain", "object", "other"):
        yield subprocess.check_output([sys.executable, LIT / "trace/Inputs/snapshot.py", kind])
    for packed in contents(SHARED, "traces/public/*.pickle.gz"):
        yield gzip.decompress(packed)[:8000]


def packed_files(_tools):
    for text in contents(LIT, "trace/Inputs/*.jsonl"):
        for command in (["gzip", "-n"], ["zstd"], ["zstd", "-19", "--no-check"]):
            packed = subprocess.check_output(command, input=text)
            yield from (packed, packed * 2, packed[:-9], packed[:-4] + b"four")


# Each format's target, and what makes its seeds from the folder of the tools.
FORMATS = {
    "gir": ("graph", text_graphs),
    "onnx": ("graph", onnx_models),
    "pt2": ("graph", pt2_archives),
    "pt2-program": ("pt2_program", pt2_programs),
    "config": ("model", configs),
    "checkpoint": ("checkpoint", checkpoints),
    "gguf": ("model", gguf_headers),
    "device": ("device", device_files),
    "npy": ("npy", npy_arrays),
    "safetensors": ("safetensors", safetensors_files),
    "json": ("trace", json_traces),
    "pickle": ("trace", pickles),
    "packed": ("packed", packed_files),
}
# Seeds that take long to make. They are made once for a build, and only to fuzz.
SLOW_SEEDS = {
    "pt2-program": exported_programs,
    "config": family_configs,
    "gguf": gguf_architectures,
}
# Text whose words join those of the seeds in a format's dictionary.
MORE_WORDS = {"config": config_words, "checkpoint": config_words}
