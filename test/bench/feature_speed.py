"""Times each feature through its tool and through Python, on a small input and a ten times larger.

    feature_speed.py [WORD...]

The words pick rows by name. Each time is the least CPU time of three runs, or of fewer where they
take seconds. The package is the one in the build folder.
It needs ../shared, zstd, NumPy and PyTorch.
"""

import importlib
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import feature_inputs as inputs
from measure import BIN, run_once

sys.path.insert(0, str(BIN.parent / "python"))
gir = importlib.import_module("gir")

SCALES, REPEATS, ENOUGH_SECONDS = (1, 10), 3, 2
MOST_GROWTH = 15
# Both sides run the same code, so a call is level with the tool to within the noise.
MOST_IN_PYTHON = 1.25

# A command, and the call that does the same.
Pair = tuple[list[object], Callable[[], object]]
Feature = Callable[[Path, int], Pair]


def flags_of(options: dict[str, object]) -> list[str]:
    flags = {"--" + name.replace("_", "-"): value for name, value in options.items()}
    return [flag if value is True else f"{flag}={value}" for flag, value in flags.items()]


def cost(*writers: Callable[[Path, int], Path], **options: object) -> Feature:
    def prepare(folder: Path, scale: int) -> Pair:
        paths = [write(folder, scale) for write in writers]
        command = [BIN / "gcost", *paths, *flags_of(options)]
        return command, lambda: str(gir.cost(*paths, **options))

    return prepare


def model(model_type: str, **keys: object) -> Callable[[Path, int], Path]:
    return partial(inputs.config, model_type, **keys)


def generate(folder: Path, scale: int) -> Pair:
    options = {"dim": "batch=4,seq=1000", "step": "generate", "new_tokens": 300 * scale}
    return cost(model("seed_oss"), **options)(folder, scale)


def serve(folder: Path, scale: int) -> Pair:
    return cost(model("glm4"), users=20 * scale, **REQUESTS)(folder, scale)


def plan(folder: Path, scale: int) -> Pair:
    options = {"plan": 32 * scale, "dim": f"batch={128 * scale},seq=4096", "mixed_precision": True}
    return cost(model("glm4_moe"), **options)(folder, scale)


def optimize(folder: Path, scale: int) -> Pair:
    source, result = inputs.onnx(folder, scale), folder / "fast.onnx"
    return [BIN / "gopt", "-O", source, "-o", result], lambda: gir.optimize(source, result)


def run(folder: Path, scale: int) -> Pair:
    numpy = importlib.import_module("numpy")
    path, x = inputs.onnx(folder, scale), numpy.ones((2, 64, 32), "float32")
    numpy.save(folder / "x.npy", x)
    command = [BIN / "grun", path, f"--input=x0={folder / 'x.npy'}", "--threads=1"]
    return command, lambda: gir.run(path, {"x0": x}, threads=1)


def replay(folder: Path, scale: int) -> Pair:
    path = inputs.snapshot(folder, scale)
    return [BIN / "gtensorid", path], lambda: str(gir.trace(path))


def module(folder: Path, scale: int) -> Pair:
    """The call traces the module. The tool reads a file that is exported already."""
    torch = importlib.import_module("torch")
    with torch.device("meta"):
        layers = (torch.nn.TransformerEncoderLayer(512, 8) for _ in range(2 * scale))
        encoder, x = torch.nn.Sequential(*layers), torch.zeros(128, 4, 512)
    torch.export.save(torch.export.export(encoder, (x,)), folder / "encoder.pt2")
    return [BIN / "gcost", folder / "encoder.pt2"], lambda: str(gir.cost(encoder, x))


SIZES = "batch=4,seq=2048"
REQUESTS = {"serve": True, "input_tokens": 1000, "output_tokens": 200}
MESH = {"mesh": "dp=8,cp=2,ep=8,pp=4", "dim": "batch=128,seq=8192", "framework": "megatron"}
FEATURES: dict[str, Feature] = {
    "dynamic ONNX": cost(inputs.onnx, dim=SIZES),
    "dynamic ONNX, -O": optimize,
    "dynamic ONNX, run": run,
    "inference": cost(model("olmo2"), dim=SIZES),
    "training": cost(model("olmo2"), dim=SIZES, train=True),
    "--max": cost(model("starcoder2"), dim="batch=1", lora=16, max="seq"),
    "compile": cost(model("granite"), dim=SIZES, train=True, framework="compile"),
    "AWQ": cost(model("exaone4", quantization_config=inputs.AWQ), dim=SIZES),
    "GGUF": cost(inputs.gguf, dim="batch=4,seq=64"),
    "vision tower": cost(model("internvl"), dim=SIZES, images=2),
    "--step generate": generate,
    "--serve": serve,
    "--serve --plan": cost(model("glm4_moe"), plan=8, budget="ttft=1s,tpot=50ms", **REQUESTS),
    "mesh with cp and ep": cost(model("glm4_moe"), train=True, **MESH),
    "--plan": plan,
    "profile": cost(inputs.profile),
    "profile, joined": cost(inputs.profile, inputs.execution_trace),
    "profile, replayed": cost(inputs.profile, device="b200"),
    "profile, zstd": cost(inputs.packed_profile),
    "out of memory": replay,
    "torch.nn.Module": module,
}


def cpu_seconds(call: Callable[[], object]) -> float:
    start = time.process_time()
    call()
    return time.process_time() - start


def measure(feature: Feature) -> Iterator[float]:
    """The milliseconds of the tool and of Python, at each scale."""
    for scale in SCALES:
        with tempfile.TemporaryDirectory() as folder:
            command, call = feature(Path(folder), scale)
            runs: list[tuple[float, float]] = []
            while len(runs) < REPEATS and sum(map(sum, runs)) < ENOUGH_SECONDS:
                tool = run_once(command, stderr=subprocess.DEVNULL).cpu_seconds
                runs.append((tool, cpu_seconds(call)))
        yield from (1e3 * min(side) for side in zip(*runs, strict=True))


def main(words: list[str]) -> bool:
    warnings.simplefilter("ignore", gir.GirWarning)
    print(f"{'ms':22}{'tool':>9}{'x10':>9}{'Python':>9}{'x10':>9}")
    met = True
    for name, feature in FEATURES.items():
        if words and not any(word in name for word in words):
            continue
        tool, call, large_tool, large_call = measure(feature)
        gaps = ["GROWS"] * (max(large_tool / tool, large_call / call) > MOST_GROWTH)
        gaps += ["SLOW IN PYTHON"] * (
            feature != module and large_call > MOST_IN_PYTHON * large_tool
        )
        print(
            f"{name:22}{tool:9.1f}{large_tool:9.1f}{call:9.1f}{large_call:9.1f}", *gaps, flush=True
        )
        met &= not gaps
    return met


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1:]))
