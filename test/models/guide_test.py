"""The guide's PyTorch programs run, and give files that the tools read as the guide says."""

import contextlib
import json
import re
import sys
import tempfile
import unittest
from pathlib import Path

import harness

torch = harness.peer("torch")
sys.path.append(str(harness.ROOT / "tools"))


def run_program(page, word, **names):
    """Runs the one program on a page of the guide that has the word."""
    text = (harness.ROOT / "docs/guide" / page).read_text()
    (program,) = [body for body in re.findall(r"(?s)```python\n(.*?)```", text) if word in body]
    exec(program, {"torch": torch, **names})


def report(tool, *arguments):
    return json.loads(harness.run(tool, "--json", *arguments).stdout)


class Guide(unittest.TestCase):
    def setUp(self):
        self.enterContext(contextlib.chdir(self.enterContext(tempfile.TemporaryDirectory())))

    def test_the_export_from_the_meta_device_has_no_weights(self):
        def build():
            return torch.nn.Sequential(torch.nn.Embedding(50000, 4096), torch.nn.Linear(4096, 9))

        run_program("fit.md", "meta", MyModel=build)
        total = report("gcost", "model.pt2", "--dim", "batch=8,seq=512")["total"]
        self.assertEqual(total["matmul_flops"], 2 * 8 * 512 * 4096 * 9)
        self.assertLess(Path("model.pt2").stat().st_size, 2**16)

    def test_the_export_to_optimise_loses_its_batch_norm(self):
        model = torch.nn.Sequential(torch.nn.Conv2d(3, 2, 32, 32), torch.nn.BatchNorm2d(2))
        run_program("optimise.md", "export", model=model)
        harness.run("gopt", "-O", "--check", "model.pt2", "-o", "optimised.onnx")
        ops = [op["op"] for op in report("gcost", "optimised.onnx")["ops"]]
        self.assertIn("conv", ops)
        self.assertNotIn("batch_norm", ops)

    def test_the_profile_has_the_steps_and_their_memory(self):
        layer = torch.nn.Linear(8, 1024)
        loader = [torch.ones(256, 8)] * 8
        run_program("profile.md", "profiler", loader=loader, train_step=layer)
        self.assertEqual(len(report("gcost", "trace.json")["trace"]["steps"]), 5)
        (cpu,) = report("gtensorid", "trace.json")["devices"]
        self.assertEqual(cpu["peak_growth_bytes"], 256 * 1024 * 4)

    def test_the_loop_leaks_an_output_each_step(self):
        trace = "leak.events.jsonl.gz"
        run_program("profile.md", trace)
        (fresh,) = report("gtensorid", trace)["devices"]
        (bundled,) = report("gtensorid", harness.ROOT / "docs/examples" / trace)["devices"]
        growth = [step["growth_bytes"] for step in fresh["steps"][1:]]
        self.assertEqual(growth, [2048 * 1024 * 4] * 3)
        for key in ("peak_bytes", "categories", "steps"):
            self.assertEqual(fresh[key], bundled[key])


if __name__ == "__main__":
    unittest.main()
