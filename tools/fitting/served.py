"""What the tables of the servers' kernels have in common."""

import csv
import gzip
from collections.abc import Iterator
from pathlib import Path

from fitting.cases import H100, Row

# What replaying a CUDA graph adds to its kernels. The smallest kernels take this much longer alone
# in a graph (mamba2's convolution) than ten to a graph (gated_delta's).
REPLAY_US = 2.0
DELTA_CALLS = 10  # To a graph of gated_delta.
# gir_product_precision, by the tables' names.
PRECISIONS = {
    "bf16": 0,
    "fp8": 1,
    "fp8-block": 2,
    "nvfp4": 4,
    "mxfp4-mxfp8": 5,
    "mxfp4": 6,
    "int4": 8,
}


def served_rows(data: Path, table: str) -> Iterator[Row]:
    """These tables lie beside the folder of the others."""
    path = data.parent / "published" / "kernels" / f"{table}.csv.gz"
    with gzip.open(path, "rt", newline="", encoding="utf-8") as file:
        for row in csv.DictReader(file):
            yield row | {"device": H100 if row["device"] == "h100" else row["device"].upper()}


def numbers(row: Row, columns: str) -> tuple[float, ...]:
    return tuple(float(row[column]) for column in columns.split())
