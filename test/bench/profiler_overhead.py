"""Measures what PyTorch's profiler adds to an op, against the time that it records for a view.

lib/profile/overhead.c takes the ratio of the two as a constant. The model is so small that its step
is all the host's work.
"""

import json
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.profiler import ExecutionTraceObserver, profile

VIEWS = {"aten::t", "aten::view", "aten::as_strided", "aten::transpose", "aten::reshape"}
STEPS = 9


def median_us(step: Callable[[], None]) -> float:
    times = []
    for _ in range(STEPS):
        start = time.thread_time()
        step()
        times.append(time.thread_time() - start)
    return 1e6 * statistics.median(times)


def view_us(ops: list[dict[str, Any]]) -> float:
    """Without the ops inside it."""
    around: list[dict[str, Any]] = []
    for op in sorted(ops, key=lambda op: (op["ts"], -op["dur"])):
        op["own"] = op["dur"]
        while around and around[-1]["ts"] + around[-1]["dur"] <= op["ts"]:
            around.pop()
        if around:
            around[-1]["own"] -= op["dur"]
        around.append(op)
    return float(statistics.median(op["own"] for op in ops if op["name"] in VIEWS))


def compare(title: str, step: Callable[[], None], path: Path, **settings: Any) -> None:
    plain_us = median_us(step)
    with profile(**settings) as profiler:
        profiled_us = median_us(step)
    profiler.export_chrome_trace(str(path))
    ops = [e for e in json.loads(path.read_text())["traceEvents"] if e.get("cat") == "cpu_op"]
    op, view = (profiled_us - plain_us) * STEPS / len(ops), view_us(ops)
    print(f"{title:16} {op:6.2f} us for an op, {view:6.2f} us in a view, ratio {op / view:.2f}")


def main() -> None:
    torch.set_num_threads(1)
    layer = torch.nn.TransformerEncoderLayer(8, 2, 8, batch_first=True)
    model, x = torch.nn.TransformerEncoder(layer, 2), torch.randn(2, 4, 8)
    optimizer = torch.optim.AdamW(model.parameters())

    def step() -> None:
        model(x).sum().backward()
        optimizer.step()
        model.zero_grad()

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "trace.json"
        compare("plain", step, path)
        compare("shapes", step, path, record_shapes=True)
        compare("memory", step, path, record_shapes=True, profile_memory=True)
        compare("stacks", step, path, record_shapes=True, with_stack=True)
        nodes = ExecutionTraceObserver().register_callback(f"{folder}/nodes.json")
        compare("execution trace", step, path, record_shapes=True, execution_trace_observer=nodes)


if __name__ == "__main__":
    main()
