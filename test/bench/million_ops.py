"""Parse, CSE and print of a million ops, against mlir-opt -cse (Debian: mlir-19-tools)."""

import glob
import random
import shutil
import sys
import tempfile
from pathlib import Path

from measure import BIN, median_run, report

OPS = 1_000_000
TENSOR = "tensor<8x128xf32>"


def binary_ops():
    """A chain in which a sixth of the ops repeat the one before: (name, left, right)."""
    draw = random.Random(1)
    last = 1
    while last <= OPS:
        op = (draw.choice(["sub", "div"]), last, draw.randrange(max(0, last - 50), last))
        batch = [op, op, ("mul", last + 1, last + 2)] if draw.random() < 0.25 else [op]
        last += len(batch)
        yield from batch


def write_graphs(folder):
    with open(folder / "in.gir", "w") as gir, open(folder / "in.mlir", "w") as mlir:
        gir.write("graph @f(%v0: f32[8,128], %v1: f32[8,128]) {\n")
        mlir.write(f"func.func @f(%v0: {TENSOR}, %v1: {TENSOR}) -> {TENSOR} {{\n")
        for i, (op, left, right) in enumerate(binary_ops(), 2):
            gir.write(f"  %v{i} = {op} %v{left}, %v{right} : f32[8,128]\n")
            mlir.write(f"  %v{i} = arith.{op}f %v{left}, %v{right} : {TENSOR}\n")
        gir.write(f"  ret %v{i}\n}}\n")
        mlir.write(f"  return %v{i} : {TENSOR}\n}}\n")


def count_ops(path):
    with open(path) as lines:
        return sum(" = " in line for line in lines)


def main():
    peers = [shutil.which("mlir-opt"), *glob.glob("/usr/lib/llvm-*/bin/mlir-opt")]
    peer = next(filter(None, peers), None) or sys.exit("mlir-opt is not installed")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_graphs(folder)
        ours = median_run([BIN / "gopt", "-cse", folder / "in.gir", "-o", folder / "out.gir"], 5)
        theirs = median_run([peer, "-cse", folder / "in.mlir", "-o", folder / "out.mlir"], 3)
        left = count_ops(folder / "out.gir"), count_ops(folder / "out.mlir")
    for tool, run, ops in ("gopt", ours, left[0]), ("mlir-opt", theirs, left[1]):
        print(f"{tool:9} {run.seconds:6.2f} s {run.peak_mb:5.0f} MB, {ops} ops left")
    met = [
        left[0] == left[1],
        report("speed-up", theirs.seconds / ours.seconds, at_least=8),
        report("share of its memory", ours.peak_mb / theirs.peak_mb, at_most=0.5),
    ]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
