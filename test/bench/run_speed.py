"""Times grun against onnxruntime on four models, on one thread and on two.

Both get the same file, with seeded weights, and the same inputs, and their outputs must agree.
onnxruntime has all its optimisations on. The two take turns, in a new process each time. A run's
time is the median after warming up; a process loads the model, runs it once and writes its
outputs. Exits with 1 if a run misses the target. Arguments name other files in onnx/models.
"""

import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.dont_write_bytecode = True
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "models"))
import harness  # noqa: E402

np, onnx = harness.peer("numpy"), harness.peer("onnx")
harness.peer("onnxruntime")

MODELS = ["resnet50.folded", "bert-base.default"]
# No size or kernel was chosen for these.
MODELS += ["gpt2.default", "vit-base.dynamo23"]
DIMS = {"batch": 1, "seq": 128}
TURNS, REPEATS, TARGET = 5, 7, 1.0
PEER = """
import pathlib, statistics, sys, timeit, numpy, onnxruntime
folder, threads, repeats = pathlib.Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = threads
session = onnxruntime.InferenceSession(folder / "model.onnx", options, ["CPUExecutionProvider"])
feed = {x.name: numpy.load(folder / f"inputs/{x.name}.npy") for x in session.get_inputs()}
for output, value in zip(session.get_outputs(), session.run(None, feed)):
    numpy.save(folder / f"theirs/{output.name}.npy", value)
if repeats:
    times = timeit.repeat(lambda: session.run(None, feed), number=1, repeat=repeats)
    print(f"median {1e3 * statistics.median(times)} ms")
"""


def write_model(name, folder):
    """The shared file has no weights, and its inputs have symbolic dims."""
    random = np.random.default_rng(0)
    model = onnx.load(harness.shared(f"onnx/models/{name}.onnx"), load_external_data=False)
    for weight in model.graph.initializer:
        if weight.data_location == onnx.TensorProto.EXTERNAL:
            shape = tuple(weight.dims)
            values = random.random(shape, np.float32) + 0.5
            if len(shape) > 1:
                values = (values - 1) * 3 * (values.size / shape[0]) ** -0.5
            dtype = onnx.helper.tensor_dtype_to_np_dtype(weight.data_type)
            weight.CopyFrom(onnx.numpy_helper.from_array(values.astype(dtype), weight.name))
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, location="model.data")
    for part in ("inputs", "theirs"):
        (folder / part).mkdir()
    for value in model.graph.input:
        tensor = value.type.tensor_type
        shape = [dim.dim_value or DIMS[dim.dim_param] for dim in tensor.shape.dim]
        is_float = tensor.elem_type == onnx.TensorProto.FLOAT
        values = random.random(shape, np.float32) if is_float else np.ones(shape, np.int64)
        np.save(folder / "inputs" / value.name, values)


def commands(folder, threads, repeats):
    inputs = [f"--input={path.stem}={path}" for path in (folder / "inputs").iterdir()]
    ours = [harness.BIN / "grun", folder / "model.onnx", *inputs, "-o", folder / "ours"]
    ours += [f"--threads={threads}"] + [f"--repeat={repeats}"] * (repeats > 0)
    return ours, [sys.executable, "-c", PEER, folder, str(threads), str(repeats)]


def milliseconds(command):
    """The time that it reports for a run, or else that of the whole process."""
    start = time.perf_counter()
    text = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    reported = re.search(r"median (\S+) ms", text)
    return float(reported[1]) if reported else 1e3 * (time.perf_counter() - start)


def race(folder, threads, repeats):
    turns = [map(milliseconds, commands(folder, threads, repeats)) for _ in range(TURNS)]
    return [statistics.median(side) for side in zip(*map(tuple, turns), strict=True)]


def check_outputs(folder):
    for path in (folder / "theirs").iterdir():
        theirs, ours = np.load(path), np.load(folder / "ours" / path.name)
        if not abs(ours - theirs).max() <= 1e-4 * abs(theirs).max():
            sys.exit(f"grun and onnxruntime differ on {path.stem}")


def main():
    print(f"Milliseconds for grun / onnxruntime; the target for a run is {TARGET} times")
    missed = False
    for name in sys.argv[1:] or MODELS:
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            write_model(name, folder)
            for threads in (1, 2):
                run, process = race(folder, threads, REPEATS), race(folder, threads, 0)
                check_outputs(folder)
                cells = [f"{a:6.1f} / {b:6.1f} = {a / b:.2f}" for a, b in (run, process)]
                print(f"{name:18} threads {threads}   run {cells[0]}   process {cells[1]}")
                missed |= run[0] > TARGET * run[1]
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
