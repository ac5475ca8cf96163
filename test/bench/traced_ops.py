"""Holds the predictions for traces to the real steps in ../shared/h100.

Four steps are Chrome traces. Of 99 more, there is each op with its arguments and its kernels' time,
and a trace is rebuilt from that. It lacks the order of the ops, and any list of over 30 tensors.
"""

import argparse
import gzip
import json
import statistics
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from measure import BIN, SHARED

DATA = SHARED / "h100"
GPU = {"id": 0, "name": "NVIDIA H100 80GB HBM3", "totalGlobalMem": 85017493504}
KEYS = {
    "dims": "Input Dims",
    "strides": "Input Strides",
    "types": "Input type",
    "scalars": "Concrete Inputs",
}


def lacks_list(row: dict[str, Any]) -> bool:
    return bool(row["types"]) and row["types"][0] == "TensorList" and not (row["dims"] or [[]])[0]


def rebuild(table: Path, folder: Path) -> Path:
    """Each op's calls are spread evenly over the step, as the layers spread them."""
    rows = [json.loads(line) for line in gzip.decompress(table.read_bytes()).splitlines()]
    calls = [
        (call / row["calls"], place, row)
        for place, row in enumerate(rows)
        if not lacks_list(row)
        for call in range(row["calls"])
    ]
    events: list[dict[str, Any]] = []
    now = 0.0

    def add(category: str, name: str, start: float, duration: float, args: dict[str, Any]) -> None:
        where = {"pid": 0, "tid": 7 if category == "kernel" else 1}
        times = {"ts": start, "dur": duration}
        events.append({"ph": "X", "cat": category, "name": name, "args": args} | where | times)

    for number, (_, _, row) in enumerate(sorted(calls, key=lambda call: call[:2]), 1):
        if row["op"]:
            add("cpu_op", row["op"], now, 1, {KEYS[key]: row[key] for key in KEYS})
        add("cuda_runtime", "cudaLaunchKernel", now + 0.2, 0.5, {"correlation": number})
        names = sorted(row["kernels"], key=lambda name: name.startswith("Mem"))
        duration = row["total_us"] / row["calls"]
        add("kernel", " ".join(names), now + 1, duration, {"correlation": number, "stream": 7})
        now += duration + 1.5
    path = folder / table.name.replace(".jsonl.gz", ".json")
    path.write_text(json.dumps({"deviceProperties": [GPU], "traceEvents": events}))
    return path


def price(path: Path, *flags: str) -> Any:
    command = [str(BIN / "gcost"), str(path), "--json", *flags]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["trace"]


def error_of(trace: Any) -> float:
    return float(trace["predicted_us"] / (trace["measured_us"] - trace["unpriced_us"]) - 1)


def summarise(title: str, paths: list[Path], detail: bool) -> None:
    traces = {path.name: price(path) for path in paths}
    for name, trace in traces.items() if detail else ():
        causes = (f"{c['name']} {c['gain_us'] / 1e3:.1f} ms" for c in trace["causes"])
        print(f"  {name:44} {error_of(trace):+6.1%}  {', '.join(causes)}")
    errors = [abs(error_of(trace)) for trace in traces.values()]
    unpriced = max(trace["unpriced_us"] / trace["measured_us"] for trace in traces.values())
    print(
        f"{title}: {len(errors)} steps, mean error {statistics.mean(errors):.1%}, "
        f"{sum(error < 0.08 for error in errors)} within 8%, worst {max(errors):.1%}, "
        f"at most {unpriced:.1%} unpriced"
    )


def calibrate(paths: list[Path], folder: Path) -> None:
    mine, before, after = folder / "mine.json", [], []
    for path in paths:
        others = [str(other) for other in paths if other.name[:4] != path.name[:4]]
        command = [str(BIN / "gcost"), *others, "--calibrate", "-o", str(mine)]
        subprocess.run(command, capture_output=True, check=True)
        before.append(abs(error_of(price(path))))
        after.append(abs(error_of(price(path, f"--device={mine}"))))
    print(
        f"calibrated on the other model's traces: mean error {statistics.mean(before):.1%} before "
        f"and {statistics.mean(after):.1%} after"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--detail", action="store_true", help="a line for each step")
    detail = parser.parse_args().detail
    traces = sorted(DATA.glob("traces/*.chrome.json.gz"))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        summarise("traces", traces, detail)
        summarise("V100", [SHARED / "traces/public/v100_resnet50_2021.chrome.json.gz"], detail)
        tables = sorted(DATA.glob("kernels/*.jsonl.gz"))
        summarise("rebuilt", [rebuild(table, folder) for table in tables], detail)
        calibrate(traces, folder)


if __name__ == "__main__":
    main()
