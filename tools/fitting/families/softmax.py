"""softmax.csv, and the H100's softmaxes."""

from collections.abc import Iterator
from pathlib import Path

from fitting.cases import Case, Row, Source, read_rows
from fitting.row_ops import read_row_ops, read_rows_of_runs

LARGE = 2**25


def series_of(row: Row) -> str:
    """Large tensors are few in the tables but most of a model's time, so they get their own say."""
    return row["dtype"] + (" large" if int(row["rows"]) * int(row["cols"]) >= LARGE else "")


def read(data: Path) -> Iterator[Case]:
    for row in read_rows(data / "softmax.csv"):
        x = "{dtype}[{rows},{cols}]".format_map(row)
        yield Case(
            row["device"],
            f"graph @softmax(%x: {x}) {{\n%y = softmax %x {{dim = -1}}\nret %y\n}}",
            row["timing"],
            float(row["time_us"]),
            kind="softmax",
            series=series_of(row),
            shape=x,
        )
    for reader in (read_row_ops, read_rows_of_runs):
        yield from reader(data, "softmax", ("softmax", "log_softmax"))


SOURCE = Source(
    "softmax",
    read,
    {
        "softmax": (0.07, 0.15),
        "softmax in runs": (0.08, None),
        "softmax forward": (0.08, None),
        "softmax backward": (0.08, None),
    },
)
