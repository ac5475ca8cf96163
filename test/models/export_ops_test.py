"""Every op, written as ONNX at many opsets and run by onnxruntime, agrees with grun."""

import re
import tempfile
import unittest
from pathlib import Path

import harness
import onnx_peer
from onnx_peer import np

OPSETS = [7, 9, 10, 11, 12, 13, 14, 17, 18, 19, 20, 21, 23, 25]
BINDINGS = [{"n": 2, "s": 7}, {"n": 1, "s": 12}]
INTEGERS = ["i8", "u8", "i16", "u16", "i32", "u32", "i64"]

# Indices lie between -2 and 2, and other integers between 1 and 5 in size.
INPUTS = {
    "x": "f32[n,s,6]",
    "y": "f32[s,1]",
    "vector": "f32[6]",
    "square": "f32[6,6]",
    "flat": "f32[n,6]",
    "odd": "f32[2*s+1]",
    "image": "f32[n,4,s,9]",
    "filter": "f32[4,2,3,3]",
    "channels": "f32[4]",
    "q": "f32[n,4,s,8]",
    "kv": "f32[n,2,s,8]",
    "half": "f16[n,s,6]",
    "double": "f64[n,s,6]",
    "flags": "bool[n,s,6]",
    "rows": "bool[s,1]",
    "keys": "bool[n,1,1,s]",
    "index": "i64[n,3,2]",
    "index32": "i32[n,3,2]",
    **{f"{name}{side}": f"{name}[n,s,6]" for name in [*INTEGERS, "u64"] for side in "ab"},
}

# The first opset that can express a case, and its lines. The last line's results are compared;
# `%_` names a temporary, and `%2` or `%3` as the last result asks for that many. A body's
# lines are parted by `|`.
CASES = """
7 const {value = [1.5, -0.0, inf]} : f32[3]
7 const {value = 3} : i32[2,2]
7 const {value = [n, 2, 2*s-n, (s+1)/2, n*s]} : i64[5]
7 const {value = [s, n, 1, 2]} : i32[2,2]
7 iota : f32[5]
8 const {value = 2.5} : f32[n,3]
8 const {value = 1.0} : f32[2000]
8 const {value = s} : i64[n]
9 const {value = [min(s,9), max(s,9)]} : i64[2]
10 const {value = (2-s)/(n+1)} : i64[]
11 iota : i32[s]
7 leaky_relu %x {alpha = 0.2}
7 elu %x {alpha = 0.5}
7 hard_sigmoid %x {alpha = 0.3, beta = 0.4}
7 gelu %x {approximate = tanh}
9 gelu %x
7 clamp %x {min = -0.5, max = 0.25}
7 %_z = sub %x, %x; %_i = div %x, %_z; clamp %_i {min = 0.0}
9 %_l = log %x; is_nan %_l
10 %_z = sub %half, %half; %_i = div %half, %_z; is_inf %_i
7 pow %x, %i32a
7 pow %half, %u8a
12 pow %i64a, %u8a
7 mul %x, %y
8 max %x, %y
10 mod %x, %y
10 rem %x, %y
7 lt %x, %y
7 gt %x, %y
11 %_r = round %x; %_s = round %y; le %_r, %_s
11 %_r = round %x; %_s = round %y; ne %_r, %_s
7 %_n = not %flags; %_o = or %flags, %rows; xor %_n, %_o
7 eq %flags, %rows
9 where %flags, %x, %y
7 %_z = const {value = 0.0} : f32[]; %_c = lt %x, %_z; %_m = mul %x, %y; where %_c, %_m, %x
9 %_z = const {value = 0.0} : f32[]; %_c = lt %y, %_z; %_m = mul %y, %x; where %_c, %_m, %y
9 %_n = not %flags; where %rows, %flags, %_n
7 cast %x {to = f16}
13 %_b = cast %x {to = bf16}; %_t = concat %_b, %_b {dim = 0}; cast %_t {to = f32}
7 copy %x
7 hold %x, %y
7 detach %x
7 reshape %x {shape = [n*s, 6]}
7 reshape %x {shape = [n, s, 2, 3]}
7 reshape %x {shape = [n, 1, s, 6, 1]}
7 reshape %x {shape = [n*s, 3, 2]}
7 reshape %x {shape = [s, n, 6]}
7 reshape %x {shape = [2*s, 3*n]}
7 reshape %y {shape = [s]}
7 %_t = slice %x[:, 7:]; reshape %_t {shape = [max(s-7,0), n, 6]}
7 transpose %x {perm = [2, 0, 1]}
8 expand %y {shape = [n, s, 4]}
7 expand %y {shape = [1, s, 1]}
7 slice %x[:, 2:-1, 1:]
7 slice %x[:, s-1:s]
7 %_a = slice %x[:, :, 0:2]; %_b = slice %x[:, :, 2:5]; %_c = slice %x[:, :, 5:]; \
concat %_c, %_b, %_a {dim = 2}
7 slice %square[3:3]
8 slice %x[:, :, 3:3]
10 slice %x[::-1, 1::2, 4:0:-3]
10 slice %x[:, -9::-2]
10 slice_scatter %x[:, :, 0:1], %x[:, :, -7::-1] {dim = 2}
10 slice %odd[s:2*s]
7 concat %x, %x {dim = 1}
7 slice_scatter %x[:, 1:3], %x[:, :] {dim = 1}
7 slice_reshape_scatter %x[:, :, 1:3], %x[:, :, 2:4] {dim = 2, func = tanh, shape = [n, s, 2, 2]}
7 join %x, %flat, %image {dim = 1}
7 %_a = slice_scatter %flat[:, 0:1], %flat[:, 3:5] {dim = 1}; \
%_b = slice_scatter %flat[:, 1:2] {dim = 1}; join %_a, %_b {dim = 1, shape = [n, 2, 2]}
8 %2 = fused_elementwise %x[:, :, 1:4], %y (%p, %r) { | %t = neg %r | %u = sub %p, \
%t | yield %u, %t | }
7 pad %x {pads = [0, 1, -1, 1, 0, 2]}
7 pad %x {pads = [0, 1, 2, 0, 3, 0], mode = reflect}
7 %_v = const {value = 1.5} : f32[]; pad %x, %_v {pads = [0, 1, 0, 0, 0, 2]}
11 pad %x {pads = [0, n, 0, 0, 0, s], mode = edge}
11 pad %flags {pads = [0, 1, 0, 0, 0, 0]}
19 pad %x {pads = [0, 1, 0, 0, 2, 0], mode = wrap}
7 gather %x, %index32 {dim = -1}
11 gather_elements %x, %index {dim = 1}
11 gather_nd %square, %index32
12 gather_nd %x, %index {batch_dims = 1}
11 %_i = const {value = [4, 1]} : i32[2,1]; %_u = slice %square[0:2]; scatter_nd %square, %_i, %_u
16 %_u = cast %index {to = f32}; scatter_elements %x, %index, %_u {dim = 2, reduce = add}
18 %_u = cast %index {to = f32}; scatter_elements %x, %index, %_u {dim = 1, reduce = max}
7 reduce_sum %x {dims = [0, -1]}
7 reduce_prod %x {dims = [1], keep = true}
7 reduce_mean %image {dims = [2, 3], keep = true}
7 reduce_mean %image {dims = [1, 3], keep = true}
7 reduce_min %flags {dims = [0]}
7 reduce_max %x {dims = []}
7 arg_min %x {dim = 1, keep = true}
12 arg_max %i32a {dim = -1, last = true}
11 cumsum %x {dim = 1, exclusive = true, reverse = true}
11 cumsum %half {dim = 1}
7 %2 = top_k %x {k = 3, dim = 1}
11 %2 = top_k %x {k = n, largest = false}
7 matmul %x, %square, %vector
7 matmul %x, %vector
7 %_t = transpose %square {perm = [1, 0]}; matmul %flat, %_t, %vector
7 %_t = transpose %flat {perm = [1, 0]}; matmul %_t, %flat
7 conv %image, %filter, %channels {groups = 2, strides = [2, 1], pads = [1, 0, 0, 2], \
dilations = [1, 2]}
11 conv %image, %filter {groups = 2, pads = [n, 0, 0, n]}
7 conv %image, %filter {groups = 2, strides = [2, 2], pads = [(2*((s+1)/2)+1-s)/2, 1, \
2*((s+1)/2)+1-s-(2*((s+1)/2)+1-s)/2, 1]}
7 conv_transpose %image, %filter {strides = [2, 2], pads = [1, 0, 1, 1], output_padding = [1, 0]}
11 conv_transpose %image, %filter {pads = [n, 0, 0, 0]}
7 max_pool %image {kernel = [3, 2], strides = [2, 2], pads = [1, 0, 1, 1]}
10 %2 = max_pool %image {kernel = [2, 2], dilations = [2, 1], indices = true}
10 avg_pool %image {kernel = [3, 2], strides = [2, 2], ceil = true}
7 avg_pool %image {kernel = [3, 3], pads = [1, 1, 0, 0], count_pads = true}
19 avg_pool %image {kernel = [2, 2], dilations = [1, 2]}
7 resize %image {shape = [n, 4, 2*s, 27], scales = [1.0, 1.0, 2.0, 3.0], \
coordinates = asymmetric, rounding = floor}
11 resize %image {shape = [n, 4, s+3, 5], mode = linear, coordinates = align_corners}
11 resize %image {shape = [n, 4, 2*s, 18], scales = [1.0, 1.0, 2.0, 2.0], mode = cubic}
18 resize %image {shape = [n, 4, 3, 4], mode = linear, antialias = true}
7 softmax %x {dim = 1}
7 log_softmax %x
7 layer_norm %x, %vector, %vector {eps = 0.01}
7 layer_norm %half, %vector
7 layer_norm %x {dim = 1}
7 %3 = layer_norm %x, %vector {statistics = true}
7 %3 = layer_norm %double {statistics = true}
7 rms_norm %x, %vector
7 rms_norm %half
7 %2 = rms_norm %x {dim = 1, statistics = true}
7 group_norm %image, %channels, %channels {groups = 2}
7 group_norm %image, %channels {groups = 4}
7 %3 = group_norm %image, %channels {groups = 2, statistics = true}
7 %_v = abs %channels; \
%3 = batch_norm %image, %channels, %channels, %channels, %_v {statistics = true}
7 %3 = batch_norm %image, %channels, %channels, %channels, %channels {training = true, \
statistics = true}
11 attention %q, %kv, %kv, %keys {causal = true, window = 3}
7 %_w = cast %square {to = i8}; %_s = slice %square[:, :1]; quantized_matmul %x, %_w, %_s, %vector
7 %_w = slice %square[:5]; %_s = slice %square[:2, :4]; quantized_matmul %vector, %_w, %_s
11 %_w = slice %i8a[0:1]; %_m = reshape %_w {shape = [s, 6]}; quantized_matmul %half, %_m, %flat
7 %_w = cast %square {to = i8}; %_s = slice %square[:, :2]; %_z = slice %_w[:, 2:4]; \
quantized_matmul %x, %_w, %_s, %vector, %_z {blocks = [0, 4]}
11 %_s = const {value = 0.0625} : f32[]; %_z = const {value = 9} : u8[]; quantize %x, %_s, %_z
7 %_w = cast %square {to = i8}; %_s = slice %square[:2]; %_z = slice %_w[:2]; \
dequantize %_w, %_s, %_z {blocks = [4, 0]}
11 %3 = dynamic_quantize %x
9 %_w = cast %square {to = i8}; %_z = slice %_w[:1]; integer_matmul %_w, %_w, %_z, %_z
9 %_w = cast %square {to = i8}; %_z = slice %_w[:1]; \
integer_matmul %_w, %_w, %_z, %_z, %vector, %vector, %vector
11 %_w = cast %square {to = i8}; %_k = reshape %_w {shape = [2, 3, 6]}; \
%_z = const {value = 1} : i8[]; %_s = const {value = 0.25} : f32[]; \
%_b = const {value = 7} : i32[]; \
integer_conv %_k, %_k, %_z, %_z, %_s, %_s, %_b, %_s, %_z {pads = [2, 1]}
11 %_w = reshape %square {shape = [3, 2, 6]}; %_e = slice %index[:, :1, :1]; \
%_r = reshape %_e {shape = [n]}; grouped_matmul %flat, %_w, %_r
11 %_w = reshape %square {shape = [3, 2, 6]}; %_e = slice %index32[:, :1, :1]; \
%_r = reshape %_e {shape = [n]}; %_s = slice %_w[:, :1, :2]; grouped_matmul %flat, %_w, %_r, %_s
11 %_k = slice %kv[:, :, :3]; attention %q, %_k, %_k {causal = true, window = 2}
7 attention %q, %q, %q
11 attention %q, %kv, %kv {causal = true, scale = 0.5}
11 %_k = slice %kv[:, :, 2:]; attention %q, %_k, %_k {causal = true}
11 attention %q, %kv, %kv, %keys {causal = true}
11 %_m = xor %keys, %keys; attention %q, %kv, %kv, %_m
11 %_r = relu %y; %_m = log %_r; attention %q, %kv, %kv, %_m {softcap = 2.0}
7 %2 = attention %q, %kv, %kv {statistics = true}
8 %2 = dropout %x {p = 0.5, mask = true}
12 %2 = dropout %x {p = 0.0, training = true, mask = true}
"""

FUNCTIONS = {
    7: "neg abs relu exp log sqrt rsqrt reciprocal floor ceil sin cos tan asin acos atan tanh "
    "sigmoid silu softplus hard_swish",
    9: "sign erf sinh cosh asinh acosh atanh",
    11: "round",
}

# `{a}` and `{b}` are of one integer type. The opset is the first that takes them all.
INTEGER_CASES = """
7 add {a}, {b}
7 div {a}, {b}
7 %_n = neg {a}; abs %_n
9 relu {a}
9 min {a}, {b}
9 clamp {a} {{min = -1000.0, max = 3.0}}
9 ge {a}, {b}
9 where %flags, {a}, {b}
10 mod {a}, {b}
10 rem {a}, {b}
18 %_n = not {a}; and %_n, {b}
11 %_b = abs {b}; shift_left {a}, %_b
11 %_b = abs {b}; shift_right {a}, %_b
7 reduce_sum {a} {{dims = [1]}}
7 reduce_max {a} {{dims = [1]}}
11 cumsum {a} {{dim = 2}}
11 %2 = top_k {a} {{k = 2}}
9 %_t = transpose {b} {{perm = [0, 2, 1]}}; matmul {a}, %_t
7 reshape {a} {{shape = [n*s, 6]}}
11 pad {a} {{pads = [0, 1, 0, 0, 0, 0]}}
"""


def parse_cases(text):
    return [(int(line.split()[0]), line.split(" ", 1)[1]) for line in text.strip().splitlines()]


def float_cases():
    return parse_cases(CASES) + [
        (opset, f"{name} %x") for opset, names in FUNCTIONS.items() for name in names.split()
    ]


def integer_cases():
    return [
        case
        for name in INTEGERS
        for case in parse_cases(INTEGER_CASES.format(a=f"%{name}a", b=f"%{name}b"))
    ]


def graph_of(cases):
    """The text of a graph with all the cases, and the case of each output."""
    lines, outputs = [], {}
    for number, case in enumerate(cases):
        *steps, last = case.replace("%_", f"%t{number}_").split("; ")
        counted = re.match(r"%(\d) = ", last)
        names = [f"r{number}_{i}" for i in range(int(counted[1]) if counted else 1)]
        last = last[counted.end() if counted else 0 :].replace(" | ", "\n")
        lines += [*steps, f"%{', %'.join(names)} = {last}"]
        outputs |= dict.fromkeys(names, case)
    signature = ", ".join(f"%{name}: {type_}" for name, type_ in INPUTS.items())
    text = "\n".join([f"graph @g({signature}) {{", *lines, f"ret %{', %'.join(outputs)}", "}"])
    return text, outputs


def draw_inputs(binding):
    random, inputs = np.random.default_rng(1), {}
    for name, type_ in INPUTS.items():
        dtype, dims = type_.rstrip("]").split("[")
        shape = eval(f"[{dims}]", dict(binding))
        if dtype == "bool":
            inputs[name] = random.random(shape) < 0.6
            continue
        if dtype[0] == "f":
            values = random.standard_normal(shape)
        elif name.startswith("index"):
            values = random.integers(-2, 3, shape)
        else:
            values = random.integers(1, 6, shape) * random.choice(
                [1, 1 - 2 * (dtype[0] == "i")], shape
            )
        inputs[name] = values.astype(f"{dtype[0]}{int(dtype[1:]) // 8}")
    return inputs


class Ops(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.source, self.target = self.folder / "g.gir", self.folder / "g.onnx"

    def reference(self, cases, inputs):
        """What grun gives for each case."""
        text, outputs = graph_of(cases)
        self.source.write_text(text)
        for name, array in inputs.items():
            np.save(self.folder / name, array)
        flags = [f"--input={name}={self.folder / name}.npy" for name in inputs]
        harness.run("grun", self.source, *flags, "-o", self.folder)
        results = {case: [] for case in cases}
        for name, case in outputs.items():
            results[case].append(np.load(self.folder / f"{name}.npy"))
        return results

    def check_cases(self, cases, opsets, *flags):
        feeds = [draw_inputs(binding) for binding in BINDINGS]
        references = [self.reference([case for _, case in cases], feed) for feed in feeds]
        for opset in opsets:
            text, outputs = graph_of([case for first, case in cases if first <= opset])
            self.source.write_text(text)
            with self.subTest(opset=opset):
                model = onnx_peer.export(self.source, self.target, f"--opset={opset}", *flags)
                self.assertEqual(onnx_peer.opset_of(model), opset)
                session = onnx_peer.session(self.target)
                for feed, reference in zip(feeds, references, strict=True):
                    self.compare(onnx_peer.run(session, feed), outputs, reference)

    def compare(self, results, outputs, reference):
        for name, case in outputs.items():
            actual, expected = results[name], reference[case][int(name.split("_")[1])]
            with self.subTest(case=case):
                self.assertEqual((actual.dtype, actual.shape), (expected.dtype, expected.shape))
                tolerance = 1e-2 if "%half" in case or "bf16" in case else 1e-4
                if actual.dtype.kind == "f":
                    np.testing.assert_allclose(actual, expected, tolerance, tolerance)
                else:
                    np.testing.assert_array_equal(actual, expected)

    def test_floats_and_shapes(self):
        self.check_cases(float_cases(), OPSETS)

    def test_after_optimizing(self):
        self.check_cases(float_cases(), [13, 20], "-O")

    def test_ops_between_linear_layers(self):
        """Enough layers that the activations are written as matrices."""
        layers = "; ".join(
            f"%_m{i} = matmul %_{i}, %square, %vector; %_{i + 1} = sigmoid %_m{i}" for i in range(9)
        )
        lasts = [
            "add %_9, %x",
            "mul %_9, %y",
            "sub %vector, %_9",
            "slice %_9[:, :, 1::2]",
            "slice %_9[:, ::-1]",
            "layer_norm %_9, %vector",
            "rms_norm %_9 {dim = 1}",
            "reshape %_9 {shape = [n, 2*s, 3]}",
            "%_r = reshape %_9 {shape = [s, n, 2, 3]}; neg %_r",
        ]
        cases = [(13, f"%_0 = copy %x; {layers}; {last}") for last in lasts]
        for case in cases:
            self.check_cases([case], [13])
            self.assertIn(b"Gemm", self.target.read_bytes())
        self.check_cases(cases, [20], "-O")

    def test_integers(self):
        self.check_cases(integer_cases(), [7, 9, 11, 12, 13, 14, 18, 25])

    def test_an_older_opset_is_refused_with_the_one_needed(self):
        for first, case in float_cases():
            if first > OPSETS[0]:
                with self.subTest(case=case):
                    flags = ["-", f"--opset={first - 1}", "-o", self.target]
                    done = harness.run("gopt", *flags, stdin=graph_of([case])[0], status=1)
                    self.assertIn(f"needs opset {first}, not {first - 1}", done.stderr)
                    self.assertFalse(self.target.exists())

    def test_every_op_has_a_case(self):
        listed = re.findall(r"gir_op_(\w+)[,;]", (harness.ROOT / "lib/ops/ops.h").read_text())
        text = graph_of([case for _, case in float_cases() + integer_cases()])[0]
        untested = {op for op in listed if not re.search(f"= {op} ", text)}
        self.assertEqual(
            {op for op in untested if not re.match("all_|.*(_grad|dispatch|combine)", op)},
            {"reduce_scatter", "send", "piece", "zero_repeats", "opaque"}
            # No opset has these, and gopt says so.
            | {"causal_conv", "delta_rule", "selective_scan"}
            | {"pick_keys", "sparse_attention", "recall"},
        )


if __name__ == "__main__":
    unittest.main()
