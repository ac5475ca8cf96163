"""The recorder with real PyTorch: ids and categories against its profiler's, and emitted graphs
against its FLOP counter and its results."""

import importlib
import json
import os
import sys
import tempfile
import unittest
from collections import Counter
from pathlib import Path
from unittest import mock

import harness

torch = harness.peer("torch")
nn, functional = torch.nn, torch.nn.functional
FlopCounterMode = harness.peer("torch.utils.flop_counter").FlopCounterMode
sys.path += [str(harness.ROOT / "tools"), str(harness.shared("traces/reference"))]
gir_record = importlib.import_module("gir_record")
workloads = importlib.import_module("workloads")
reference = importlib.import_module("record")

STEPS = {"mlp_sgd": 3, "conv_adam": 3, "transformer": 2}


class Recorder(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.events, self.execution = self.folder / "events.jsonl.gz", self.folder / "et.json.gz"
        torch.manual_seed(0)
        torch.set_num_threads(1)

    def report(self, *arguments):
        return json.loads(harness.run("gtensorid", "--json", *arguments).stdout)

    def graph(self):
        done = harness.run("gtensorid", "--emit-gir", self.execution)
        self.assertEqual(done.stderr, "")
        return done.stdout

    def test_ids_and_categories_are_pytorchs(self):
        for name in ("mlp_sgd", "conv_adam", "storage_swap", "inplace_views"):
            with self.subTest(name):
                run = getattr(workloads, name)()
                with gir_record.record(self.events) as profiler:
                    run()
                truth = reference.write_truth(profiler, self.folder / "truth.json")
                lines = harness.run("gtensorid", "--ids", "--pytorch-ids", self.events).stdout
                rows = [json.loads(line) for line in lines.splitlines()]
                for key in ("allocation_id", "id"):
                    self.assertEqual([row[key] for row in rows], truth[key])
                (cpu,) = self.report("--pytorch-ids", self.events)["devices"]
                self.assertEqual(cpu["categories"], truth["memory_profile"]["at_peak"])

    def test_graphs_have_the_flops_that_pytorch_counts(self):
        for name, steps in STEPS.items():
            with self.subTest(name):
                run = getattr(workloads, name)()
                with gir_record.record(self.events, execution_trace=self.execution):
                    run()
                with FlopCounterMode(display=False) as counter:
                    run()
                total = harness.cost("-", stdin=self.graph())["total"]
                self.assertEqual(total["matmul_flops"] * steps, counter.get_total_flops())

    def check_results(self, compute, *shapes):
        """Runs the emitted graph. Its inputs have no names, so each has a shape of its own."""
        numpy = harness.peer("numpy")
        tensors = {shape: torch.randn(shape, requires_grad=True) for shape in shapes}
        with gir_record.record(self.events, execution_trace=self.execution):
            loss = compute(*tensors.values()).tanh().sum()
            loss.backward()
        graph, flags = self.graph(), []
        signature = graph[graph.index("(") : graph.index(")")]
        for declared in signature.split("%")[1:]:
            name, dims = declared.split(":")[0], declared.split("[")[1].split("]")[0]
            path = self.folder / f"{name}.npy"
            numpy.save(path, tensors[tuple(map(int, dims.split(",")))].detach().numpy())
            flags.append(f"--input={name}={path}")
        results = Path(tempfile.mkdtemp(dir=self.folder))
        harness.run("grun", "-", *flags, "-o", results, stdin=graph)
        found = [numpy.sort(numpy.load(path), axis=None) for path in results.iterdir()]
        for expected in (loss.detach(), *(tensor.grad for tensor in tensors.values())):
            wanted = numpy.sort(expected.numpy(), axis=None)
            same_size = [array for array in found if array.size == wanted.size]
            self.assertTrue(any(numpy.allclose(a, wanted, 1e-3, 1e-3) for a in same_size), graph)

    def test_graphs_compute_what_pytorch_did(self):
        def views(x, w):
            y = x * x
            y[1:3, 2:5].mul_(w)
            y.t()[0].add_(w[0, 0])
            left, right = y.chunk(2, 1)
            return torch.cat([left.sigmoid(), right[:, ::2]], 1) @ x.t()[:5]

        def windows(x, w, bias, up):
            y = functional.conv2d(x, w, bias, stride=2, padding=1)
            y = functional.batch_norm(y, None, None, training=True).relu()
            y = functional.conv_transpose2d(functional.max_pool2d(y, 2), up, stride=2)
            return functional.avg_pool2d(functional.group_norm(y, 1), 2)

        def attention(x, w, scale):
            y = functional.linear(functional.layer_norm(x, (8,), scale), w)
            q, k, v = (part.view(2, 5, 2, 4).transpose(1, 2) for part in y.split(8, -1))
            y = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
            y = functional.gelu(y) + functional.gelu(y, approximate="tanh") * functional.silu(y)
            return y.log_softmax(-1) * y.softmax(2)

        def losses(x, table):
            y = x + x + x
            y = functional.hardswish(y) + functional.hardsigmoid(y) * functional.relu6(y)
            y = functional.leaky_relu(y).tril() + functional.embedding(y.argmax(1), table, 0)
            error = functional.mse_loss(y, x.detach())
            return x * (functional.cross_entropy(y, x.argmin(1), ignore_index=1) / error)

        cases = {
            losses: [(9, 4), (4, 4)],
            views: [(4, 6), (2, 3)],
            windows: [(2, 3, 8, 8), (4, 3, 3, 3), (4,), (4, 2, 2, 2)],
            attention: [(2, 5, 8), (24, 8), (8,)],
        }
        for compute, shapes in cases.items():
            with self.subTest(compute.__name__):
                self.check_results(compute, *shapes)

    def test_fused_optimizers_compute_what_pytorch_did(self):
        numpy = harness.peer("numpy")
        optim, common = torch.optim, {"lr": 0.1, "weight_decay": 0.3, "fused": True}
        cases = [
            (optim.Adam, {"amsgrad": True, "betas": (0.7, 0.5)}, None),
            (optim.AdamW, {"maximize": True}, 0.0),
            (optim.AdamW, {}, 1.0),
            (optim.SGD, {}, None),
            (optim.SGD, {"momentum": 0.8, "nesterov": True}, None),
            (optim.SGD, {"momentum": 0.8, "dampening": 0.4}, 0.0),
            (optim.Adagrad, {"lr_decay": 0.2}, None),
        ]
        for kind, options, found_inf in cases:
            with self.subTest(kind.__name__, **options):
                weight = torch.randn(3, 5, requires_grad=True)
                optimizer = kind([weight], **common, **options)
                weight.grad = torch.randn(3, 5) * 3
                optimizer.step()
                weight.grad = torch.randn(3, 5)
                state = dict(optimizer.state[weight])
                steps = [state.pop("step")] if "step" in state else []
                scaling = []
                if found_inf is not None:
                    scaling = [torch.tensor(4.0), torch.tensor(found_inf)]
                    optimizer.grad_scale, optimizer.found_inf = scaling
                tensors = [weight.detach(), weight.grad, *state.values()]
                before = [tensor.clone() for tensor in steps + tensors + scaling]
                with gir_record.record(self.events, execution_trace=self.execution):
                    optimizer.step()
                # The inputs are in order of first use, and the step is counted up first.
                graph, results = self.graph(), Path(tempfile.mkdtemp(dir=self.folder))
                flags = []
                for i, tensor in enumerate(before):
                    numpy.save(self.folder / f"t{i}.npy", tensor.numpy())
                    flags.append(f"--input=t{i}={self.folder / f't{i}.npy'}")
                harness.run("grun", "-", *flags, "-o", results, stdin=graph)
                for i, tensor in enumerate(tensors, len(steps)):
                    path = results / f"t{i}.new.npy"
                    found = numpy.load(path) if path.exists() else before[i].numpy()
                    numpy.testing.assert_allclose(found, tensor.numpy(), 1e-4, 1e-5)

    def test_joining_finds_frozen_parameters(self):
        model = nn.Sequential(nn.Embedding(50, 16), nn.Linear(16, 64), nn.GELU(), nn.Linear(64, 8))
        model[:2].requires_grad_(False)
        optimizer, tokens = torch.optim.SGD(model[3].parameters(), lr=0.1), torch.arange(50)
        with gir_record.record(self.events, execution_trace=self.execution) as profiler:
            model(tokens).sum().backward()
            optimizer.step()
        profiler.export_chrome_trace(str(self.folder / "chrome.json"))
        (cpu,) = self.report(self.folder / "chrome.json", self.execution)["devices"]
        self.assertEqual(cpu["categories"]["parameter"], sum(p.nbytes for p in model.parameters()))
        self.assertEqual(cpu["categories"], self.report(self.events)["devices"][0]["categories"])

    def test_autocast_and_unknown_ops(self):
        layer, x = nn.Linear(16, 8), torch.randn(4, 16)
        with gir_record.record(self.events, execution_trace=self.execution):
            with torch.autocast("cpu", torch.bfloat16):
                y = layer(x)
            y.float().lgamma().sum().backward()
        done = harness.run("gtensorid", "--emit-gir", self.execution)
        self.assertIn('= "aten::lgamma" ', done.stdout)
        self.assertIn("first aten::lgamma", done.stderr)
        products = [line for line in done.stdout.splitlines() if " = matmul " in line]
        self.assertEqual(Counter("bf16[" in line for line in products), {True: 2})

    def test_two_optimizers_make_one_step(self):
        weight, shift = (torch.randn(n, 4, requires_grad=True) for n in (3, 1))
        optimizers = [torch.optim.SGD([weight], lr=0.1), torch.optim.Adam([shift])]
        with gir_record.record(self.events, execution_trace=self.execution):
            for _ in range(2):
                (torch.randn(2, 3) @ weight + shift).sum().backward()
                for optimizer in optimizers:
                    optimizer.step()
        (cpu,) = self.report(self.events, "--top=100")["devices"]
        self.assertEqual(len(cpu["steps"]), 2)
        state = {row["module"] for row in cpu["largest"] if row["name"] == "exp_avg"}
        self.assertEqual(state, {"Optimizer.step#Adam.step"})
        self.assertEqual(harness.cost("-", stdin=self.graph())["total"]["params"], 16)

    def test_checkpointing_does_not_derail_later_steps(self):
        model = nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 8))
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        checkpoint = harness.peer("torch.utils.checkpoint").checkpoint
        with gir_record.record(self.events, execution_trace=self.execution):
            for _ in range(2):
                checkpoint(model, torch.randn(4, 8), use_reentrant=False).sum().backward()
                optimizer.step()
        products = [line for line in self.graph().splitlines() if " = matmul " in line]
        self.assertEqual(["backward" in line for line in products], [False] * 2 + [True] * 4)

    def test_a_failed_step_is_written_under_its_rank(self):
        with (
            mock.patch.dict(os.environ, RANK="3"),
            self.assertRaisesRegex(KeyboardInterrupt, "stopped"),
            gir_record.record(self.folder / "rank{rank}.jsonl"),
        ):
            kept = torch.ones(1000)
            raise KeyboardInterrupt(f"stopped after {kept.shape}")
        (row,) = self.report(self.folder)["ranks"]
        self.assertEqual((row["file"], row["rank"], row["peak_bytes"]), ("rank3.jsonl", 3, 4000))

    def test_a_profile_without_shapes_is_refused(self):
        with torch.profiler.profile(profile_memory=True, with_stack=True) as profiler:
            torch.ones(1)
        with self.assertRaisesRegex(ValueError, "record_shapes=True"):
            gir_record.write_events(profiler, self.events)


if __name__ == "__main__":
    unittest.main()
