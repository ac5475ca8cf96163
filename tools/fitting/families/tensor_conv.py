"""The H100's convolutions, alone and in whole runs, but for the depthwise ones."""

from functools import partial

from fitting.cases import Source
from fitting.images import read_convs

SOURCE = Source(
    "tensor_conv",
    partial(read_convs, kind="tensor_conv", depthwise=False),
    targets={f"tensor_conv{part}": (0.15, None) for part in ("", " backward", " in runs")},
)
