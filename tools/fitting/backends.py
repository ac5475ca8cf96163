"""The H100's table of attention, as cases for each of SDPA's fused backends."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from fitting.cases import H100, Case, Row, Source, graph_text, h100_rows

SHAPE = ("batch", "heads", "kv_heads", "queries", "keys", "head_dim")
# The first of these in the names of a row's kernels tells what ran.
MARKS = {"cudnn": "cudnn", "pytorch_flash": "flash", "fmha_cutlass": "efficient"}
LONG_US = 200  # Calls of the length that models have get a say of their own.


def backend_of(row: Row) -> str | None:
    return next((backend for mark, backend in MARKS.items() if mark in row["kernels"]), None)


def graph_of(row: Row) -> str:
    q = "{dtype}[{batch},{heads},{queries},{head_dim}]".format_map(row)
    kv = "{dtype}[{batch},{kv_heads},{keys},{head_dim}]".format_map(row)
    inputs = {"q": q, "k": kv, "v": kv}
    results, op = "%y", "attention"
    attributes = f"causal = {str(row['mask'] == 'causal').lower()}"
    if row["call"] == "backward":
        inputs |= {"y": q, "sums": "f32[{batch},{heads},{queries}]".format_map(row), "dy": q}
        results, op = "%dq, %dk, %dv", "attention_grad"
    elif row["queries"] != "1":
        results, attributes = "%y, %sums", f"{attributes}, statistics = true"
    if row["mask"] == "tensor":
        inputs["mask"] = "{dtype}[{batch},1,{queries},{keys}]".format_map(row)
    operands = ", ".join(f"%{name}" for name in inputs)
    graph = graph_text(inputs, f"{results} = {op} {operands} {{{attributes}}}")
    return (
        f'meta "attention_dropout" {{value = "{row["dropout"]}"}}\n' * (float(row["dropout"]) > 0)
        + graph
    )


def read(backend: str, data: Path) -> Iterator[Case]:
    for row in h100_rows(data, "ops/attention.csv"):
        if backend_of(row) == backend:
            time_us = float(row["time_us"])
            series = "long" if time_us >= LONG_US else "short"
            yield Case(
                H100,
                graph_of(row),
                "cold",
                time_us,
                kind=f"{backend} attention {row['call']}",
                series="decode" if row["queries"] == "1" else series,
                shape=" ".join(row[key] for key in SHAPE),
                library=backend,
            )


def source_of(backend: str) -> Source:
    calls = ("forward", "backward")
    return Source(
        f"sdpa_{backend}",
        partial(read, backend),
        {f"{backend} attention {call}": (0.11, None) for call in calls},
    )
