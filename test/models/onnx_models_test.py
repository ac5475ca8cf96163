"""Full-size models import, print, parse again, and have the figures that PyTorch reports."""

import json
import unittest

import harness

MODELS = harness.shared("onnx/models")
ODD = harness.shared("onnx/odd")
PARAMETER_TOLERANCE = 1e-4
# Folding batch norm replaces its scale and bias with one bias for the convolution.
FOLDED_PARAMETERS = {"resnet50.folded.onnx": 25_530_472}


class Models(unittest.TestCase):
    def printed(self, path):
        text = harness.run("gopt", path).stdout
        self.assertEqual(harness.run("gopt", "-", stdin=text).stdout, text)
        return text

    def check_case(self, report, case, parameters):
        shapes = {output["name"]: output["shape"] for output in report["outputs"]}
        self.assertEqual(shapes, case["output_shapes"])
        self.assertEqual(report["total"]["matmul_flops"], case["flops_forward"])
        self.assertAlmostEqual(
            report["total"]["params"], parameters, delta=parameters * PARAMETER_TOLERANCE
        )

    def test_exported_models(self):
        expected = json.loads((MODELS / "expected.json").read_text())
        owners = {name: model for model in expected.values() for name in model["files"]}
        for path in sorted(MODELS.glob("*.onnx")):
            with self.subTest(path.name):
                model, text = owners[path.name], self.printed(path)
                parameters = FOLDED_PARAMETERS.get(path.name, model["parameters"])
                for case in model["cases"]:
                    self.check_case(harness.cost(path, dims=case["dims"]), case, parameters)
                last = model["cases"][-1]
                self.check_case(harness.cost("-", dims=last["dims"], stdin=text), last, parameters)

    def test_models_from_bug_reports(self):
        for name, facts in json.loads((ODD / "expected.json").read_text()).items():
            if "output_shape" not in facts:
                continue
            with self.subTest(name):
                report = harness.cost("-", stdin=self.printed(ODD / name))
                self.assertEqual(report["outputs"][0]["shape"], facts["output_shape"])
                self.assertEqual(report["total"]["matmul_flops"], facts["flops_forward"])
                self.assertEqual(report["total"]["params"], facts["parameters"])
                self.assertEqual(report["total"]["param_bytes"], facts["parameter_bytes"])

    def test_invalid_model_is_refused(self):
        message = harness.run("gopt", ODD / "bad_conv_bias.onnx", status=1).stderr
        self.assertRegex(message, r"Conv.*bias.*16.*4")


if __name__ == "__main__":
    unittest.main()
