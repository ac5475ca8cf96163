"""The H100's table of ops on a matrix, as cases."""

import re
from collections.abc import Iterable, Iterator
from itertools import pairwise
from math import prod
from pathlib import Path

from fitting.cases import H100, Case, Row, graph_text, h100_rows
from fitting.run_kernels import DTYPES, read_run_calls

VOCABULARY = 32000
LARGE = 2**24  # Large tensors are most of a model's time, so they get their own say.
TYPES = {
    "x": "{dtype}[{rows},{cols}]",
    "z": "{dtype}[{rows},{cols}]",
    "row": "param {dtype}[{cols}]",
    "bias": "param {dtype}[{cols}]",
    "column": "{dtype}[{rows},1]",
    "mean": "f32[{rows},1]",
    "rstd": "f32[{rows},1]",
    "kept": "bool[{rows},{cols}]",
    "ids": "i64[{rows}]",
    "places": "i64[{rows},1]",
    "table": f"param {{dtype}}[{VOCABULARY},{{cols}}]",
}


def _fused(operands: str, *lines: str) -> str:
    return f"%y = fused_elementwise {operands} (%a, %b) <\n" + "\n".join(lines) + "\nyield %t\n>"


def _products(count: int) -> list[str]:
    """From %u to %t. They stand for as many plain instructions in a gradient."""
    names = ["%u", *(f"%p{i}" for i in range(count - 1)), "%t"]
    return [f"{result} = mul {operand}, %b" for operand, result in pairwise(names)]


HALVES = "%left = slice %x[:, :{half}]", "%right = slice %x[:, {half}:]"
# Angle brackets stand for braces.
FORWARD = {
    "add": ("%y = add %x, %z",),
    "argmax": ("%y = arg_max %x <dim = 1>",),
    "cast": ("%y = cast %x <to = {other}>",),
    "cat_halves": (*HALVES, "%y = concat %right, %left <dim = 1>"),
    "cumsum": ("%y = cumsum %x <dim = 1>",),
    "dropout": ("%y, %mask = dropout %x <p = 0.1, training = true, mask = true>",),
    "embedding": ("%y = gather %table, %ids",),
    "fill": (
        "%c = const <value = 1> : {dtype}[]",
        "%e = expand %c <shape = [{rows}, {cols}]>",
        "%y = copy %e",
    ),
    "gather_rows": ("%y = gather %x, %ids",),
    "gelu": ("%y = gelu %x",),
    "index_add": ("%s = copy %x", "%y = scatter_nd %s, %places, %z <reduce = add>"),
    "mul_column": ("%y = mul %x, %column",),
    "mul_row": ("%y = mul %x, %row",),
    "neg_half": (HALVES[1], "%y = neg %right"),
    "silu": ("%y = silu %x",),
    "sum_all": ("%y = reduce_sum %x <dims = [0, 1]>",),
    "sum_columns": ("%y = reduce_sum %x <dims = [0]>",),
    "sum_rows": ("%y = reduce_sum %x <dims = [1]>",),
    "top_8": ("%y, %at = top_k %x <k = 8>",),
    "transpose_copy": ("%t = transpose %x <perm = [1, 0]>", "%y = copy %t"),
    "layer_norm": ("%y = layer_norm %x, %row, %bias",),
    "rms_norm": ("%y = rms_norm %x, %row",),
    "softmax": ("%y = softmax %x",),
    "log_softmax": ("%y = log_softmax %x",),
}
BACKWARD = {
    "dropout": (_fused("%x, %kept", "%k = cast %b <to = {dtype}>", "%t = mul %a, %k"),),
    "embedding": ("%y = scatter_nd %table, %places, %x <reduce = add>",),
    "gelu": (_fused("%x, %z", "%e = erf %a", "%u = exp %e", *_products(10)),),
    "silu": (_fused("%x, %z", "%u = sigmoid %a", *_products(5)),),
    "layer_norm": ("%y, %ds, %db = layer_norm_grad %z, %x, %mean, %rstd, %row <weights = true>",),
    "rms_norm": ("%y, %ds = rms_norm_grad %z, %x, %rstd, %row <weights = true>",),
    "softmax": ("%y = softmax_grad %z, %x",),
    "log_softmax": ("%y = softmax_grad %z, %x <log = true>",),
}
STREAM_OPS = [op for op in FORWARD if not op.endswith(("norm", "softmax"))]


def graph_of(row: Row) -> str:
    fields = row | {
        "half": str(int(row["cols"]) // 2),
        "other": "bf16" if row["dtype"] == "f32" else "f32",
    }
    lines = (FORWARD if row["call"] == "forward" else BACKWARD)[row["op"]]
    filled = [line.format_map(fields).translate(str.maketrans("<>", "{}")) for line in lines]
    words = " ".join(filled).replace(",", " ").replace("[", " ").split()
    inputs = {name: type_.format_map(row) for name, type_ in TYPES.items() if f"%{name}" in words}
    return graph_text(inputs, *filled)


def read_row_ops(data: Path, kind: str, ops: Iterable[str]) -> Iterator[Case]:
    for row in h100_rows(data, "ops/row_op.csv"):
        if row["op"] in ops:
            yield Case(
                H100,
                graph_of(row),
                "cold",
                float(row["time_us"]),
                kind=f"{kind} {row['call']}",
                series=row["op"] + " large" * (int(row["rows"]) * int(row["cols"]) >= LARGE),
                shape="{rows} {cols}".format_map(row),
                untimed=int(row["op"] == "index_add"),
            )


def read_rows_of_runs(data: Path, kind: str, ops: Iterable[str]) -> Iterator[Case]:
    """Only in whole runs do these ops find their operands in L2."""
    for model, call in read_run_calls(data):
        name = re.sub(r"^aten::(native)?_|_data$", "", call["op"])
        op = name.removesuffix("_backward")
        if op not in ops or call["types"][0] not in DTYPES:
            continue
        *leading, cols = call["dims"][0]
        row = {
            "op": op,
            "dtype": DTYPES[call["types"][0]],
            "call": "forward" if op == name else "backward",
        }
        row |= {"rows": str(prod(leading)), "cols": str(cols)}
        if not any("copy" in kernel for kernel in call["kernels"]):
            time_us, shape = call["total_us"] / call["calls"], "{rows} {cols}".format_map(row)
            yield Case(
                H100, graph_of(row), "kernel", time_us, f"{kind} in runs", "", shape, model=model
            )
