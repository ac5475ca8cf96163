"""Sets a real run's kernels beside gcost's, by kind and then by op, to show where an error lies.

gcost counts the copies that a library makes of an operand with the op, and PyTorch apart.
"""

import csv
import gzip
import json
import re
from collections import defaultdict
from itertools import zip_longest
from pathlib import Path

# The first that matches an op's name, in ATen's words or gir's.
KINDS = {
    "optimizer": "foreach|adam|optimizer|^update",
    "attention": "attention",
    "conv": "conv(?!ert)",
    "product": "mm$|matmul|gemm",
    "norm": "norm",
    "softmax": "softmax",
    "reduction": "sum|mean|reduce|pool",
    "elementwise and copies": "",
}
# The calls and microseconds of each op.
Times = dict[str, list[float]]


def kind_of(name: str) -> str:
    return next(kind for kind, pattern in KINDS.items() if re.search(pattern, name))


def tally(ops: list[tuple[str, float, float]]) -> dict[str, Times]:
    kinds: dict[str, Times] = {kind: defaultdict(lambda: [0, 0]) for kind in KINDS}
    for name, calls, time_us in ops:
        sums = kinds[kind_of(name)][name]
        sums[0] += calls
        sums[1] += time_us
    return kinds


def real_ops(path: Path) -> dict[str, Times]:
    with gzip.open(path, "rt") as file:
        ops = [json.loads(line) for line in file]
    return tally(
        [(str(op["op"]).removeprefix("aten::"), op["calls"], op["total_us"]) for op in ops]
    )


def predicted_ops(tasks: str) -> dict[str, Times]:
    rows = csv.DictReader(tasks.splitlines())
    return tally(
        [
            ("update " * (row["phase"] == "update") + row["op"], 1, float(row["time_us"]))
            for row in rows
            if float(row["time_us"] or 0) > 0
        ]
    )


def lines_of(times: Times) -> list[str]:
    ranked = sorted(times.items(), key=lambda item: -item[1][1])
    return [f"{us / 1000:9.2f} {calls:6.0f} {name[:34]:34}" for name, (calls, us) in ranked]


def compare_kernels(real_path: Path, tasks: str) -> None:
    """`tasks` is the text that gcost --csv writes."""
    real, predicted = real_ops(real_path), predicted_ops(tasks)
    print(f"{'real ms':>9} {'calls':>6} {'':34}{'gcost ms':>9} {'calls':>6}")
    for kind in KINDS:
        sides = real[kind], predicted[kind]
        if not any(sides):
            continue
        left_ms, right_ms = (sum(us for _, us in side.values()) / 1000 for side in sides)
        print(f"{left_ms:9.2f} {'':6} {kind.upper():34}{right_ms:9.2f}")
        for left, right in zip_longest(*map(lines_of, sides), fillvalue=" " * 51):
            print((left + right).rstrip())
