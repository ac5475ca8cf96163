"""attention.csv: prefill, and steps of decoding."""

from collections.abc import Iterator
from pathlib import Path

from fitting.cases import Case, Row, Source, read_rows

SHAPE = ("batch", "heads", "kv_heads", "q_len", "kv_len", "head_dim", "causal")


def graph_of(row: Row) -> str:
    q = "{dtype}[{batch},{heads},{q_len},{head_dim}]".format_map(row)
    kv = "{dtype}[{batch},{kv_heads},{kv_len},{head_dim}]".format_map(row)
    causal = "true" if row["causal"] == "1" else "false"
    body = f"%y = attention %q, %k, %v {{causal = {causal}}}"
    return f"graph @attention(%q: {q}, %k: {kv}, %v: {kv}) {{\n{body}\nret %y\n}}"


def read(data: Path) -> Iterator[Case]:
    for row in read_rows(data / "attention.csv"):
        yield Case(
            row["device"],
            graph_of(row),
            row["timing"],
            float(row["time_us"]),
            kind="attention",
            series="prefill" if row["causal"] == "1" else "decode",
            shape=" ".join(row[key] for key in SHAPE),
            library="serving",
        )


SOURCE = Source("attention", read, targets={"attention": (0.07, 0.15)})
