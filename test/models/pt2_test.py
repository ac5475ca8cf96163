"""Whole models as .pt2 archives, against PyTorch's figures, outputs and gradients.

With --all, which takes some minutes, every model of pt2_zoo.py is checked, also decomposed, and
all six full-size models are exported from the meta device.
"""

import json
import sys
import unittest

import harness
import pt2_peer
import pt2_zoo
from pt2_peer import torch

IS_THOROUGH = "--all" in sys.argv
EXPECTED = json.loads(harness.shared("onnx/models/expected.json").read_text())
SAMPLE = harness.shared("onnx/pt2/bert-base.pt2")
MEMORY_TOLERANCE = 0.03


class FullSize(pt2_peer.Case):
    def check_figures(self, path, name, missing_flops=lambda _: 0):
        for case in EXPECTED[name]["cases"]:

            def total(*flags, dims=case["dims"]):
                return harness.cost(path, "--step=forward", *flags, dims=dims)["total"]

            missing = missing_flops(case["dims"])
            self.assertEqual(total()["params"], EXPECTED[name]["parameters"])
            self.assertEqual(total()["matmul_flops"] + missing, case["flops_forward"])
            for attention in "fused", "eager":
                key = "memory_fused_attention" if attention == "fused" else "memory"
                step = total(*harness.BARE_STEP, f"--attention={attention}")
                adam = total("--optimizer=adamw-loop", "--loss=sum", f"--attention={attention}")
                self.assertEqual(step["matmul_flops"] + missing, case["flops_forward_backward"])
                ours = {
                    "peak_inference": total(f"--attention={attention}")["peak_bytes"],
                    "saved_for_backward": step["saved_bytes"],
                    "peak_forward_backward": step["peak_bytes"],
                    "peak_adamw_step": adam["peak_bytes"],
                }
                errors = [n / case.get(key, case["memory"])[what] - 1 for what, n in ours.items()]
                print(*(f"{e:+7.2%}" for e in errors), name, attention, case["dims"])
                self.assertLess(max(map(abs, errors)), MEMORY_TOLERANCE)

    def check_flops_of_this_version(self, path, spec, dims):
        zoo, truth = harness.peer("zoo"), harness.peer("truth")
        with truth.FakeTensorMode(allow_non_fake_inputs=True):
            counted = truth.flops(truth.fake_model(spec, "eager"), zoo.make_inputs(spec, dims))
        for flags, expected in zip([["--step=forward"], ["--train"]], counted[:2], strict=True):
            total = harness.cost(path, *flags, dims=dims)["total"]
            self.assertEqual(total["matmul_flops"], expected)

    def test_the_sample(self):
        self.check_figures(SAMPLE, "bert-base")

    def test_the_samples_own_names_and_shapes_bind_it_too(self):
        expected = EXPECTED["bert-base"]["cases"][0]["flops_forward"]
        for flags in ["--shape=args_1=1x128"], ["--dim=s21=1", "--dim=s6=1", "--dim=s50=128"]:
            total = harness.cost(SAMPLE, *flags)["total"]
            self.assertEqual((total["matmul_flops"], total["fits"]), (expected, True))

    @unittest.skipUnless(IS_THOROUGH, "it takes a minute; --all runs it")
    def test_all_six_from_the_meta_device(self):
        sys.path.append(str(harness.shared("onnx/reference")))
        zoo = harness.peer("zoo")
        zoo.ZOO["resnet50"]["build"] = lambda *_: pt2_zoo.resnet(64, (3, 4, 6, 3), 1000)
        for name, spec in zoo.ZOO.items():
            with torch.device("meta"):
                module = zoo.build(spec, "full", "sdpa").eval()
                example = zoo.make_inputs(spec, {"batch": 2, "seq": 11})
            dims = tuple(
                {
                    axis: torch.export.Dim.DYNAMIC
                    for axis, n in enumerate(shape)
                    if isinstance(n, str)
                }
                for *_, shape in spec["inputs"]
            )
            is_wrapped = type(module).__name__ == "Wrapped"
            program = torch.export.export(
                module, example, dynamic_shapes=(dims,) if is_wrapped else dims
            )
            # In the figures, a matmul makes the 64 rotary angles of each position.
            lacks_matmul = name == "llama3-8b" and "aten.matmul" not in str(program)
            with self.subTest(name):
                path = self.save(program)
                self.check_figures(
                    path, name, lambda dims, on=lacks_matmul: on and 128 * dims["seq"]
                )
                if lacks_matmul:
                    self.check_flops_of_this_version(path, spec, EXPECTED[name]["cases"][0]["dims"])


def prepare(module):
    """Weights that keep activations near 1, and no dropout, whose masks differ on a GPU."""
    with torch.no_grad():
        for name, p in module.named_parameters():
            if p.dim() > 1:
                p.normal_(0, p[0].numel() ** -0.5)
            else:
                p.uniform_(0.5, 1.5) if name.endswith("weight") else p.normal_(0, 0.1)
    for part in module.modules():
        for name, value in vars(part).items():
            if type(value) is float and (name == "p" or "dropout" in name):
                setattr(part, name, 0.0)
    return module.eval()


class Small(pt2_peer.Case):
    def test_outputs_gradients_and_parameters(self):
        for name in pt2_zoo.MODELS if IS_THOROUGH else ["llama", "gpt2", "resnet", "recurrent"]:
            module, make_inputs = pt2_zoo.MODELS[name]()
            inputs = make_inputs(3, 9)
            program = pt2_peer.export(prepare(module), make_inputs(2, 11), inputs)
            forms = {"as exported": program}
            if IS_THOROUGH:
                try:
                    forms["decomposed"] = program.run_decompositions()
                except (RuntimeError, ValueError) as error:
                    print(f"PyTorch cannot decompose {name}: {str(error).splitlines()[0]}")
            for form, program in forms.items():
                with self.subTest(name, form=form):
                    path = self.save(program)
                    self.check_outputs(path, module, inputs)
                    self.check_gradients(path, module, inputs)
                    count = sum(p.numel() for p in module.parameters())
                    self.assertEqual(harness.cost(path)["total"]["params"], count)

    def test_an_unpadded_batch_has_no_mask(self):
        """Mistral's window is shorter than the text, so it has a mask after all."""
        for name in ["llama", "bert", "opt", "mistral"] if IS_THOROUGH else ["llama"]:
            module, inputs = prepare(pt2_zoo.MODELS[name]()[0]), {"input_ids": pt2_zoo.ids(8, 32)}
            path = self.save(pt2_peer.export(module, {"input_ids": pt2_zoo.ids(2, 11)}, inputs))
            with self.subTest(name):
                self.check_outputs(path, module, inputs)
                # A CPU fuses attention over shared heads in any dtype; a GPU only in 16 bits.
                module = module.bfloat16()
                path = self.save(pt2_peer.export(module, {"input_ids": pt2_zoo.ids(2, 11)}, inputs))
                step = harness.cost(path, *harness.BARE_STEP, "--shape=input_ids=8x32")["total"]
                saved = pt2_peer.saved_bytes(module, inputs)
                self.assertAlmostEqual(step["saved_bytes"] / saved, 1, delta=1e-4)


if __name__ == "__main__":
    unittest.main(argv=[word for word in sys.argv if word != "--all"])
