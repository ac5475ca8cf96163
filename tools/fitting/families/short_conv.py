"""The convolutions of gated_delta.csv.gz, and those of mamba2.csv.gz in decoding. Its prompts went
through a slower kernel, which is left out."""

from collections.abc import Iterator
from pathlib import Path

from fitting.cases import Case, Row, Source
from fitting.served import DELTA_CALLS, REPLAY_US, numbers, served_rows


def case_of(row: Row, table: str, channels: float, replay_us: float) -> Case:
    sizes = (*numbers(row, "batch seq"), channels, float(row["conv"]))
    return Case(
        row["device"],
        "short_conv",
        "graph",
        float(row["time_us"]),
        kind="short convolutions",
        series=f"{table} {row['phase']}",
        shape=str(sizes),
        sizes=sizes,
        replay_us=replay_us,
    )


def read(data: Path) -> Iterator[Case]:
    for row in served_rows(data, "gated_delta"):
        if "conv" in row["kernel"]:
            k_heads, k_dim, v_heads, v_dim = numbers(row, "k_heads k_dim v_heads v_dim")
            channels = 2 * k_heads * k_dim + v_heads * v_dim
            yield case_of(row, "gated_delta", channels, REPLAY_US / DELTA_CALLS)
    for row in served_rows(data, "mamba2"):
        if row["kernel"] == "causal_conv1d_update":
            heads, width, groups, state = numbers(row, "heads head_dim groups state")
            yield case_of(row, "mamba2", heads * width + 2 * groups * state, REPLAY_US)


SOURCE = Source("short_conv", read, targets={"short convolutions": (0.1, 0.12)})
