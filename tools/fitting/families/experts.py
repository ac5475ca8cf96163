"""moe.csv.gz: one GPU's part of a layer of routed experts."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np

from fitting.cases import Case, Row, Source
from fitting.served import PRECISIONS, REPLAY_US, numbers, served_rows

# gir_experts_backend
BACKENDS = ("usual", "triton", "cutlass", "deepgemm", "generated", "marlin", "mxfp4-triton")
MOST_DECODING = 128  # Tokens. Such batches get an equal say with prompts.
DRAWS = 24


def backend_of(row: Row) -> str:
    kernel = row["kernel"]
    if row["weights"] == "mxfp4" and "marlin" not in kernel and row["device"].startswith("H"):
        return "mxfp4-triton"
    for name in ("triton", "cutlass", "deepgemm", "marlin"):
        if name in kernel:
            return name
    return "cutlass" if kernel.endswith("nongated") else "generated"


@cache
def power_law_load(
    tokens: int, picks: int, experts: int, ep: int, power: float
) -> tuple[float, ...]:
    """The rows on the busiest GPU, and its experts that get any, as means of seeded draws."""
    least, most = (1, max(0.8 * tokens, 1.01)) if tokens * picks > experts else (0.01, 2)
    low, high = least ** (1 - power), most ** (1 - power)
    uniform = np.random.default_rng(0).random((DRAWS, experts))
    shares = (low + (high - low) * uniform) ** (1 / (1 - power))
    loads = shares * tokens * picks / shares.sum(axis=1, keepdims=True)
    for _ in range(3):  # No expert gets a token twice, so the others take its excess.
        loads = np.minimum(loads, tokens)
        loads *= tokens * picks / loads.sum(axis=1, keepdims=True)
    whole = np.floor(loads)
    rank = np.argsort(np.argsort(whole - loads, axis=1), axis=1)
    whole += rank < tokens * picks - whole.sum(axis=1, keepdims=True)
    by_gpu = whole[:, : experts // ep * ep].reshape(DRAWS, ep, -1)
    busiest = by_gpu[np.arange(DRAWS), by_gpu.sum(axis=2).argmax(axis=1)]
    return float(busiest.sum(axis=1).mean()), float((busiest > 0).sum(axis=1).mean())


def load_of(row: Row) -> tuple[float, ...]:
    tokens, picks, experts, ep = map(int, numbers(row, "tokens topk experts ep"))
    if row["routing"] != "balanced":
        return power_law_load(tokens, picks, experts, ep, float(row["routing"].split("_")[-1]))
    rows = max(tokens * picks / ep, 1)
    return rows, min(rows, experts / ep)


def is_routed_as_stated(row: Row) -> bool:
    """DeepSeek's router keeps to a few groups of experts. Where the kernel does that itself, it
    overrides the stated loads, and one GPU gets several times its share."""
    has_groups = (row["hidden"], row["experts"]) == ("7168", "256") or row["experts"] == "160"
    routes_itself = row["engine"] == "vllm" or backend_of(row) == "generated"
    return row["ep"] == "1" or not (has_groups and routes_itself)


def is_tuned(row: Row) -> bool:
    """Two kernels are three to five times as slow as the other server's for the same work."""
    kernel = row["engine"], backend_of(row), row["weights"]
    is_hopper = row["device"].startswith("H")
    return kernel != (("vllm", "cutlass", "fp8") if is_hopper else ("trtllm", "generated", "mxfp4"))


def read(data: Path) -> Iterator[Case]:
    for row in served_rows(data, "moe"):
        if not (is_routed_as_stated(row) and is_tuned(row)):
            continue
        backend = backend_of(row)
        sizes = (
            *numbers(row, "tokens topk experts"),
            *load_of(row),
            row["routing"] == "balanced",
            float(row["hidden"]),
            float(row["ffn"]) / float(row["tp"]),
            PRECISIONS[row["weights"]],
            row["topk"] == "22" or row["hidden"] == "2688",
            row["kernel"].endswith("min_latency"),
            BACKENDS.index(backend),
        )
        phase = "decode" if int(row["tokens"]) <= MOST_DECODING else "prompt"
        yield Case(
            row["device"],
            "experts",
            "graph",
            float(row["time_us"]),
            kind="fused experts",
            series=f"{backend} {row['weights']} {phase}",
            shape=" ".join(row[key] for key in ("hidden", "ffn", "experts", "topk", "tp", "ep")),
            library=row["engine"],
            sizes=sizes,
            replay_us=REPLAY_US,
        )


SOURCE = Source("experts", read, targets={"fused experts": (0.12, 0.15)}, rows_per_group=100)
