"""gated_delta.csv.gz and mamba2.csv.gz: the chunked recurrences, and a step of the delta rule."""

from collections.abc import Iterator
from pathlib import Path

from fitting.cases import Case, Row, Source
from fitting.served import DELTA_CALLS, REPLAY_US, numbers, served_rows

DELTA_CHUNK = 64


def case_of(row: Row, kind: str, sizes: tuple[float, ...], replay_us: float) -> Case:
    return Case(
        row["device"],
        "recurrence",
        "graph",
        float(row["time_us"]),
        kind=kind,
        series=row["phase"],
        shape=str(sizes),
        sizes=sizes,
        replay_us=replay_us,
    )


def read(data: Path) -> Iterator[Case]:
    for row in served_rows(data, "gated_delta"):
        if "conv" not in row["kernel"]:
            chunk = DELTA_CHUNK if row["phase"] == "prefill" else 0
            sizes = (*numbers(row, "batch seq v_heads k_heads k_dim v_dim"), chunk, True)
            yield case_of(row, "gated delta rule", sizes, REPLAY_US / DELTA_CALLS)
    for row in served_rows(data, "mamba2"):
        if "conv" not in row["kernel"]:
            sizes = (*numbers(row, "batch seq heads groups state head_dim chunk"), False)
            yield case_of(row, "Mamba 2's scan", sizes, REPLAY_US)


SOURCE = Source(
    "recurrence", read, targets={"gated delta rule": (0.1, 0.12), "Mamba 2's scan": (0.15, None)}
)
