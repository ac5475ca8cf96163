"""deepep.csv.gz and all_to_all.csv.gz: tokens on their way to the experts, and back."""

from collections.abc import Iterator
from pathlib import Path

from fitting.cases import Case, Row, Source
from fitting.served import REPLAY_US, numbers, served_rows

METHODS = ("low-latency", "normal", "NVLinkTwoSided", "NVLinkOneSided")  # gir_exchange_method
ELEMENT_BYTES = {"bf16": 2, "fp8": 1 + 4 / 128, "nvfp4": 0.5 + 1 / 16}
SHAPE = ("devices", "tokens", "hidden", "experts", "topk")


def case_of(row: Row, method: str, way: str, dtype: str, time_us: float) -> Case:
    is_deepep = method in METHODS[:2]
    sizes = (
        METHODS.index(method),
        *numbers(row, "devices tokens"),
        float(row["hidden"]) * ELEMENT_BYTES["bf16" if way == "combine" else dtype],
        *numbers(row, "experts topk"),
        way == "combine",
        not is_deepep,
        float(row.get("sms", 0)),
    )
    return Case(
        row["device"],
        "exchange",
        "graph",
        time_us,
        kind="DeepEP" if is_deepep else "TensorRT-LLM's all-to-all",
        series=f"{method} {way}",
        shape=" ".join(row[key] for key in SHAPE),
        sizes=sizes,
        replay_us=0 if is_deepep else REPLAY_US,
    )


def read(data: Path) -> Iterator[Case]:
    for row in served_rows(data, "deepep"):
        for way in ("dispatch", "combine"):
            yield case_of(row, row["mode"], way, "fp8", float(row[f"{way}_us"]))
    rows = list(served_rows(data, "all_to_all"))
    # The two-sided dispatch first has to tell each GPU what it will get.
    keys = ("kernel", "dtype", *SHAPE)
    prepare_us = {
        tuple(row[key] for key in keys): float(row["time_us"]) - REPLAY_US
        for row in rows
        if row["op"] == "prepare"
    }
    for row in rows:
        if row["op"] in ("dispatch", "combine"):
            before = prepare_us.get(tuple(row[key] for key in keys), 0) * (row["op"] == "dispatch")
            time_us = float(row["time_us"]) + before
            yield case_of(row, row["kernel"], row["op"], row["dtype"], time_us)


SOURCE = Source(
    "exchange", read, targets={"DeepEP": (0.1, 0.12), "TensorRT-LLM's all-to-all": (0.1, None)}
)
