"""Each tiny model, as imported, gives the outputs that onnxruntime gave."""

import json
import tempfile
import unittest
from pathlib import Path

import harness

np = harness.peer("numpy")
TINY = harness.shared("onnx/tiny")
TOLERANCE = 1e-4


def arrays(folder, kind):
    return {path.stem.removeprefix(f"{kind}."): path for path in folder.glob(f"{kind}.*.npy")}


class Tiny(unittest.TestCase):
    def check_outputs(self, model, *flags):
        inputs = [f"--input={name}={path}" for name, path in arrays(model.parent, "input").items()]
        outputs = arrays(model.parent, "output")
        self.assertTrue(outputs)
        with tempfile.TemporaryDirectory() as folder:
            harness.run("grun", model, *inputs, *flags, "-o", folder)
            for name, path in outputs.items():
                expected, actual = np.load(path), np.load(Path(folder) / f"{name}.npy")
                self.assertEqual((actual.dtype, actual.shape), (expected.dtype, expected.shape))
                self.assertLessEqual(abs(actual - expected).max(), TOLERANCE * abs(expected).max())

    def models(self):
        models = sorted(TINY.glob("*/*.onnx"))
        self.assertTrue(models)
        return [
            (model, json.loads((model.parent / "expected.json").read_text())["dims"])
            for model in models
        ]

    def test_with_the_shapes_of_its_inputs(self):
        for model, _ in self.models():
            with self.subTest(model=model):
                self.check_outputs(model, "--threads=1")

    def test_imported_with_symbols_and_then_bound(self):
        for model, dims in self.models():
            with self.subTest(model=model):
                self.check_outputs(model, "--threads=2", *harness.dim_flags(dims))

    def test_drawn_inputs_give_finite_outputs(self):
        for model, dims in self.models():
            with self.subTest(model=model):
                summary = harness.run("grun", model, "--seed=1", *harness.dim_flags(dims)).stdout
                self.assertRegex(summary, r"f32\[")
                self.assertNotRegex(summary.lower(), "nan|inf")


if __name__ == "__main__":
    unittest.main()
