"""matmul.csv: linear layers, and torch.bmm. The H100's tables of products."""

from collections.abc import Iterator
from pathlib import Path

from fitting.cases import Case, Row, Source, read_rows
from fitting.products import read_products

ROUND_VOLUME = 256
LARGE_VOLUME = 2**38  # Few rows, but most of the time of training.
SKINNY_ROWS = 200  # About the median, and where memory stops being the bound.


def graph_of(row: Row) -> str:
    dtype, batch, m, n, k = (row[key] for key in ("dtype", "batch", "m", "n", "k"))
    if row["timing"] == "eager" and row["bias"] == "0":
        inputs = f"%a: {dtype}[{batch},{m},{k}], %b: {dtype}[{batch},{k},{n}]"
        return f"graph @bmm({inputs}) {{\n%y = matmul %a, %b\nret %y\n}}"
    rows = m if batch == "1" else f"{batch},{m}"
    inputs = f"%x: {dtype}[{rows},{k}], %w: param {dtype}[{n},{k}]"
    operands = "%x, %t"
    if row["bias"] == "1":
        inputs, operands = f"{inputs}, %b: param {dtype}[{n}]", f"{operands}, %b"
    body = f"%t = transpose %w {{perm = [1, 0]}}\n%y = matmul {operands}"
    return f"graph @linear({inputs}) {{\n{body}\nret %y\n}}"


def series_of(row: Row) -> str:
    """The round and the large sizes that models have get a say of their own."""
    m, n, k = (int(row[size]) for size in "mnk")
    if row["timing"] == "eager":
        call = "linear" if row["bias"] == "1" else "bmm"
        return f"{row['dtype']} {call}" + (" ragged" if m * n * k % ROUND_VOLUME else "")
    if row["dtype"] == "bf16" and m * n * k >= LARGE_VOLUME:
        return "bf16 large"
    if row["dtype"] == "bf16":
        return "bf16 skinny" if m <= SKINNY_ROWS else "bf16 tall"
    return row["dtype"]


def read(data: Path) -> Iterator[Case]:
    for row in read_rows(data / "matmul.csv"):
        yield Case(
            row["device"],
            graph_of(row),
            row["timing"],
            float(row["time_us"]),
            kind="matmul",
            series=series_of(row),
            shape=" ".join(row[key] for key in ("batch", "m", "n", "k")),
        )
    yield from read_products(data)


TARGETS = {
    "matmul": (0.07, 0.15),
    "linear forward": (0.07, None),
    "linear backward": (0.07, None),
    "bmm": (0.15, None),
    "grouped_mm": (0.07, None),
    "8-bit linear": (0.1, None),
}
SOURCE = Source("matmul", read, TARGETS, evidence=120)
