"""Times calls of the Python package against whole runs of the tools that do the same.

Each time is the median CPU time, of runs in turns. The package is the one in the build folder.
"""

import functools
import importlib
import json
import statistics
import sys
import time

from measure import BIN, ROOT, SHARED, report, run_once

sys.path.insert(0, str(BIN.parent / "python"))
gir = importlib.import_module("gir")

EXAMPLES = ROOT / "docs/examples"
LLAMA = EXAMPLES / "llama3-8b.json"
DIM = "batch=8,seq=4096"
COSTS = [
    ("A small graph", EXAMPLES / "cnn.gir", {"dim": "batch=256"}),
    ("Llama 3 8B", LLAMA, {"dim": DIM}),
    ("Llama 3 8B, training", LLAMA, {"dim": DIM, "train": True}),
    ("Llama 3 8B, plans for 64 GPUs", LLAMA, {"dim": "batch=512,seq=4096", "plan": 64}),
    ("Llama 3 8B, serving", LLAMA, {"serve": True, "input_tokens": 2000, "output_tokens": 256}),
    ("Llama 3 8B from ONNX", SHARED / "onnx/models/llama3-8b.dynamo23.onnx", {}),
    ("A profile of ResNet-50", SHARED / "traces/public/v100_resnet50_2021.chrome.json.gz", {}),
]
REPEATS = 21
# The same code runs on both sides, so a long call is level with the tool to within this.
NOISE = 1.05


def flags_of(options):
    flags = {"--" + name.replace("_", "-"): value for name, value in options.items()}
    return [flag if value is True else f"{flag}={value}" for flag, value in flags.items()]


def cpu_seconds(function):
    start = time.process_time()
    function()
    return time.process_time() - start


def compare(name, function, command, after=lambda: None):
    """`after` is what a program has still to do once the tool has run."""
    calls, runs = [], []
    for _ in range(REPEATS):
        calls.append(cpu_seconds(function))
        runs.append(run_once(command).cpu_seconds + cpu_seconds(after))
    call, run = statistics.median(calls), statistics.median(runs)
    what = f"{name}: {1e3 * call:.1f} ms against {1e3 * run:.1f} ms"
    return report(what, call / run, at_most=NOISE)


def totals_and_text(function, path, options):
    result = function(path, **options)
    return result.get("total"), str(result)


def main():
    met = []
    events = ("The memory of a recording", EXAMPLES / "leak.events.jsonl.gz", {})
    for tool, function, cases in [("gcost", gir.cost, COSTS), ("gtensorid", gir.trace, [events])]:
        for name, path, options in cases:
            if not path.exists():
                print(f"SKIPPED: {path} is absent")
                continue
            call = functools.partial(totals_and_text, function, path, options)
            met.append(compare(name, call, [BIN / tool, path, *flags_of(options)]))
    text = gir.cost(LLAMA, dim=DIM).to_json()
    met.append(
        compare(
            "Llama 3 8B with every op, against --json and json.loads",
            lambda: gir.cost(LLAMA, dim=DIM)["ops"],
            [BIN / "gcost", LLAMA, f"--dim={DIM}", "--json"],
            lambda: json.loads(text),
        )
    )
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
