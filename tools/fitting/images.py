"""Graphs of images in either memory format, and the H100's convolutions as cases."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from fitting.cases import H100, Case, graph_text, h100_rows
from fitting.run_kernels import DTYPES, read_run_calls

CONV_OPS = ("aten::cudnn_convolution", "aten::_conv_depthwise2d", "aten::convolution_backward")


def image_graph(dtype: str, layout: str, operands: Sequence[Sequence[int]], *ops: str) -> str:
    """The ops read %a, %b and so on. Those of rank 4 lie as `layout` says, and others are f32."""
    inputs, views = {}, []
    for name, dims in zip("abcde", operands, strict=False):
        if len(dims) == 4 and layout == "nhwc":
            inputs[f"{name}.last"] = f"{dtype}{[dims[0], *dims[2:], dims[1]]}"
            views.append(f"%{name} = transpose %{name}.last {{perm = [0, 3, 1, 2]}}")
        else:
            inputs[name] = f"{dtype if len(dims) == 4 else 'f32'}{list(dims)}"
    return graph_text(inputs, *views, *ops)


class Conv(NamedTuple):
    batch: int
    inputs: int
    outputs: int
    side: int
    kernel: int
    stride: int
    groups: int

    @property
    def is_depthwise(self) -> bool:
        return self.groups == self.inputs

    def graph(self, dtype: str, layout: str, calls: Sequence[str]) -> str:
        """It pads by half the kernel, unless that equals the stride."""
        pad = 0 if self.kernel == self.stride else self.kernel // 2
        steps, unread = divmod(self.side + 2 * pad - self.kernel, self.stride)
        x = [self.batch, self.inputs, self.side, self.side]
        y = [self.batch, self.outputs, steps + 1, steps + 1]
        filters = [self.outputs, self.inputs // self.groups, self.kernel, self.kernel]
        window = f"strides = {[self.stride] * 2}, pads = {[pad] * 4}, groups = {self.groups}"
        ends = [unread] * 2
        ops = {
            "forward": f"%y = conv %a, %b {{{window}}}",
            "grad_input": f"%dx = conv_transpose %c, %b {{{window}, output_padding = {ends}}}",
            "grad_weight": f"%dw = conv_weight_grad %c, %a {{{window}, shape = {filters}}}",
        }
        return image_graph(dtype, layout, (x, filters, y), *(ops[call] for call in calls))


def _single_calls(data: Path, kind: str) -> Iterator[tuple[Conv, Case]]:
    for row in h100_rows(data, "ops/conv2d.csv"):
        conv = Conv(*(int(row[key]) for key in Conv._fields))
        graph = conv.graph(row["dtype"].replace("tf32", "f32"), row["layout"], [row["call"]])
        own_kind = kind if row["call"] == "forward" else f"{kind} backward"
        series = f"{row['dtype']} {row['layout']} {row['call']}"
        time_us = float(row["time_us"])
        yield conv, Case(H100, graph, "cold", time_us, own_kind, series, str(conv), tf32=True)


def _calls_in_runs(data: Path, kind: str) -> Iterator[tuple[Conv, Case]]:
    """These are the long calls of real networks, which find little of their operands in L2."""
    for model, call in read_run_calls(data):
        if call["op"] not in CONV_OPS:
            continue
        is_backward = call["op"] == CONV_OPS[-1]
        (batch, inputs, side, _), (outputs, share, kernel, _) = call["dims"][is_backward:][:2]
        stride = json.loads(call["scalars"][3 if call["op"] == CONV_OPS[0] else 4])[0]
        conv = Conv(batch, inputs, outputs, side, kernel, stride, inputs // share)
        layout = "nhwc" if call["strides"][is_backward][1] == 1 and side > 1 else "nchw"
        wanted = json.loads(call["scalars"][-1].lower())[:2] if is_backward else []
        calls = [
            name
            for name, is_wanted in zip(("grad_input", "grad_weight"), wanted, strict=False)
            if is_wanted
        ]
        graph = conv.graph(DTYPES[call["types"][0]], layout, calls or ["forward"])
        series = f"{layout} {'backward' if is_backward else 'forward'}"
        time_us = call["total_us"] / call["calls"]
        yield (
            conv,
            Case(
                H100,
                graph,
                "cold",
                time_us,
                f"{kind} in runs",
                series,
                str(conv),
                tf32=True,
                model=model,
            ),
        )


def read_convs(data: Path, kind: str, depthwise: bool) -> list[Case]:
    found = [*_single_calls(data, kind), *_calls_in_runs(data, kind)]
    distinct = {
        (case.model, case.graph): case for conv, case in found if conv.is_depthwise == depthwise
    }
    return list(distinct.values())
