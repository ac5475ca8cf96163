"""gopt -compile and gcost --framework compile against PyTorch: the gradients, and what is saved."""

import csv
import unittest

import harness
import pt2_peer
from pt2_peer import torch

nn, F = torch.nn, torch.nn.functional
WIDTH = 64


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Linear(WIDTH, WIDTH)
        self.norms = nn.ModuleList(nn.LayerNorm(WIDTH) for _ in range(2))
        self.ups = nn.ModuleList(nn.Linear(WIDTH, 4 * WIDTH) for _ in range(2))
        self.downs = nn.ModuleList(nn.Linear(4 * WIDTH, WIDTH) for _ in range(2))

    def forward(self, x):
        x = self.embed(x)
        for norm, up, down in zip(self.norms, self.ups, self.downs, strict=True):
            x = norm(x + down(F.gelu(up(x))))
        return x


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.rand(WIDTH))
        self.embed, self.gate, self.up, self.down = (
            nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(4)
        )

    def forward(self, x):
        x = self.embed(x)
        y = self.scale * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6))
        return x + self.down(F.silu(self.gate(y)) * self.up(y))


class Scores(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, 8 * WIDTH)
        self.labels = nn.Buffer(torch.randint(8 * WIDTH, (8 * 32,)))

    def forward(self, x):
        capped = 3 * torch.tanh(self.second(self.first(x).softmax(-1)) / 3)
        return F.cross_entropy(capped.flatten(0, 1), self.labels)


class Images(nn.Module):
    def __init__(self, norm, activation):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(16, 16, 3, padding=1), norm, activation, nn.Conv2d(16, 16, 1)
        )

    def forward(self, x):
        return self.layers(x).square()


def cases():
    tokens, images = torch.randn(8, 32, WIDTH), torch.randn(4, 16, 16, 16)
    return {
        "layer norm and gelu": (Encoder(), tokens),
        "rms norm and swiglu": (Gated(), tokens),
        "softmax and a soft cap": (Scores(), tokens),
        "batch norm": (Images(nn.BatchNorm2d(16), nn.ReLU(inplace=True)), images),
        "frozen batch norm": (Images(nn.BatchNorm2d(16), nn.Hardswish()).eval(), images),
        "group norm": (Images(nn.GroupNorm(4, 16), nn.SiLU()), images),
    }


def saved_by_gir(path, *flags):
    """What is alive when the backward pass begins, less the weights."""
    flags = [path, "--loss=sum", "--optimizer=none", *flags]
    rows = csv.DictReader(harness.run("gcost", *flags, "--csv", "-").stdout.splitlines())
    return next(int(row["alive_bytes"]) for row in rows if row["phase"] == "backward")


class Compile(pt2_peer.Case):
    def export(self, module, x):
        return self.save(torch.export.export(module, (x,)))

    def test_gradients(self):
        for name, (module, x) in cases().items():
            with self.subTest(name):
                self.check_gradients(self.export(module, x), module, {"x": x}, after=["-compile"])

    def test_liger_keeps_gradients(self):
        module, x = cases()["rms norm and swiglu"]
        self.check_gradients(self.export(module, x), module, {"x": x}, before=["-liger"])

    def test_saves_what_the_partitioner_saves(self):
        for name, (module, x) in cases().items():
            with self.subTest(name):
                path = self.export(module, x)
                weights = sum(w.nbytes for w in module.state_dict().values())
                module.compile(backend="aot_eager_decomp_partition", dynamic=False)
                expected = pt2_peer.saved_bytes(module, {"x": x})
                actual = saved_by_gir(path, "--framework=compile") - weights
                self.assertAlmostEqual(actual / expected, 1, delta=0.02)


if __name__ == "__main__":
    unittest.main()
