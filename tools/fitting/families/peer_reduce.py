"""all_reduce.csv.gz: each server's all-reduce. NCCL's formula takes the largest."""

from collections.abc import Iterator
from pathlib import Path

from fitting.cases import Case, Source
from fitting.served import REPLAY_US, numbers, served_rows

CALLS = 5


def read(data: Path) -> Iterator[Case]:
    for row in served_rows(data, "all_reduce"):
        yield Case(
            row["device"],
            "all_reduce",
            "graph",
            float(row["time_us"]),
            kind="servers' all-reduce",
            series=row["engine"],
            shape=f"{row['devices']} {row['bytes']}",
            library=row["engine"],
            sizes=numbers(row, "bytes devices"),
            replay_us=REPLAY_US / CALLS,
        )


SOURCE = Source("peer_reduce", read, targets={"servers' all-reduce": (0.1, 0.12)})
