"""matmul.csv.gz: products with scales for blocks, and the quantization of their input."""

from collections.abc import Iterator
from pathlib import Path

from fitting.cases import Case, Source
from fitting.served import PRECISIONS, REPLAY_US, numbers, served_rows

BUFFER_SETS = 6


def read(data: Path) -> Iterator[Case]:
    for row in served_rows(data, "matmul"):
        # These take 9 us longer than on Hopper or in nvfp4, however small they are. DeepGEMM has
        # such a step on Blackwell, when it is given f32 scales.
        repacks_scales = row["dtype"] == "fp8-block" and not row["device"].startswith("H")
        yield Case(
            row["device"],
            "linear",
            "graph",
            float(row["time_us"]),
            kind=f"{row['dtype']} products",
            series=row["dtype"],
            shape=f"{row['m']} {row['n']} {row['k']}",
            sizes=(*numbers(row, "m n k"), PRECISIONS[row["dtype"]], repacks_scales),
            replay_us=REPLAY_US / BUFFER_SETS,
            buffer_sets=BUFFER_SETS,
        )


SOURCE = Source(
    "scaled_matmul",
    read,
    targets={"fp8-block products": (0.1, 0.12), "nvfp4 products": (0.08, 0.1)},
    rows_per_group=600,
    evidence=120,
)
