"""The CPU's kernels against NumPy, in every dtype, on strided operands and on several threads."""

import itertools
import math
import unittest
from functools import partial

import harness
from expected_ops import DTYPES, FLOATS, INTEGERS, NUMBERS, Graph

np = harness.peer("numpy")

erf = np.vectorize(math.erf, otypes=[float])


def softmax(x, axis=-1):
    exponentials = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    return exponentials / exponentials.sum(axis, keepdims=True)


def windows(x, kernel, strides, pads, dilations, fill=0):
    """[batch, channels, taps, positions...]"""
    rank = len(kernel)
    x = np.pad(
        x, [(0, 0), (0, 0), *zip(pads[:rank], pads[rank:], strict=True)], constant_values=fill
    )
    reach = [(k - 1) * d for k, d in zip(kernel, dilations, strict=True)]
    taps = []
    for tap in np.ndindex(*kernel):
        axes = zip(tap, dilations, x.shape[2:], reach, strides, strict=True)
        taps.append(x[(..., *(slice(t * d, t * d + n - r, s) for t, d, n, r, s in axes))])
    return np.stack(taps, 2)


def conv(x, w, groups, **window):
    seen = windows(x, w.shape[2:], **window)
    grouped = seen.reshape(len(x), groups, -1, math.prod(seen.shape[3:]))
    return (w.reshape(groups, len(w) // groups, -1) @ grouped).reshape(
        len(x), len(w), *seen.shape[3:]
    )


def transposed(function, shape, dy):
    """The transpose of a linear function, applied to dy, one basis vector at a time."""
    basis = np.eye(math.prod(shape), dtype=dy.dtype).reshape(-1, *shape)
    return np.array([(function(e) * dy).sum() for e in basis]).reshape(shape)


class Kernels(unittest.TestCase):
    def setUp(self):
        self.g = Graph()
        self.enterContext(np.errstate(all="ignore"))

    def test_float_functions(self):
        g = self.g
        same_name = [
            "exp",
            "log",
            "sqrt",
            "reciprocal",
            "floor",
            "ceil",
            "round",
            "sin",
            "cos",
            "tan",
            "sinh",
            "cosh",
            "tanh",
        ]
        functions = {name: getattr(np, name) for name in same_name}
        functions |= {f"a{name}": getattr(np, f"arc{name}") for name in same_name[7:]}
        functions |= {
            "erf": erf,
            "is_nan": np.isnan,
            "is_inf": np.isinf,
            "rsqrt": lambda x: 1 / np.sqrt(x),
            "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
            "silu": lambda x: x / (1 + np.exp(-x)),
            "softplus": lambda x: np.logaddexp(0, x),
            "gelu": lambda x: x * (1 + erf(x / 2**0.5)) / 2,
            "elu": lambda x: np.where(x < 0, np.expm1(x), x),
            "leaky_relu": lambda x: np.where(x < 0, x / 100, x),
            "hard_sigmoid": lambda x: np.clip(x / 5 + 0.5, 0, 1),
            "hard_swish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
        }
        for dtype in FLOATS:
            x = np.append(
                4 * g.draw(dtype, 70), [0, -0.0, 0.5, 2.5, 128, -128, np.inf, -np.inf, np.nan]
            )
            for name, function in functions.items():
                g.expect(name, dtype, [x], function(x))
            inner = (2 / np.pi) ** 0.5 * (x + 0.044715 * x**3)
            g.expect("gelu", dtype, [x], x * (1 + np.tanh(inner)) / 2, approximate="tanh")
        g.check()

    def test_arithmetic_broadcasts(self):
        g = self.g
        unary = {"neg": np.negative, "abs": abs, "sign": np.sign, "relu": lambda x: x * (x > 0)}
        binary = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "mod": np.mod}
        binary |= {"rem": np.fmod, "min": np.minimum, "max": np.maximum, "eq": np.equal}
        binary |= {"ne": np.not_equal, "lt": np.less, "le": np.less_equal}
        binary |= {"gt": np.greater, "ge": np.greater_equal}
        for dtype in NUMBERS:
            x, y, which = g.draw(dtype, 3, 1, 37), g.draw(dtype, 5, 1), g.draw("bool", 5, 37)
            for name, function in unary.items():
                g.expect(name, dtype, [x], function(x))
            for name, function in binary.items():
                g.expect(name, dtype, [x, y], function(x, y))
            quotient = x / y if dtype in FLOATS else np.where(y == 0, 0, np.trunc(x / y))
            g.expect("div", dtype, [x, y], quotient)
            g.expect("pow", dtype, [x, abs(y)], x ** abs(y))
            g.expect("pow", dtype, [x, np.int32(3)], x**3)
            g.expect("clamp", dtype, [x], np.clip(x, 1, 4), min=1.0, max=4.0)
            g.expect("where", dtype, [which, x, y], np.where(which, x, y))
        for dtype in ["bool", *INTEGERS]:
            x, y = g.draw(dtype, 2, 40), g.draw(dtype, 40)
            for name, result in {"and": x & y, "or": x | y, "xor": x ^ y}.items():
                g.expect(name, dtype, [x, y], result)
            g.expect("not", dtype, [x], ~x)
            if dtype != "bool":
                g.expect("shift_left", dtype, [x, y], x << y)
                g.expect("shift_right", dtype, [x, y], x >> y)
        x, y = g.draw("f32", 301, 7, 33), g.draw("f32", 7, 1)
        g.expect("sub", "f32", [x, y], x - y)
        g.check()

    def test_casts(self):
        g = self.g
        for source, target in itertools.product(DTYPES, repeat=2):
            x = g.draw(source, 3, 11)
            x = np.trunc(abs(x) * 8) / 2 if source in FLOATS else x
            g.expect("cast", source, [x], x, to=target)
        g.check()

    def test_movement(self):
        g = self.g
        for dtype in ("bool", "bf16", "f32", "i64"):
            x, y = g.draw(dtype, 3, 70, 45), g.draw(dtype, 3, 2, 45)
            for _ in range(4):
                g.expect("copy", dtype, [x], x)
            g.expect("reshape", dtype, [x], x.reshape(10, -1), shape=[10, -1])
            for op in ("concat", "slice_scatter", "join"):
                g.expect(op, dtype, [x, y[:, :0], y], np.concatenate([x, y], 1), dim=1)
            for mode in ("constant", "reflect", "edge", "wrap"):
                padded = np.pad(y[:, :, 2:], [(0, 1), (5, 0), (0, 3)], mode)
                g.expect("pad", dtype, [y], padded, pads=[0, 5, -2, 1, 0, 3], mode=mode)
            g.expect(
                "pad",
                dtype,
                [y[0, :0], x[0, 0, 0]],
                np.full((1, 45), x[0, 0, 0]),
                pads=[1, 0, 0, 0],
            )
        g.check()

    def test_indexing(self):
        g = self.g
        combiners = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}
        for dtype in ("u8", "f16", "f32", "i64"):
            x = g.draw(dtype, 4, 5, 6)
            for axis in range(3):
                at = g.random.integers(-4, 4, (2, 3), np.int32)
                g.expect("gather", dtype, [x, at], x.take(at, axis), dim=axis)
                at = g.random.integers(-4, 4, (3, 4, 5))
                places = list(np.indices(at.shape))
                places[axis] = at
                g.expect("gather_elements", dtype, [x, at], x[tuple(places)], dim=axis)
                for name, combine in combiners.items():
                    updates, result = g.draw(dtype, *at.shape), x.copy()
                    combine.at(result, tuple(places), updates)
                    g.expect(
                        "scatter_elements", dtype, [x, at, updates], result, dim=axis, reduce=name
                    )
            at = np.array([[0, -1], [3, 2], [1, 1], [-2, 0]])
            g.expect("gather_nd", dtype, [x, at], x[at[:, 0], at[:, 1]])
            g.expect("gather_nd", dtype, [x, at], x[range(4), at[:, 0], at[:, 1]], batch_dims=1)
            updates, result = g.draw(dtype, 4, 6), x.copy()
            result[at[:, 0], at[:, 1]] = updates
            g.expect("scatter_nd", dtype, [x, at, updates], result)
        g.check()

    def test_reductions(self):
        g = self.g
        for dtype, shape in [("f32", (3, 41, 35)), ("f16", (2, 3, 1100)), ("i32", (35, 2, 3))]:
            x = g.draw(dtype, *shape)
            for axes in [(0,), (1,), (2,), (0, 2), (0, 1, 2)]:
                for name in ("sum", "mean", "min", "max"):
                    g.expect(f"reduce_{name}", dtype, [x], getattr(x, name)(axes), dims=axes)
            g.expect("reduce_prod", dtype, [x], x.prod(0, keepdims=True), dims=[0], keep=True)
            for axis, n in enumerate(shape):
                g.expect("arg_min", dtype, [x], x.argmin(axis), dim=axis)
                last = n - 1 - np.flip(x, axis).argmax(axis)
                g.expect("arg_max", dtype, [x], last, dim=axis, last=True)
                g.expect("cumsum", dtype, [x], x.cumsum(axis), dim=axis)
                later = np.flip(np.flip(x, axis).cumsum(axis), axis) - x
                g.expect("cumsum", dtype, [x], later, dim=axis, exclusive=True, reverse=True)
                for largest, k in [(True, n), (False, n // 2)]:
                    at = np.argsort(-x if largest else x, axis, "stable").take(range(k), axis)
                    values = np.take_along_axis(x, at, axis)
                    g.expect("top_k", dtype, [x], [values, at], k=k, dim=axis, largest=largest)
        flags = g.draw("bool", 40, 2)
        g.expect("reduce_min", "bool", [flags], flags.all(1), dims=[1])
        g.expect("reduce_max", "bool", [flags], flags.any(1), dims=[1])
        g.check()

    def test_matmul(self):
        g = self.g
        shapes = [
            ((7,), (7,)),
            ((7,), (3, 7, 5)),
            ((2, 4, 7), (7,)),
            ((1, 300), (300, 90)),
            ((90, 300), (300, 1)),
            ((6, 1), (1, 5)),
            ((3, 0), (0, 4)),
            ((2, 3, 33, 20), (20, 50)),
            ((2, 1, 70, 9), (3, 9, 40)),
            ((5, 1, 8), (8, 6)),
            ((3, 530), (530, 520)),
            *(((13, 277), (277, columns)) for columns in (4, 49, 61, 88, 101)),
        ]
        for dtype, (left, right) in itertools.product([*FLOATS, "i32", "u8"], shapes):
            a, b = g.draw(dtype, *left), g.draw(dtype, *right)
            bias = g.draw(dtype, *np.shape(a @ b)[-1:])
            g.expect("matmul", dtype, [a, b], a @ b)
            g.expect("matmul", dtype, [a, b, bias], a @ b + bias)
        g.check()

    def random_window(self, rank):
        def pick(low, high, count):
            return self.g.random.integers(low, high + 1, count).tolist()

        window = {"strides": pick(1, 3, rank), "pads": pick(0, 1, 2 * rank)}
        return pick(2, 3, rank), {**window, "dilations": pick(1, 2, rank)}

    def test_convolutions(self):
        g = self.g
        for dtype, rank, groups in itertools.product(["f32", "f64", "f16"], [1, 2, 3], [1, 2]):
            kernel, window = self.random_window(rank)
            x, w = g.draw(dtype, 2, 2, *[5, 6, 5][:rank]), g.draw(dtype, 6, 2 // groups, *kernel)
            y, bias = conv(x, w, groups, **window), g.draw(dtype, 6)
            g.expect(
                "conv",
                dtype,
                [x, w, bias],
                y + bias.reshape(-1, *[1] * rank),
                groups=groups,
                **window,
            )
            dy = g.draw(dtype, *y.shape)
            dx = transposed(partial(conv, w=w, groups=groups, **window), x.shape, dy)
            axes = zip(
                x.shape[2:],
                kernel,
                window["dilations"],
                window["strides"],
                range(rank),
                strict=True,
            )
            pads = window["pads"]
            extra = [(n + pads[i] + pads[rank + i] - (k - 1) * d - 1) % s for n, k, d, s, i in axes]
            g.expect(
                "conv_transpose", dtype, [dy, w], dx, groups=groups, output_padding=extra, **window
            )
            dw = transposed(partial(conv, x, groups=groups, **window), w.shape, dy)
            g.expect("conv_weight_grad", dtype, [dy, x], dw, shape=w.shape, groups=groups, **window)
        g.check()

    def test_convolutions_of_many_tiles(self):
        g = self.g
        cases = [
            (40, 20, 45, 3, 1, 1),
            (40, 70, 7, 3, 1, 1),
            (9, 33, 30, 1, 1, 1),
            (3, 8, 61, 7, 2, 1),
        ]
        cases += [
            (20, 18, 15, 1, 2, 1),
            (12, 24, 19, 3, 1, 12),
            (12, 12, 19, 5, 2, 12),
            (150, 100, 13, 1, 1, 1),
            (16, 17, 8, 3, 1, 1),
            (5, 5, 9, 7, 3, 5),
        ]
        for channels, filters, size, kernel, stride, groups in cases:
            x = g.draw("f32", 1, channels, size, size + 2)
            w = g.draw("f32", filters, channels // groups, kernel, kernel)
            window = {"strides": [stride] * 2, "pads": [kernel // 2] * 4, "dilations": [1, 1]}
            y, bias = conv(x, w, groups, **window), g.draw("f32", filters, 1, 1)
            g.expect("conv", "f32", [x, w], y, groups=groups, **window)
            g.expect("conv", "f32", [x, w, bias.ravel()], y + bias, groups=groups, **window)
        g.check()

    def test_winograd_and_depthwise_with_uneven_padding(self):
        g = self.g
        for dtype, groups, pads in itertools.product(
            ["f32", "f16"], [1, 16], [[0, 0, 0, 0], [2, 0, 1, 3], [0, 1, 0, 0]]
        ):
            x, w = g.draw(dtype, 2, 16, 11, 21), g.draw(dtype, 32, 16 // groups, 3, 3)
            window = {"strides": [1, 1], "pads": pads, "dilations": [1, 1 + (groups > 1)]}
            g.expect("conv", dtype, [x, w], conv(x, w, groups, **window), groups=groups, **window)
        g.check()

    def test_pools(self):
        g = self.g
        for dtype, rank in itertools.product(["f32", "bf16", "i8", "u64"], [1, 2, 3]):
            kernel, window = self.random_window(rank)
            x = g.draw(dtype, 2, 1, *[9, 6, 5][:rank])
            seen = windows(x.astype(float), kernel, **window, fill=-np.inf)
            places = np.broadcast_to(np.arange(x[0].size).reshape(x.shape[1:]), x.shape)
            at = np.take_along_axis(
                windows(places, kernel, **window), seen.argmax(2, keepdims=True), 2
            )
            g.expect("max_pool", dtype, [x], seen.max(2), kernel=kernel, **window)
            g.expect(
                "max_pool",
                dtype,
                [x],
                [seen.max(2), at[:, :, 0]],
                kernel=kernel,
                indices=True,
                **window,
            )
            for pads in (False, True) if dtype in FLOATS else ():
                counts = windows(np.ones_like(x), kernel, **window, fill=pads).sum(2)

                def mean(e, kernel=kernel, window=window, counts=counts):
                    return windows(e, kernel, **window).sum(2) / counts

                dy, more = (
                    g.draw(dtype, *counts.shape),
                    {"kernel": kernel, "count_pads": pads, **window},
                )
                g.expect("avg_pool", dtype, [x], mean(x), **more)
                g.expect(
                    "avg_pool_grad",
                    dtype,
                    [dy],
                    transposed(mean, x.shape, dy),
                    shape=x.shape,
                    **more,
                )
        g.check()

    def test_resize(self):
        g = self.g

        def linear(x):
            for axis, count in [(1, 9), (2, 4)]:
                size = x.shape[axis]
                at = (np.arange(count) + 0.5) * size / count - 0.5
                x = np.apply_along_axis(partial(np.interp, at, range(size)), axis, x)
            return x

        for dtype in FLOATS:
            x, dy = g.draw(dtype, 2, 4, 7), g.draw(dtype, 2, 9, 4)
            g.expect("resize", dtype, [x], x.repeat(2, 1).repeat(3, 2), shape=[2, 8, 21])
            g.expect("resize", dtype, [x], linear(x), shape=dy.shape, mode="linear")
            g.expect(
                "resize_grad",
                dtype,
                [dy],
                transposed(linear, x.shape, dy),
                shape=x.shape,
                mode="linear",
            )
        g.check()

    def test_norms(self):
        g = self.g

        def standardized(x, axes):
            mean, rstd = x.mean(axes, keepdims=True), (x.var(axes, keepdims=True) + 1e-5) ** -0.5
            return (x - mean) * rstd, mean, rstd

        for dtype, shape in itertools.product(FLOATS, [(3, 6, 200), (5, 6, 1)]):
            x, scale, bias = (
                g.draw(dtype, *shape),
                g.draw(dtype, *shape[1:]),
                g.draw(dtype, *shape[1:]),
            )
            for axis in range(3):
                g.expect("softmax", dtype, [x], softmax(x, axis), dim=axis)
                g.expect("log_softmax", dtype, [x], np.log(softmax(x, axis)), dim=axis)
            y, *moments = standardized(x, (1, 2))
            g.expect(
                "layer_norm",
                dtype,
                [x, scale, bias],
                [y * scale + bias, *moments],
                dim=1,
                statistics=True,
            )
            g.expect("rms_norm", dtype, [x], x / np.sqrt((x * x).mean(2, keepdims=True) + 1e-5))
            scale, bias, mean, variance = abs(g.draw(dtype, 4, 6, 1))
            operands = [x, *(v[:, 0] for v in (scale, bias, mean, variance))]
            y = standardized(x.reshape(len(x), 2, -1), 2)[0].reshape(shape)
            g.expect("group_norm", dtype, operands[:3], y * scale + bias, groups=2)
            g.expect(
                "batch_norm", dtype, operands, (x - mean) / np.sqrt(variance + 1e-5) * scale + bias
            )
            y, mean, rstd = standardized(x, (0, 2))
            results = [y * scale + bias, mean.ravel(), rstd.ravel()]
            g.expect("batch_norm", dtype, operands, results, training=True, statistics=True)
        g.check()

    def test_attention(self):
        g = self.g
        for dtype, (queries, keys) in itertools.product(FLOATS, [(5, 9), (140, 135), (1, 4)]):
            q, k, v = (
                g.draw(dtype, 2, 4, queries, 8),
                g.draw(dtype, 2, 2, keys, 8),
                g.draw(dtype, 2, 2, keys, 3),
            )
            scores, values = q @ k.repeat(2, 1).swapaxes(2, 3), v.repeat(2, 1)
            causal = np.where(np.tri(queries, keys), scores / 8**0.5, -np.inf)
            results = [softmax(causal) @ values, np.log(np.exp(causal).sum(-1))]
            g.expect("attention", dtype, [q, k, v], results, causal=True, statistics=True)
            bias = g.draw(dtype, queries, keys)
            capped = softmax(2 * np.tanh(scores / 8) + bias) @ values
            g.expect("attention", dtype, [q, k, v, bias], capped, scale=0.25, softcap=2.0)
            kept = g.draw("bool", 2, 1, queries, keys)
            kept[0, 0, 0] = False
            masked = np.nan_to_num(softmax(np.where(kept, scores, -np.inf))) @ values
            g.expect("attention", dtype, [q, k, v, kept], masked, scale=1.0)
        g.check()


if __name__ == "__main__":
    unittest.main()
