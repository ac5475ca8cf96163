"""The H100's depthwise convolutions, alone and in whole runs."""

from functools import partial

from fitting.cases import Source
from fitting.images import read_convs

SOURCE = Source(
    "depthwise",
    partial(read_convs, kind="depthwise", depthwise=True),
    targets={f"depthwise{part}": (0.15, None) for part in ("", " backward", " in runs")},
)
