"""Measurements, each as the graph that was timed."""

import csv
import re
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

Row = dict[str, str]
# gir_library
LIBRARIES = (
    "default",
    "flash",
    "efficient",
    "cudnn",
    "serving",
    "triton",
    "vllm",
    "sglang",
    "trtllm",
)
H100 = "H100-SXM"


@dataclass(frozen=True)
class Case:
    device: str
    graph: str  # Static .gir text; or with `sizes`, the name of a kernel in served.c.
    clock: str  # Only "eager" includes the host. "cold" has L2 emptied, and no power limit.
    time_us: float
    kind: str  # Its line in the accuracy table.
    series: str  # With the device and the clock, a set of like rows. Each set has an equal say.
    shape: str  # Cases of one shape are left out together, on every device.
    tf32: bool = False
    library: str = "default"  # Of LIBRARIES, if it was not PyTorch's choice.
    untimed: int = 0  # So many ops of the graph come first only to make operands.
    model: str = ""  # In whose run it was measured, if in any.
    sizes: tuple[float, ...] = ()
    replay_us: float = 0  # The part of the time that is the replay's own.
    buffer_sets: int = 1  # The calls of a kernel with `sizes` took turns on so many.

    @property
    def group(self) -> tuple[str, str, str, str]:
        return self.device, self.kind, self.series, self.clock

    @property
    def draw(self) -> int:
        """A number that looks random and depends on the shape alone."""
        return zlib.crc32(self.shape.encode())


@dataclass(frozen=True)
class Source:
    """The measurements for one family of kernels. Each module in families/ has one, as SOURCE."""

    family: str
    read: Callable[[Path], Iterable[Case]]
    # By kind: the median error to stay under, on shapes left out and on GPUs left out.
    targets: dict[str, tuple[float, float | None]]
    # The fit reads at most this many rows of a group.
    rows_per_group: int = 300
    # Errors within a group are far from independent. Against the priors, it counts as this many.
    evidence: float = 60


def read_rows(path: Path) -> Iterator[Row]:
    with path.open(newline="", encoding="utf-8") as file:
        yield from csv.DictReader(file)


def h100_rows(data: Path, table: str) -> Iterator[Row]:
    """The H100's tables lie beside the folder of the others."""
    return read_rows(data.parent / "h100" / table)


def model_of(run: Row) -> str:
    """Of a row of runs.csv. A model that was cut to fewer layers is still that model."""
    return re.sub(r"(-\d+l)?\.json$|\.\w+\.pt2\.gz$", "", run["model"])


def graph_text(inputs: dict[str, str], *lines: str) -> str:
    """A graph that returns what its last line makes."""
    listed = ", ".join(f"%{name}: {type_}" for name, type_ in inputs.items())
    body = "\n".join(lines)
    return f"graph @case({listed}) {{\n{body}\nret {lines[-1].partition(' =')[0]}\n}}"


def by_group(cases: Iterable[Case]) -> dict[tuple[str, ...], list[Case]]:
    groups: defaultdict[tuple[str, ...], list[Case]] = defaultdict(list)
    for case in cases:
        groups[case.group].append(case)
    return groups


def thin(cases: Iterable[Case], limit: int) -> list[Case]:
    """At most `limit` cases of each group, chosen by shape."""
    return [
        case
        for group in by_group(cases).values()
        for case in sorted(group, key=lambda case: case.draw)[:limit]
    ]
