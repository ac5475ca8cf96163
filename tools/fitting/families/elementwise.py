"""elementwise.csv, and the H100's passes over memory: alone, and in whole runs."""

from collections.abc import Iterator
from pathlib import Path

from fitting.cases import Case, Row, Source, read_rows
from fitting.row_ops import STREAM_OPS, read_row_ops
from fitting.run_kernels import read_run_kernels

# The table does not state it. Its powers take as long as those of any exponent.
SCALAR = 1.7


def silu_mul(dtype: str, elements: int) -> tuple[str, str]:
    """vLLM's kernel takes the two halves of each row of one tensor, an element at a time."""
    half = elements // 2
    body = "(%p, %q) {\n%s = silu %p\n%t = mul %s, %q\nyield %t\n}"
    return (
        f"%a: {dtype}[2,{2 * half}]",
        f"%y = fused_elementwise %a[:, :{half}], %a[:, {half}:] {body}",
    )


def graph_of(row: Row) -> str:
    op, dtype = row["op"], row["dtype"]
    operands = ["%a", "%b"][: int(row["inputs"])]
    inputs = ", ".join(f"{name}: {dtype}[{row['elements']}]" for name in operands)
    if op == "silu_mul":
        inputs, body = silu_mul(dtype, int(row["elements"]))
    elif op.endswith("_scalar"):
        constant = f"%c = const {{value = {SCALAR}}} : {dtype}[]"
        body = f"{constant}\n%y = {op.removesuffix('_scalar')} %a, %c"
    else:
        body = f"%y = {op} {', '.join(operands)}"
    return f"graph @elementwise({inputs}) {{\n{body}\nret %y\n}}"


def read(data: Path) -> Iterator[Case]:
    for row in read_rows(data / "elementwise.csv"):
        yield Case(
            row["device"],
            graph_of(row),
            row["timing"],
            float(row["time_us"]),
            kind="elementwise",
            series=row["dtype"] + (" silu_mul" if row["op"] == "silu_mul" else ""),
            shape=row["elements"],
        )
    yield from read_row_ops(data, "streams", STREAM_OPS)
    yield from read_run_kernels(data)


TARGETS = {
    "elementwise": (0.07, 0.15),
    "streams forward": (0.08, None),
    "streams backward": (0.12, None),
    "streams in runs": (0.07, None),
}
SOURCE = Source("elementwise", read, TARGETS, rows_per_group=600, evidence=200)
