"""Whole graphs on the emulated GPU, through grun."""

import json
import math
import tempfile
import unittest
from pathlib import Path

import harness
import passes_test

np = harness.peer("numpy")
GRUN = "../test/cuda/emulated-grun"


def run(graph, inputs, status=0, text=None):
    """The outputs by name, and the messages."""
    with tempfile.TemporaryDirectory() as folder:
        flags = [f"--input={name}={folder}/{name}.in.npy" for name in inputs]
        for name, array in inputs.items():
            np.save(f"{folder}/{name}.in.npy", array)
        done = harness.run(
            GRUN, graph, "--device=cuda", *flags, "-o", f"{folder}/out", stdin=text, status=status
        )
        return {path.stem: np.load(path) for path in Path(folder).glob("out/*")}, done.stderr


def split(text, status=0):
    return harness.run("gopt", "-split-slice-scatter", "-", stdin=text, status=status).stdout


def case_inputs(case):
    inputs = {}
    for i, dims in zip(case["input_ids"], case["input_shapes"], strict=True):
        shape = [case["dynamic"][d]["test_value"] if isinstance(d, str) else d for d in dims]
        elements = ((131 * i + 7 * np.arange(math.prod(shape))) % 251 - 125) / 64
        inputs[f"x{i}"] = elements.reshape(shape).astype(np.float32)
    return inputs


class Scatters(unittest.TestCase):
    def test_every_recorded_case(self):
        cases = [json.loads(line) for line in passes_test.CASES.read_text().splitlines()]
        self.assertTrue(cases)
        for case in cases:
            with self.subTest(case["id"]):
                text = passes_test.graph_text(case)
                if case["error"]:  # It can be split only once its dims are bound.
                    dims = {
                        d: about["test_value"] for d, about in case["dynamic"].items() if d in text
                    }
                    text = harness.run("gopt", *harness.dim_flags(dims), "-", stdin=text).stdout
                y = run("-", case_inputs(case), text=split(text))[0]["y"].ravel()
                checksum = y.astype(np.float64) @ (np.arange(y.size) % 97 + 1)
                delta = 1e-2 if case["element_func"] else 1e-5
                self.assertAlmostEqual(checksum, case["checksum"], delta=delta)

    def test_500_inputs_need_the_split(self):
        x = np.arange(3 * 600, dtype=np.float16).reshape(3, 600)
        bounds = [(i, i + i % 19) for i in range(500)]
        views = ", ".join(f"%x[:, {start}:{end}]" for start, end in bounds)
        text = f"graph @g(%x: f16[3,600]) {{\n%y = slice_scatter {views} {{dim = 1}}\nret %y\n}}"
        expected = np.concatenate([x[:, start:end] for start, end in bounds], 1)

        messages = run("-", {"x": x}, status=1, text=text)[1]
        self.assertRegex(messages, "2:6: error: .* 500 inputs.* run gopt -split-slice-scatter")
        np.testing.assert_array_equal(run("-", {"x": x}, text=split(text))[0]["y"], expected)

    def test_a_concat_takes_as_many_launches_as_it_needs(self):
        x = np.arange(15, dtype=np.int32).reshape(3, 5)
        operands = ", ".join(["%x"] * 200)
        text = f"graph @g(%x: i32[3,5]) {{\n%y = concat {operands} {{dim = 1}}\nret %y\n}}"
        np.testing.assert_array_equal(run("-", {"x": x}, text=text)[0]["y"], np.tile(x, 200))


class Models(unittest.TestCase):
    def test_bert_gives_what_onnxruntime_gave(self):
        folder = harness.shared("onnx/tiny/bert-base")
        inputs = {path.name.split(".")[1]: np.load(path) for path in folder.glob("input.*")}
        outputs = run(folder / "dynamo.onnx", inputs)[0]
        self.assertTrue(outputs)
        for name, actual in outputs.items():
            expected = np.load(folder / f"output.{name}.npy")
            self.assertLessEqual(abs(actual - expected).max(), 1e-4 * abs(expected).max())


if __name__ == "__main__":
    unittest.main()
