"""The elementwise kernels, copies and reductions of the H100's whole runs, as cases.

Only these have operands with the strides and the mixed dtypes that models give them.
"""

import gzip
import json
from collections.abc import Iterator
from math import prod
from pathlib import Path
from typing import Any

from fitting.cases import H100, Case, graph_text, h100_rows, model_of

DTYPES = {"float": "f32", "c10::BFloat16": "bf16", "c10::Half": "f16"}
Call = dict[str, Any]
LEAST_SHARE = 0.002  # Of its step.


class UnfitError(Exception):
    """No graph stands for this call."""


class Graph:
    def __init__(self) -> None:
        self.inputs: dict[str, str] = {}
        self.lines: list[str] = []

    def view(self, type_: str, dims: list[int], strides: list[int]) -> str:
        """A new input, sliced, transposed and broadcast until it has these strides."""
        sizes = [dim if stride else 1 for dim, stride in zip(dims, strides, strict=True)]
        order = sorted(range(len(dims)), key=lambda axis: (sizes[axis] > 1, -strides[axis]))
        stored = [sizes[axis] for axis in order]
        for at in range(1, len(order)):
            if sizes[order[at - 1]] > 1:
                stored[at], rest = divmod(strides[order[at - 1]], strides[order[at]])
                if rest or stored[at] < sizes[order[at]]:
                    raise UnfitError
        if type_ not in DTYPES or not dims or (prod(sizes) > 1 and strides[order[-1]] != 1):
            raise UnfitError
        name = f"x{len(self.inputs)}"
        self.inputs[name] = f"{DTYPES[type_]}{stored}"
        back = [order.index(axis) for axis in range(len(dims))]
        self.lines += [
            f"%{name}.s = slice %{name}[{', '.join(f':{sizes[axis]}' for axis in order)}]",
            f"%{name}.t = transpose %{name}.s {{perm = {back}}}",
            f"%{name}.e = expand %{name}.t {{shape = {dims}}}",
        ]
        return f"%{name}.e"


def _line(graph: Graph, call: Call) -> str:
    op, types = call["op"].removeprefix("aten::").rstrip("_"), call["types"]
    dims, strides = call["dims"], call["strides"]

    def operand(index: int) -> str:
        return graph.view(types[index], dims[index], strides[index])

    if op in ("neg", "silu", "gelu", "tanh"):
        return f"{op} {operand(0)}"
    if op in ("add", "mul", "sub") and types[0] == types[1]:
        return f"{op} {operand(0)}, {operand(1)}"
    if op in ("add", "mul", "sub") and "float" in types[:2]:
        body = "%c = cast %{} {{to = f32}}\n%t = {} {}\nyield %t".format(
            *(("b", op, "%a, %c") if types[0] == "float" else ("a", op, "%c, %b"))
        )
        return f"fused_elementwise {operand(0)}, {operand(1)} (%a, %b) {{\n{body}\n}}"
    if op == "copy" and strides[0] == [prod(dims[0][i + 1 :]) for i in range(len(dims[0]))]:
        if types[0] == types[1]:
            return f"copy {operand(1)}"
        if types[0] in DTYPES:
            return f"cast {operand(1)} {{to = {DTYPES[types[0]]}}}"
    if op in ("sum", "mean") and call["scalars"][1].startswith("["):
        return f"reduce_{op} {operand(0)} {{dims = {call['scalars'][1]}}}"
    if op == "cat" and "OpaqueType<2u>" in call["kernels"][0]:
        parts = [part for part in zip(dims[0], strides[0], strict=True) if prod(part[0])]
        views = ", ".join(graph.view("c10::BFloat16", *part) for part in parts)
        return f"concat {views} {{dim = {call['scalars'][1]}}}"
    raise UnfitError


def read_run_calls(data: Path) -> Iterator[tuple[str, Call]]:
    """Each model's costly calls in eager runs."""
    for run in h100_rows(data, "runs.csv"):
        if run["group"] != "eager" or not run["kernel_us"]:
            continue
        with gzip.open(data.parent / "h100" / "kernels" / f"{run['id']}.jsonl.gz", "rt") as file:
            for call in map(json.loads, file):
                if call["op"] and call["total_us"] >= LEAST_SHARE * float(run["kernel_us"]):
                    yield model_of(run), call


def read_run_kernels(data: Path) -> Iterator[Case]:
    seen = set()
    for model, call in read_run_calls(data):
        graph = Graph()
        try:
            line = _line(graph, call)
        except UnfitError:
            continue
        text = graph_text(graph.inputs, *graph.lines, f"%y = {line}")
        if (model, text) not in seen:
            seen.add((model, text))
            time_us, series = call["total_us"] / call["calls"], line.split()[0]
            yield Case(H100, text, "kernel", time_us, "streams in runs", series, text, model=model)
