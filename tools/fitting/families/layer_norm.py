"""layernorm.csv's rows for layer norm, and the H100's for both of PyTorch's norms."""

from collections.abc import Iterator
from pathlib import Path

from fitting.cases import Case, Source, read_rows
from fitting.families.softmax import series_of
from fitting.row_ops import read_row_ops, read_rows_of_runs


def read_norms(op: str, weights: list[str], data: Path) -> Iterator[Case]:
    for row in read_rows(data / "layernorm.csv"):
        if row["op"] != op.replace("_", ""):
            continue
        x = "{dtype}[{rows},{cols}]".format_map(row)
        params = ", ".join(f"{name}: param {row['dtype']}[{row['cols']}]" for name in weights)
        body = f"%y = {op} %x, {', '.join(weights)}"
        yield Case(
            row["device"],
            f"graph @norm(%x: {x}, {params}) {{\n{body}\nret %y\n}}",
            row["timing"],
            float(row["time_us"]),
            kind=op,
            series=series_of(row),
            shape=x,
            library="serving" if op == "rms_norm" else "default",
        )


def read(data: Path) -> Iterator[Case]:
    yield from read_norms("layer_norm", ["%scale", "%bias"], data)
    for reader in (read_row_ops, read_rows_of_runs):
        yield from reader(data, "norms", ("layer_norm", "rms_norm"))


SOURCE = Source(
    "layer_norm",
    read,
    {
        "layer_norm": (0.07, 0.15),
        "norms in runs": (0.08, None),
        "norms forward": (0.08, None),
        "norms backward": (0.08, None),
    },
)
