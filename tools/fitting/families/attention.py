"""attention.csv: prefill, and steps of decoding. vLLM's table adds fp8, windows and other heads."""

from collections.abc import Iterator
from pathlib import Path

from fitting.cases import Case, Row, Source, read_rows
from fitting.served import REPLAY_US, numbers, served_rows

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
            replay_us=REPLAY_US if row["timing"] == "graph" else 0,
        )
    for row in served_rows(data, "attention"):
        sizes = numbers(row, "batch heads kv_heads q_len kv_len window head_dim head_dim")
        yield Case(
            row["device"],
            "attention",
            "graph",
            float(row["time_us"]),
            kind="paged attention",
            series="decode" if row["q_len"] == "1" else "prefill",
            shape=" ".join(row[key] for key in SHAPE[:-1]),
            library="vllm",
            sizes=(*sizes, row["cache"] == "fp8", False),
            replay_us=REPLAY_US,
        )


SOURCE = Source(
    "attention", read, targets={"attention": (0.07, 0.15), "paged attention": (0.1, 0.12)}
)
