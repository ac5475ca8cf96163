"""The H100's table of attention, as cases for each of SDPA's fused backends."""

from collections.abc import Iterator
from functools import partial
from itertools import chain
from pathlib import Path

from fitting.cases import H100, Case, Row, Source, graph_text, h100_rows
from fitting.run_kernels import DTYPES, read_run_calls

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


def _rows_of_runs(data: Path) -> Iterator[Row]:
    """cuDNN's calls in whole runs, which are longer than most of the table's, in its columns."""
    seen = set()
    for model, call in read_run_calls(data):
        if not call["op"].startswith("aten::_cudnn_attention_"):
            continue
        is_gradient = call["op"].endswith("backward")
        q, k, v, *others = [dims for dims in call["dims"] if dims][is_gradient:]
        dropout, causal = call["scalars"][13:15] if is_gradient else call["scalars"][9:11]
        is_masked = any(dims[1:] == [1, q[2], k[2]] for dims in others if len(dims) == len(q))
        if v != k or q[2] == 1 or (key := str((model, call["dims"], causal))) in seen:
            continue
        seen.add(key)
        yield dict(zip(SHAPE, map(str, (*q[:2], k[1], q[2], *k[2:])), strict=True)) | {
            "dtype": DTYPES[call["types"][0]],
            "mask": "tensor" if is_masked else "causal" if causal == "True" else "none",
            "dropout": dropout,
            "call": "backward" if is_gradient else "forward",
            "time_us": str(call["total_us"] / call["calls"]),
            "kernels": "cudnn",
            "model": model,
        }


def read(backend: str, data: Path) -> Iterator[Case]:
    in_runs = _rows_of_runs(data) if backend == "cudnn" else ()
    for row in chain(h100_rows(data, "ops/attention.csv"), in_runs):
        if backend_of(row) == backend:
            time_us, model = float(row["time_us"]), row.get("model", "")
            series = "long" if time_us >= LONG_US else "short"
            yield Case(
                H100,
                graph_of(row),
                "kernel" if model else "cold",
                time_us,
                kind="attention in runs" if model else f"{backend} attention {row['call']}",
                series=row["call"] if model else "decode" if row["queries"] == "1" else series,
                shape=" ".join(row[key] for key in SHAPE),
                library=backend,
                model=model,
            )


def source_of(backend: str) -> Source:
    calls = ("forward", "backward")
    return Source(
        f"sdpa_{backend}",
        partial(read, backend),
        {f"{backend} attention {call}": (0.12, None) for call in calls}
        | ({"attention in runs": (0.08, None)} if backend == "cudnn" else {}),
    )
