"""gir's kernels beside a device copy, beside PyTorch's, and beside the prediction for those."""

import os
import re
import statistics
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from .kernel_table import Kernel, all_kernels
from .session import Session, Verdict, cell, output_of, print_row

NOISE = 0.03  # How much slower than PyTorch still counts as level with it.
MEAN_SPEEDUP = 2
SETTLING_US = 200_000  # As gcost times a product at the power limit.
TORCH_DTYPES = {
    "f16": "float16",
    "bf16": "bfloat16",
    "f32": "float32",
    "i32": "int32",
    "i64": "int64",
}


def graph_of(kernels: list[Kernel]) -> str:
    """Each has values of its own, and the first result of number N is %y.N."""
    inputs, lines, results = [], [], []
    for number, kernel in enumerate(kernels):

        def own(text: str, number: int = number) -> str:
            return re.sub(r"%\w+", rf"\g<0>.{number}", text)

        for name, shape in kernel.inputs.items():
            inputs.append(
                own(f"%{name}: {kernel.dtypes.get(name, kernel.dtype).split()[0]}{shape}")
            )
        lines.append(own(f"{kernel.views}\n{kernel.results} = {kernel.op}"))
        results.append(own(kernel.results))
    return "\n".join(
        [f"graph @g({', '.join(inputs)}) {{", *lines, f"ret {', '.join(results)}", "}"]
    )


def passes_of(report: Any) -> list[Any]:
    return [op["fwd"] for op in report["ops"] if op["name"].startswith("y.")]


def measure(session: Session, kernels: list[Kernel]) -> list[Any]:
    """Several processes first compile the kernels, which takes far longer than timing them."""
    own = [kernel for kernel in kernels if kernel.share]
    count = min(os.cpu_count() or 1, 12, len(own))
    with ThreadPoolExecutor(max(count, 1)) as pool:
        for part in range(count):
            pool.submit(session.measure, graph_of(own[part::count]), "--own-kernels")
        _ = session.torch
    report = session.measure(graph_of(kernels), "--own-kernels")
    return passes_of(report) if report else [{}] * len(kernels)


def draw(torch: Any, shape: list[int], dtype: str) -> Any:
    """As gcost does, since the numbers decide a product's power."""
    dtype, *bound = dtype.split()
    if dtype == "f8e4m3":
        return draw(torch, shape, "f32").to(torch.float8_e4m3fn)
    tensor = torch.empty(shape, device="cuda", dtype=getattr(torch, TORCH_DTYPES[dtype]))
    return tensor.random_(int(bound[0])) if bound else tensor.uniform_(-1, 1)


def torch_microseconds(torch: Any, kernel: Kernel) -> float:
    scope = {"torch": torch, "F": torch.nn.functional, "aten": torch.ops.aten}
    for name, shape in kernel.inputs.items():
        scope[name] = draw(torch, shape, kernel.dtypes.get(name, kernel.dtype))
    exec(kernel.prepare, scope)
    expression = compile(kernel.torch, "kernel", "eval")

    def sample(count: int) -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        eval(expression, scope)
        start.record()
        for _ in range(count):
            eval(expression, scope)
        end.record()
        end.synchronize()
        return start.elapsed_time(end) * 1000 / count

    count = 3
    if not kernel.share:
        settling = int(SETTLING_US / sample(count)) + 1
        sample(settling)
        count = settling // 20 + 1
    return statistics.median(sample(count) for _ in range(5))


def peer_microseconds(torch: Any, name: str, kernel: Kernel) -> float | None:
    """None if PyTorch has no such kernel, as for some on older cards and in older releases."""
    try:
        return torch_microseconds(torch, kernel) if torch and kernel.torch else None
    except (AttributeError, RuntimeError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        print(f"{name} is not compared, as PyTorch cannot run it: {cause}")
        return None


def check(session: Session, pattern: str = "") -> Verdict:
    table = {name: kernel for name, kernel in all_kernels().items() if re.search(pattern, name)}
    kernels, verdict, speedups = list(table.values()), Verdict(), []
    timed = measure(session, kernels)
    copy, torch = float(output_of(session.build / "test/cuda/gpu-copy")), session.torch
    predicted = session.predict(graph_of(kernels), "--launch=graph")
    print(f"\nKernels. A device copy moves {copy:.0f} GB/s.")
    print(f"PyTorch {torch.__version__}" if torch else "No PyTorch with CUDA here: not compared")
    print_row("", "us", "% of copy", "target", "PyTorch us", "predicted", "held MB")
    for number, (name, kernel) in enumerate(table.items()):
        if "measured" not in timed[number]:
            # With a report, the card has only a fallback for it, or too little memory.
            shortfalls = verdict.misses if timed[number] else verdict.failures
            shortfalls.append(f"{name} could not be measured")
            continue
        ours = timed[number]["measured"]["median_us"]
        peer = peer_microseconds(torch, name, kernel)
        share = timed[number]["bytes_moved"] / ours / 1000 / copy
        print_row(
            name,
            cell(ours, 1),
            cell(100 * share if kernel.share else None),
            cell(100 * kernel.share or None),
            cell(peer, 1),
            cell(passes_of(predicted)[number]["time_us"] if predicted else None, 1),
            cell(timed[number]["measured"]["peak_bytes"] / 1e6),
        )
        if share < kernel.share:
            verdict.misses.append(f"{name} is below {kernel.share:.0%} of a copy")
        if peer and ours > peer * (1 + NOISE):
            verdict.misses.append(f"{name} is slower than PyTorch")
        if peer and kernel.share:
            speedups.append(peer / ours)
    if speedups:
        mean = statistics.geometric_mean(speedups)
        print(f"Memory-bound kernels have {mean:.2f} times PyTorch's speed, at the geometric mean.")
        if mean < MEAN_SPEEDUP and not pattern:
            verdict.misses.append(
                f"the kernels have less than {MEAN_SPEEDUP} times PyTorch's speed"
            )
    return verdict
