"""mla.csv.gz and mla_bmm.csv.gz: latent attention, absorbed and not, and the products around it."""

from collections.abc import Iterator
from pathlib import Path

from fitting.cases import Case, Source
from fitting.served import REPLAY_US, numbers, served_rows


def read(data: Path) -> Iterator[Case]:
    for row in served_rows(data, "mla"):
        is_absorbed, is_narrow = row["absorbed"] == "1", row["cache"] == "fp8"
        # This kernel has no fp8, so SGLang widened the whole cache at each call. No server's usual
        # kernel for such a cache does that.
        if is_narrow and row["kernel"] == "flash_attention":
            continue
        batch, heads, queries, keys = numbers(row, "batch heads q_len kv_len")
        kv_heads, widths = (1, (576, 512)) if is_absorbed else (heads, (192, 128))
        yield Case(
            row["device"],
            "attention",
            "graph",
            float(row["time_us"]),
            kind="latent attention",
            series=f"{'prefill' if queries == keys else 'decode'} {row['cache']}",
            shape=f"{batch} {heads} {queries} {keys}",
            library="sglang",
            sizes=(batch, heads, kv_heads, queries, keys, 0, *widths, is_narrow, is_absorbed),
            replay_us=REPLAY_US,
        )
    # The matmul family times these, and is not fitted to them.
    for row in served_rows(data, "mla_bmm"):
        if row["dtype"] == "bf16":
            sizes = (
                *numbers(row, "heads tokens"),
                *((512, 128) if row["op"] == "query" else (128, 512)),
            )
            yield Case(
                row["device"],
                "head_products",
                "graph",
                float(row["time_us"]),
                kind="products for each head",
                series=row["op"],
                shape=str(sizes),
                sizes=sizes,
                replay_us=REPLAY_US,
            )


SOURCE = Source(
    "latent", read, targets={"latent attention": (0.1, 0.12), "products for each head": (0.2, None)}
)
