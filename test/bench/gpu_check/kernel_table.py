"""The kernels that are timed. To time another, add a row to KERNELS or to `row_kernels`."""

from typing import NamedTuple


class Kernel(NamedTuple):
    """One op, and a PyTorch expression that does the same."""

    inputs: dict[str, list[int]]
    op: str
    torch: str  # Empty if PyTorch has no such kernel.
    share: float = 0.9  # Of a copy's bandwidth, which it must reach; 0 unless memory bounds it.
    results: str = "%y"
    dtype: str = "f16"
    # Other dtypes, by input. Integers are drawn below the number that follows: "i64 128".
    dtypes: dict[str, str] = {}  # noqa: RUF012
    # Statements on the inputs, which PyTorch runs once and which are not timed.
    prepare: str = ""
    views: str = ""  # Ops before the one that is timed, which give its operands their strides.


BIG, ROW = [16384, 4096], [4096]
IMAGE, HEADS = [64, 64, 112, 112], [8, 16, 2048, 64]
FUSED = "fused_elementwise %x, %z (%p, %q) {\n%t = add %p, %q\n%u = relu %t\nyield %u\n}"
KERNELS = {
    "slice_scatter": Kernel(
        {"x": BIG, "z": BIG},
        "slice_scatter %x[:, :2048], %z[:, 1024:], %x[:, 2048:] {dim = 1}",
        "torch.cat([x[:, :2048], z[:, 1024:], x[:, 2048:]], 1)",
    ),
    "fused_elementwise": Kernel({"x": BIG, "z": BIG}, FUSED, "(x + z).relu()"),
    "add, broadcast": Kernel({"x": BIG, "w": ROW}, "add %x, %w", "x + w"),
    "gelu": Kernel({"x": BIG}, "gelu %x", "F.gelu(x)"),
    "group_norm": Kernel(
        {"x": IMAGE, "w": [64]},
        "group_norm %x, %w, %w {groups = 32}",
        "F.group_norm(x, 32, w, w)",
    ),
    "batch_norm": Kernel(
        {"x": IMAGE, "w": [64]},
        "batch_norm %x, %w, %w, %w, %w {training = true}",
        "F.batch_norm(x, None, None, w, w, True)",
        share=0.8,
    ),
    "pad": Kernel({"x": BIG}, "pad %x {pads = [0, 8, 0, 8]}", "F.pad(x, (8, 8))"),
    "max_pool": Kernel(
        {"x": IMAGE},
        "max_pool %x {kernel = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]}",
        "F.max_pool2d(x, 3, 2, 1)",
    ),
    "matmul": Kernel(
        {"x": BIG, "m": ROW + ROW, "w": ROW}, "matmul %x, %m, %w", "torch.addmm(w, x, m)", share=0
    ),
    "conv": Kernel(
        {"x": IMAGE, "w": [64, 64, 3, 3]},
        "conv %x, %w {pads = [1, 1, 1, 1]}",
        "F.conv2d(x, w, padding=1)",
        share=0,
    ),
    "attention": Kernel(
        {"q": HEADS, "k": HEADS, "v": HEADS},
        "attention %q, %k, %v {causal = true}",
        "F.scaled_dot_product_attention(q, k, v, is_causal=True)",
        share=0,
    ),
}

ROW_SHAPES = [
    [1048576, 64],
    [524288, 128],
    [98304, 768],
    BIG,
    [4096, 14336],
    [2048, 50257],
    [1024, 128256],
]
SUMMED_SHAPES = [[1048576, 64], [98304, 768], BIG]


def row_kernels(rows: int, columns: int) -> dict[str, Kernel]:
    x, pair = {"x": [rows, columns]}, {"z": [rows, columns], "x": [rows, columns]}
    weight, rstd = {"w": [columns]}, {"rstd": [rows, 1]}
    statistics = {"mean": "f32", "rstd": "f32"}
    return {
        "softmax": Kernel(x, "softmax %x", "x.softmax(-1)"),
        "log_softmax": Kernel(x, "log_softmax %x", "x.log_softmax(-1)"),
        "layer_norm": Kernel(x | weight, "layer_norm %x, %w, %w", "F.layer_norm(x, w.shape, w, w)"),
        "rms_norm": Kernel(x | weight, "rms_norm %x, %w", "F.rms_norm(x, w.shape, w)"),
        "softmax_grad": Kernel(
            pair,
            "softmax_grad %x, %z {dim = -1}",
            "torch._softmax_backward_data(x, z, -1, x.dtype)",
        ),
        "log_softmax_grad": Kernel(
            pair,
            "softmax_grad %x, %z {dim = -1, log = true}",
            "torch._log_softmax_backward_data(x, z, -1, x.dtype)",
        ),
        "layer_norm_grad": Kernel(
            pair | {"mean": [rows, 1]} | rstd | weight,
            "layer_norm_grad %z, %x, %mean, %rstd, %w",
            "aten.native_layer_norm_backward"
            "(z, x, w.shape, mean, rstd, w, None, [True, False, False])",
            dtypes=statistics,
        ),
        "rms_norm_grad": Kernel(
            pair | rstd | weight,
            "rms_norm_grad %z, %x, %rstd, %w",
            "aten._fused_rms_norm_backward(z, x, w.shape, rstd, w, [True, False])",
            dtypes=statistics,
        ),
        "row sum": Kernel(x, "reduce_sum %x {dims = [1]}", "x.sum(1)"),
        "cumsum": Kernel(x, "cumsum %x {dim = 1}", "x.cumsum(1)"),
        "top_k": Kernel(x, "top_k %x {k = 8}", "x.topk(8)", share=0.8, results="%y, %at"),
    }


def image_kernels(is_last: bool) -> dict[str, Kernel]:
    """The stem of ResNet 50."""
    shape, perm = ([64, 112, 112, 64], [0, 3, 1, 2]) if is_last else (IMAGE, [0, 1, 2, 3])
    inputs = {"p": shape, "q": shape, "w": [64], "s": [64]}
    pool = "kernel = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]"
    kernels = {
        "batch_norm_grad": Kernel(
            inputs,
            "batch_norm_grad %z, %x, %s, %s, %s {training = true, weights = true}",
            "aten.native_batch_norm_backward(z, x, s, None, None, s, s, True, 1e-5, [True] * 3)",
            share=0.8,
            results="%y, %dw, %db",
        ),
        "max_pool, indices": Kernel(
            inputs,
            f"max_pool %x {{{pool}, indices = true}}",
            "F.max_pool2d(x, 3, 2, 1)",
            results="%y, %at",
        ),
        "avg_pool": Kernel(
            inputs, "avg_pool %x {kernel = [2, 2], strides = [2, 2]}", "F.avg_pool2d(x, 2)"
        ),
    }
    if is_last:
        kernels |= {
            name: KERNELS[name]._replace(inputs=inputs) for name in ("batch_norm", "group_norm")
        }
        kernels["copy"] = Kernel(inputs, "reshape %x {shape = [64, 802816]}", "x.contiguous()")
    return {
        name + ", NHWC" * is_last: kernel._replace(
            dtypes={"s": "f32"},
            views=f"%x = transpose %p {{perm = {perm}}}\n%z = transpose %q {{perm = {perm}}}",
            prepare=f"x, z = p.permute({perm}), q.permute({perm})",
        )
        for name, kernel in kernels.items()
    }


MIXED = {"s": [4, 4, 8192], "x": [4, 4096, 8192], "w": [8192, 1, 4]}
TABLE = {"x": [128256, 2048], "i": [32768]}
TRAINING_KERNELS = {
    "layer_norm_grad, weights": row_kernels(*BIG)["layer_norm_grad"]._replace(
        op="layer_norm_grad %z, %x, %mean, %rstd, %w {weights = true}",
        torch="aten.native_layer_norm_backward(z, x, w.shape, mean, rstd, w, w, [True] * 3)",
        results="%y, %dw, %db",
    ),
    "causal_conv": Kernel(
        MIXED,
        "causal_conv %s, %x, %w {silu = true}",
        "F.silu(F.conv1d(x.mT, w, padding=3, groups=len(w)))",
        results="%y, %next",
    ),
    "causal_conv_grad": Kernel(
        MIXED | {"z": MIXED["x"]},
        "causal_conv_grad %z, %s, %s, %x, %w {silu = true}",
        "",
        results="%y, %dx, %dw",
    ),
    "embedding": Kernel(TABLE, "gather %x, %i", "F.embedding(i, x)", dtypes={"i": "i64 128256"}),
    "embedding's gradient": Kernel(
        {"zero": [], "i": [32768, 1], "z": [32768, 2048]},
        "scatter_elements %x, %at, %z {dim = 0, reduce = add}",
        "aten.embedding_dense_backward(z, i[:, 0], 128256, -1, False)",
        dtypes={"i": "i64 128256"},
        views="%x = expand %zero {shape = [128256, 2048]}\n%at = expand %i {shape = [32768, 2048]}",
    ),
    "sum of experts": Kernel({"x": [8192, 8, 2048]}, "reduce_sum %x {dims = [1]}", "x.sum(1)"),
}


def expert_kernels(experts: int, rows: int, inputs: int, outputs: int) -> dict[str, Kernel]:
    """PyTorch is given the rows sorted, which gir's kernel does not need."""
    x, e = {"x": [rows, inputs]}, {"e": [rows]}
    ends = f"ends = e.bincount(minlength={experts}).cumsum(0).int()"
    common = Kernel({}, "", "", 0, dtype="bf16", dtypes={"e": f"i64 {experts}"}, prepare=ends)
    return {
        f"grouped_matmul, {experts} experts": common._replace(
            inputs=x | {"w": [experts, outputs, inputs]} | e,
            op="grouped_matmul %x, %w, %e",
            torch="torch._grouped_mm(x, w.mT, ends)",
        ),
        f"grouped weight_grad, {experts} experts": common._replace(
            inputs={"z": [rows, outputs]} | x | e,
            op=f"grouped_matmul_weight_grad %z, %x, %e {{count = {experts}}}",
            torch="torch._grouped_mm(z.mT, x, ends)",
        ),
    }


def attention_kernel(depth: int, width: int, attributes: str = "") -> Kernel:
    """SDPA has no window or soft cap."""
    heads = [2, 16, 4096]
    return Kernel(
        {"q": [*heads, depth], "k": [*heads, depth], "v": [*heads, width]},
        f"attention %q, %k, %v {{causal = true{attributes}}}",
        "" if attributes else KERNELS["attention"].torch,
        share=0,
    )


PRODUCTS = {
    **expert_kernels(128, 65536, 2048, 1536),
    **expert_kernels(8, 16384, 14336, 4096),
    "attention, heads of 256": attention_kernel(256, 256),
    "attention, 192 and 128": attention_kernel(192, 128),
    "attention, soft cap": attention_kernel(256, 256, ", softcap = 50.0"),
    "attention, window": attention_kernel(256, 256, ", window = 512"),
    "fp8 product": Kernel(
        {"x": BIG, "w": ROW + ROW, "s": [4096, 1]},
        "quantized_matmul %x, %w, %s {method = narrow}",
        "torch._scaled_mm((x / (a := x.abs().amax(1, True) / 448)).to(w.dtype), w.T, a.float(),"
        " s.T, out_dtype=x.dtype, use_fast_accum=True)",
        share=0,
        dtype="bf16",
        dtypes={"w": "f8e4m3", "s": "f32"},
    ),
}


def all_kernels() -> dict[str, Kernel]:
    found = {}
    for name in row_kernels(1, 1):
        for rows, columns in ROW_SHAPES:
            found[f"{name}, {rows} x {columns}"] = row_kernels(rows, columns)[name]
    for rows, columns in SUMMED_SHAPES:
        found[f"column sum, {rows} x {columns}"] = Kernel(
            {"x": [rows, columns]}, "reduce_sum %x {dims = [0]}", "x.sum(0)"
        )
    for name in "batch_norm", "max_pool":
        inputs = {"x": [256, 256, 28, 28]} | ({"w": [256]} if name == "batch_norm" else {})
        found[f"{name}, 28 x 28"] = KERNELS[name]._replace(inputs=inputs)
    found |= image_kernels(is_last=False) | image_kernels(is_last=True) | TRAINING_KERNELS
    return found | KERNELS | PRODUCTS
