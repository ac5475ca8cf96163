"""The H100's batch and group norms, pools and upsampling, with their gradients."""

import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from fitting.cases import H100, Case, Row, Source, h100_rows
from fitting.images import image_graph
from fitting.run_kernels import DTYPES, read_run_calls

GROUPS = 32
MAX_POOL = "kernel = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]"
AVG_POOL = "kernel = [2, 2], strides = [2, 2]"
Call = tuple[list[list[int]], str]  # The operands' dims, and the ops.


def max_pool_gradient(x: list[int], dtype: str) -> Call:
    """As gopt -grad writes it, after the pool that makes the indices."""
    batch, channels, side, _ = x
    half = (side + 1) // 2
    planes = f"{{shape = {[batch, channels, half * half]}}}"
    ops = [
        f"%pooled, %indices = max_pool %a {{{MAX_POOL}, indices = true}}",
        f"%places = reshape %indices {planes}",
        f"%dy = reshape %b {planes}",
        f"%zero = const {{value = 0}} : {dtype}[]",
        f"%zeros = expand %zero {{shape = {[batch, channels, side * side]}}}",
        "%y = scatter_elements %zeros, %places, %dy {dim = 2, reduce = add}",
    ]
    return [x, [batch, channels, half, half]], "\n".join(ops)


def call_of(row: Row) -> Call:
    batch, channels, side = (int(row[key]) for key in ("batch", "channels", "side"))
    x, half, double = ([batch, channels, n, n] for n in (side, side // 2, 2 * side))
    each, statistics = [channels], [batch, GROUPS]
    mode = "mode = " + row["op"].replace("bilinear", "linear")
    gradient = "%dx, %dscale, %dbias = {}_grad %a, %b, %c, %d, %e {{{}, weights = true}}"
    calls: dict[str, Call] = {
        "batch_norm forward": (
            [x, *[each] * 4],
            "%y = batch_norm %a, %b, %c, %d, %e {training = true}",
        ),
        "batch_norm backward": (
            [x, x, *[each] * 3],
            gradient.format("batch_norm", "training = true"),
        ),
        "batch_norm_eval forward": ([x, *[each] * 4], "%y = batch_norm %a, %b, %c, %d, %e"),
        "group_norm forward": ([x], f"%y = group_norm %a {{groups = {GROUPS}}}"),
        "group_norm backward": (
            [x, x, statistics, statistics, each],
            gradient.format("group_norm", f"groups = {GROUPS}"),
        ),
        "max_pool forward": ([x], f"%y = max_pool %a {{{MAX_POOL}}}"),
        "max_pool backward": max_pool_gradient(x, row["dtype"]),
        "avg_pool forward": ([x], f"%y = avg_pool %a {{{AVG_POOL}}}"),
        "avg_pool backward": ([half], f"%y = avg_pool_grad %a {{shape = {x}, {AVG_POOL}}}"),
        "upsample forward": ([x], f"%y = resize %a {{shape = {double}, {mode}}}"),
        "upsample backward": ([double], f"%y = resize_grad %a {{shape = {x}, {mode}}}"),
    }
    return calls[
        f"{'upsample' if row['op'] in ('nearest', 'bilinear') else row['op']} {row['call']}"
    ]


def rows_in_runs(data: Path) -> Iterator[Row]:
    """The norms of whole runs, as rows of the table. A batch norm's f16 weights have no graph."""
    for model, call in read_run_calls(data):
        found = re.fullmatch(r"aten::[a-z]+_((?:batch|group)_norm)(_backward)?", call["op"])
        if not found or (found[1] == "batch_norm" and call["types"][0] == "c10::Half"):
            continue
        is_frozen = found[1] == "batch_norm" and "True" not in call["scalars"] and not found[2]
        yield {
            "op": found[1] + "_eval" * is_frozen,
            "dtype": DTYPES[call["types"][0]],
            "layout": "nhwc" if call["strides"][0][1] == 1 else "nchw",
            **dict(zip(("batch", "channels", "side"), map(str, call["dims"][0]), strict=False)),
            "call": "backward" if found[2] else "forward",
            "time_us": str(call["total_us"] / call["calls"]),
            "model": model,
        }


def read(data: Path) -> Iterator[Case]:
    for row in chain(h100_rows(data, "ops/image_op.csv"), rows_in_runs(data)):
        if row["op"] == "global_pool":  # A plain reduction.
            continue
        is_backward = row["call"] == "backward"
        # A group norm's gradient reads the row-major copy that the forward pass made.
        layout = "nchw" if is_backward and row["op"] == "group_norm" else row["layout"]
        yield Case(
            H100,
            image_graph(row["dtype"], layout, *call_of(row)),
            "cold",
            float(row["time_us"]),
            kind="image in runs"
            if "model" in row
            else "image backward"
            if is_backward
            else "image",
            series=f"{row['op']} {row['dtype']} {row['layout']}",
            shape=f"{row['batch']} {row['channels']} {row['side']}",
            untimed=int(is_backward and row["op"] == "max_pool"),
            model=row.get("model", ""),
        )


SOURCE = Source(
    "image", read, targets={f"image{part}": (0.1, None) for part in ("", " backward", " in runs")}
)
