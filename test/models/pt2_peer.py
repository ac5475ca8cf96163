"""Exporting a PyTorch module, and comparing what grun makes of the archive with the module."""

import logging
import tempfile
import unittest
import warnings
from pathlib import Path

import harness

np = harness.peer("numpy")
torch = harness.peer("torch")
torch.set_num_threads(1)
warnings.filterwarnings("ignore")
logging.disable(logging.WARNING)
TOLERANCE = 1e-4


def export(module, example, other):
    """The axes on which the two sets of inputs differ are dynamic."""
    dims = {
        name: {
            axis: torch.export.Dim.AUTO
            for axis in range(x.dim())
            if x.shape[axis] != other[name].shape[axis]
        }
        for name, x in example.items()
    }
    copies = {name: x.clone() for name, x in example.items()}
    return torch.export.export(module, (), copies, dynamic_shapes=dims)


def saved_bytes(module, inputs):
    """Of the distinct storages that autograd keeps, weights aside."""
    storages = {}

    def pack(tensor):
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()

    with torch.autograd.graph.saved_tensors_hooks(pack, lambda _: None):
        module(**inputs)
    for weight in *module.parameters(), *module.buffers():
        storages.pop(weight.untyped_storage().data_ptr(), None)
    return sum(storage.nbytes() for storage in storages.values())


class Case(unittest.TestCase):
    def setUp(self):
        torch.manual_seed(0)
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def save(self, program):
        torch.export.save(program, self.folder / "model.pt2")
        return self.folder / "model.pt2"

    def run_graph(self, path, inputs, *more):
        flags = list(more)
        for name, x in inputs.items():
            np.save(self.folder / f"{name}.npy", x.numpy())
            flags.append(f"--input={name}={self.folder / name}.npy")
        results = Path(tempfile.mkdtemp(dir=self.folder))
        harness.run("grun", path, *flags, "--threads=1", "-o", results)
        return {file.stem: np.load(file) for file in results.iterdir()}

    def assert_close(self, actual, expected, scale=None):
        expected = expected.detach().numpy()
        self.assertEqual((actual.dtype, actual.shape), (expected.dtype, expected.shape))
        scale = scale or np.abs(expected[np.isfinite(expected)].astype(float)).max(initial=0)
        np.testing.assert_allclose(actual, expected, rtol=0, atol=TOLERANCE * scale)

    def check_outputs(self, path, module, inputs):
        actual = self.run_graph(path, inputs)
        expected = module(**{name: x.clone() for name, x in inputs.items()})
        names = [output["name"] for output in harness.cost(path)["outputs"]]
        leaves = torch.utils._pytree.tree_leaves(expected)
        for name, tensor in zip(names[: len(leaves)], leaves, strict=True):
            with self.subTest(output=name):
                self.assert_close(actual[name], tensor)
        return actual

    def check_gradients(self, path, module, inputs, before=(), after=()):
        harness.run("gopt", *before, "-grad", *after, path, "-o", self.folder / "grad.gir")
        actual = self.run_graph(self.folder / "grad.gir", inputs)
        module.zero_grad()
        sum(y.sum() for y in torch.utils._pytree.tree_leaves(module(**inputs))).backward()
        trained = {name: p for name, p in module.named_parameters() if p.requires_grad}
        expected = {
            name: torch.zeros_like(p) if p.grad is None else p.grad for name, p in trained.items()
        }
        scale = max(float(gradient.abs().max()) for gradient in expected.values())
        found = {name.removesuffix(".grad") for name in actual if name.endswith(".grad")}
        self.assertEqual(found, set(expected))
        for name, gradient in expected.items():
            with self.subTest(gradient=name):
                self.assert_close(actual[f"{name}.grad"], gradient, scale)
