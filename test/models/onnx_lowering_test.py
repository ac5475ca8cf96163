"""Ops that ONNX's node cases in ../shared leave out, against onnxruntime on seeded inputs."""

import tempfile
import unittest
from pathlib import Path

import harness
from onnx_writer import integers, model, node, tensor, value

np = harness.peer("numpy")
onnxruntime = harness.peer("onnxruntime")

ELEMENT_TYPES = {"float32": 1, "uint8": 2, "int8": 3, "int32": 6, "int64": 7, "float16": 10}


class Lowerings(unittest.TestCase):
    def check(self, body, inputs, constants=(), opset=18, outputs=("y",), tolerance=1e-5):
        """An input is an array, or the shape of random floats. Every output has x's type."""
        random = np.random.default_rng(0)
        feed = {
            name: random.standard_normal(given, np.float32) if isinstance(given, list) else given
            for name, given in inputs.items()
        }
        types = {name: ELEMENT_TYPES[array.dtype.name] for name, array in feed.items()}
        declared = [value(name, array.shape, types[name]) for name, array in feed.items()]
        results = [value(name, dtype=types["x"]) for name in outputs]
        contents = model(body, declared, results, constants, opset=opset)
        expected = onnxruntime.InferenceSession(contents).run(None, feed)
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            (folder / "model.onnx").write_bytes(contents)
            for key, array in feed.items():
                np.save(folder / f"{key}.npy", array)
            flags = [f"--input={key}={folder / key}.npy" for key in feed]
            harness.run("grun", folder / "model.onnx", *flags, "-o", folder / "out")
            for key, wanted in zip(outputs, expected, strict=True):
                actual = np.load(folder / "out" / f"{key}.npy")
                self.assertEqual(actual.shape, wanted.shape)
                np.testing.assert_allclose(actual, wanted, rtol=tolerance, atol=tolerance)

    def test_recurrent_layers(self):
        layers = [("RNN", 1, {}), ("GRU", 3, {}), ("GRU", 3, {"linear_before_reset": 1})]
        for op, gates, extra in [*layers, ("LSTM", 4, {})]:
            for direction, count in [("reverse", 1), ("bidirectional", 2)]:
                with self.subTest(op=op, direction=direction, **extra):
                    rows = 2 * gates
                    shapes = {"w": [rows, 5], "r": [rows, 2], "b": [2 * rows], "h": [3, 2]}
                    inputs = {"x": [4, 3, 5], **{k: [count, *s] for k, s in shapes.items()}}
                    text = f"y, last = {op} x, w, r, b, _, h"
                    layer = node(text, hidden_size=2, direction=direction, **extra)
                    self.check([layer], inputs, outputs=("y", "last"))

    def test_einsum(self):
        for equation, shapes in [
            ("bhqd,bhkd->bhqk", [[2, 3, 4, 5], [2, 3, 6, 5]]),
            ("...ij,jk,kl->...li", [[2, 3, 4], [4, 5], [5, 6]]),
            ("abcd,cde->eab", [[2, 3, 4, 5], [4, 5, 6]]),
            ("iji,k->kj", [[3, 2, 3], [4]]),
            ("ba,ca", [[2, 3], [4, 3]]),
        ]:
            with self.subTest(equation):
                inputs = dict(zip("xuv", shapes, strict=False))
                self.check([node(f"y = Einsum {', '.join(inputs)}", equation=equation)], inputs)

    def test_ops_of_one_input(self):
        for op, attributes in [
            ("LRN", {"size": 3, "alpha": 0.5}),
            ("LpPool", {"kernel_shape": [2, 3], "p": 3, "pads": [1, 0, 1, 1]}),
            ("GlobalLpPool", {}),
            ("LpNormalization", {"axis": 1}),
            ("MeanVarianceNormalization", {}),
            ("Hardmax", {"axis": 2}),
            ("Shrink", {"bias": 0.25}),
            ("ThresholdedRelu", {}),
        ]:
            with self.subTest(op):
                self.check([node(f"y = {op} x", **attributes)], {"x": [2, 4, 3, 5]})

    def test_tile(self):
        self.check(["y = Tile x, r"], {"x": [2, 1, 3]}, [integers("r", [2, 4, 1])])

    def test_reverse_sequence(self):
        self.check(["y = ReverseSequence x, n"], {"x": [4, 3, 2]}, [integers("n", [4, 1, 3])])

    def test_resize_of_old_opsets(self):
        for op, opset, scale in [("Upsample", 9, 2.5), ("Resize", 10, 0.6)]:
            for mode in ["nearest", "linear"]:
                with self.subTest(op=op, mode=mode):
                    scales = tensor("s", [4], [1, 1, scale, scale])
                    body = [node(f"y = {op} x, s", mode=mode)]
                    self.check(body, {"x": [1, 2, 4, 7]}, [scales], opset)

    def test_quantization(self):
        body = ["q = QuantizeLinear x, s, z", "y = DequantizeLinear q, s, z"]
        inputs = {"x": [4, 3], "z": np.array([-100, 0, 120], np.int8)}
        self.check(body, inputs, [tensor("s", [3], [0.01, 0.1, 0.02])])

    def test_dynamic_quantization(self):
        body = [
            "q, scale, zero = DynamicQuantizeLinear x",
            "p = MatMulInteger q, w, zero",
            node("f = Cast p", to=1),
            "y = Mul f, scale",
        ]
        self.check(body, {"x": [4, 3], "w": np.arange(6, dtype=np.uint8).reshape(3, 2)})

    def test_half_floats_do_not_overflow_midway(self):
        large = np.full([300], 300, np.float16)
        self.check(["y = ReduceL2 x"], {"x": large}, tolerance=1e-3)
        self.check(["y = ReduceLogSumExp x"], {"x": np.zeros([70_000], np.float16)}, tolerance=1e-3)


if __name__ == "__main__":
    unittest.main()
