"""The splits that AITemplate makes, and the passes on real models."""

import json
import math
import re
import tempfile
import unittest
from pathlib import Path

import harness

np = harness.peer("numpy")
CASES = harness.shared("passes/slice_scatter_cases.jsonl")
MODELS = harness.shared("onnx/models")
TINY = harness.shared("onnx/tiny")

SCATTER = re.compile(r"%(\S+) = slice_(?:reshape_)?scatter ([^{]*)")


def dims_text(dims):
    return ",".join(map(str, dims))


def view_text(starts, ends):
    bounds = (
        ("" if bound is None else bound for bound in pair)
        for pair in zip(starts, ends, strict=True)
    )
    return ", ".join(f"{start}:{end}" for start, end in bounds)


def part_width(case, index):
    """How many elements one input adds to a row of the output."""
    axes = zip(case["input_shapes"][index], case["starts"][index], case["ends"][index], strict=True)
    return math.prod(len(range(n)[s:e]) for n, s, e in list(axes)[case["scatter_dim"] :])


def graph_text(case):
    """A case whose op writes only a part of the output has zeros joined around it."""
    dim, name = case["scatter_dim"], case["name"]
    shapes = dict(zip(case["input_ids"], case["input_shapes"], strict=True))
    inputs = ", ".join(f"%x{i}: f32[{dims_text(shape)}]" for i, shape in shapes.items())
    views = zip(case["input_ids"], case["starts"], case["ends"], strict=True)
    operands = ", ".join(f"%x{i}[{view_text(starts, ends)}]" for i, starts, ends in views)
    attrs = f"dim = {dim}"
    attrs += ", func = tanh" if case["element_func"] else ""
    attrs += f", shape = [{dims_text(case['reshape'])}]" if case["reshape"] else ""
    lines = [f"graph @case({inputs}) {{", f"%{name} = {case['op']} {operands} {{{attrs}}}"]
    if not case["reshape"] and not case["initial_offset"]:
        return "\n".join([*lines, f"ret %{name} as %y", "}"])

    outer, before = case["output_shape"][:dim], case["initial_offset"]
    written = sum(part_width(case, i) for i in range(len(case["input_ids"])))
    after = math.prod(case["output_shape"][dim:]) - before - written
    for label, width in (("before", before), ("after", after)):
        lines.append(f"%{label} = const {{value = 0.0}} : f32[{dims_text([*outer, width])}]")
    shape = dims_text(case["output_shape"])
    lines.append(f"%y = join %before, %{name}, %after {{dim = {dim}, shape = [{shape}]}}")
    return "\n".join([*lines, "ret %y", "}"])


def pieces(text):
    """Each scatter, with its offset summed over the joins around it."""
    places = {}
    for name, operands, offsets in re.findall(r"%(\S+) = join (.*?) {.*offsets = \[(.*?)\]", text):
        for operand, offset in zip(operands.split(", "), offsets.split(", "), strict=True):
            places[operand[1:]] = (name, int(offset))

    def offset_of(name):
        return places[name][1] + offset_of(places[name][0]) if name in places else 0

    return [
        {"name": name, "n_inputs": operands.count("%"), "offset": offset_of(name)}
        for name, operands in SCATTER.findall(text)
    ]


def checksum(case, text):
    with tempfile.TemporaryDirectory() as folder:
        flags = []
        for i, dims in dict(zip(case["input_ids"], case["input_shapes"], strict=True)).items():
            shape = [case["dynamic"][d]["test_value"] if isinstance(d, str) else d for d in dims]
            elements = ((131 * i + 7 * np.arange(math.prod(shape))) % 251 - 125) / 64
            np.save(f"{folder}/x{i}.npy", elements.reshape(shape).astype(np.float32))
            flags.append(f"--input=x{i}={folder}/x{i}.npy")
        harness.run("grun", "-", *flags, "-o", folder, stdin=text)
        y = np.load(Path(folder) / "y.npy").astype(np.float64).ravel()
    return float(y @ (np.arange(y.size) % 97 + 1))


class SplitTest(unittest.TestCase):
    def test_every_case_splits_as_recorded_and_keeps_its_values(self):
        cases = [json.loads(line) for line in CASES.read_text().splitlines()]
        self.assertTrue(cases)
        for case in cases:
            with self.subTest(case["id"]):
                status = 1 if case["error"] else 0
                done = harness.run(
                    "gopt", "-split-slice-scatter", "-", stdin=graph_text(case), status=status
                )
                if case["error"]:
                    self.assertIn("must be static", done.stderr)
                    continue
                self.assertEqual(pieces(done.stdout), case["expected"])
                delta = 1e-2 if case["element_func"] else 1e-5
                self.assertAlmostEqual(checksum(case, done.stdout), case["checksum"], delta=delta)


class ModelTest(unittest.TestCase):
    def scatter_sizes(self, path, *passes):
        text = harness.run("gopt", *passes, path).stdout
        return [operands.count("%packed") for _, operands in SCATTER.findall(text)]

    def test_dlrm_goes_through_fuse_and_split(self):
        for path in (MODELS / "dlrm.legacy.onnx", MODELS / "dlrm.dynamo.onnx"):
            with self.subTest(path.name):
                sizes = self.scatter_sizes(path, "-fuse-slice-scatter", "-split-slice-scatter")
                self.assertEqual([size for size in sizes if size], [39] * 6 + [6])
                self.assertEqual([size for size in self.scatter_sizes(path, "-O") if size], [12])

    def test_weightless_models_keep_their_matmuls_and_outputs(self):
        expected = json.loads((MODELS / "expected.json").read_text())
        for path in sorted(MODELS.glob("*.onnx")):
            with self.subTest(path.name):
                dims = expected[path.name.split(".")[0]]["cases"][0]["dims"]
                before = harness.cost(path, dims=dims)
                after = harness.cost("-", dims=dims, stdin=harness.run("gopt", "-O", path).stdout)
                self.assertEqual(after["outputs"], before["outputs"])
                self.assertEqual(after["total"]["matmul_flops"], before["total"]["matmul_flops"])
                self.assertLessEqual(after["total"]["bytes_moved"], before["total"]["bytes_moved"])

    def test_tiny_models_give_their_outputs_after_optimizing(self):
        paths = sorted(TINY.glob("*/*.onnx"))
        self.assertTrue(paths)
        for path in paths:
            with self.subTest(path.name), tempfile.TemporaryDirectory() as folder:
                harness.run("gopt", "-O", "--check", path, "-o", f"{folder}/optimized.gir")
                inputs = [
                    f"--input={array.stem.removeprefix('input.')}={array}"
                    for array in path.parent.glob("input.*.npy")
                ]
                harness.run("grun", f"{folder}/optimized.gir", *inputs, "-o", folder)
                outputs = list(path.parent.glob("output.*.npy"))
                self.assertTrue(outputs)
                for array in outputs:
                    expected = np.load(array)
                    actual = np.load(Path(folder) / array.name.removeprefix("output."))
                    self.assertEqual(actual.shape, expected.shape)
                    self.assertLessEqual(abs(actual - expected).max(), 1e-4 * abs(expected).max())


if __name__ == "__main__":
    unittest.main()
