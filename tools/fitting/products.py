"""The H100's tables of matrix products, as cases."""

from collections.abc import Iterator
from pathlib import Path

from fitting.cases import H100, Case, Row, graph_text, h100_rows

LARGE_VOLUME = 2**35  # Most of a step's time is in such products.
ALIGNMENT = 8
TURN = "{perm = [1, 0]}"


def _case(row: Row, graph: str, kind: str, series: str, untimed: int = 0) -> Case:
    sizes = " ".join(value for value in list(row.values())[1:5] if value.isdigit())
    tf32 = row["dtype"] == "tf32"
    time_us = float(row["time_us"])
    return Case(H100, graph, "cold", time_us, kind, series, sizes, tf32, untimed=untimed)


def _type(row: Row, *dims: str) -> str:
    dtype = {"tf32": "f32", "f8": "f8e4m3"}.get(row["dtype"], row["dtype"])
    return f"{dtype}[{','.join(row[dim] for dim in dims)}]"


def _linear(row: Row) -> Case:
    x, dy = _type(row, "tokens", "inputs"), _type(row, "tokens", "outputs")
    weight = "param " + _type(row, "outputs", "inputs")
    if row["call"] == "grad_input":
        graph = graph_text({"dy": dy, "w": weight}, "%dx = matmul %dy, %w")
    elif row["call"] == "grad_weight":
        graph = graph_text({"dy": dy, "x": x}, f"%t = transpose %dy {TURN}", "%dw = matmul %t, %x")
    else:
        bias = {"b": "param " + _type(row, "outputs")} if row["bias"] == "1" else {}
        product = "%y = matmul %x, %t" + ", %b" * len(bias)
        graph = graph_text({"x": x, "w": weight} | bias, f"%t = transpose %w {TURN}", product)
    tokens, inputs, outputs = (int(row[size]) for size in ("tokens", "inputs", "outputs"))
    series = row["dtype"] + (" large" if tokens * inputs * outputs >= LARGE_VOLUME else "")
    if inputs % ALIGNMENT or outputs % ALIGNMENT:
        series = "unaligned"
    kind = "linear forward" if row["call"] == "forward" else "linear backward"
    return _case(row, graph, kind, series)


def _bmm(row: Row) -> Case:
    a = _type(row, "batch", "m", "k")
    if row["b_transposed"] == "1":
        lines = "%t = transpose %b {perm = [0, 2, 1]}", "%y = matmul %a, %t"
        graph = graph_text({"a": a, "b": _type(row, "batch", "n", "k")}, *lines)
    else:
        graph = graph_text({"a": a, "b": _type(row, "batch", "k", "n")}, "%y = matmul %a, %b")
    return _case(row, graph, "bmm", "")


def _grouped(row: Row) -> Case:
    inputs = {
        "x": _type(row, "rows", "inputs"),
        "w": "param " + _type(row, "experts", "outputs", "inputs"),
        "e": f"i64[{row['rows']}]",
    }
    if row["call"] == "forward":
        return _case(row, graph_text(inputs, "%y = grouped_matmul %x, %w, %e"), "grouped_mm", "")
    graph = graph_text(
        inputs | {"dy": _type(row, "rows", "outputs")},
        "%t = transpose %w {perm = [0, 2, 1]}",
        "%dx = grouped_matmul %dy, %t, %e",
        f"%dw = grouped_matmul_weight_grad %dy, %x, %e {{count = {row['experts']}}}",
    )
    return _case(row, graph.replace("ret %dw", "ret %dx, %dw"), "grouped_mm", "backward")


def _narrow(row: Row) -> Case:
    """The activations came in 8 bits, so an op of the graph makes them."""
    inputs = {"x": _type(row, "tokens", "inputs"), "w": "param " + _type(row, "outputs", "inputs")}
    lines = "%q = copy %x", f"%t = transpose %w {TURN}", "%y = matmul %q, %t"
    return _case(row, graph_text(inputs, *lines), "8-bit linear", row["dtype"], untimed=1)


def read_products(data: Path) -> Iterator[Case]:
    readers = {"linear": _linear, "bmm": _bmm, "grouped_mm": _grouped, "linear_8bit": _narrow}
    for table, case_of in readers.items():
        yield from map(case_of, h100_rows(data, f"ops/{table}.csv"))
