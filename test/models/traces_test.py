"""gtensorid on recorded, public and odd traces, against the figures that come with them."""

import gzip
import json
import pickle
import random
import tempfile
import unittest
from pathlib import Path

import harness

TRACES = harness.shared("traces")
H100 = harness.shared("h100/traces")
RECORDED = sorted(path.name.split(".")[0] for path in TRACES.glob("*.truth.json.gz"))
# What the data's README recovers by joining, of the allocations that there are.
JOINED = {"mlp_sgd": 105, "conv_adam": 467, "transformer": 904}
RENAMED = {"allocs": "allocations"}


def report(*arguments):
    return json.loads(harness.run("gtensorid", "--json", *arguments).stdout)


def gpu(*arguments):
    return next(d for d in report(*arguments)["devices"] if d["device"] == "cuda:0")


def ids(*arguments):
    lines = harness.run("gtensorid", "--ids", *arguments).stdout.splitlines()
    return [(row["allocation_id"], row["id"]) for row in map(json.loads, lines)]


def truth(name):
    return json.loads(gzip.decompress((TRACES / f"{name}.truth.json.gz").read_bytes()))


def events(name):
    return TRACES / f"{name}.events.jsonl.gz"


def pair(name):
    return TRACES / f"{name}.chrome.json.gz", TRACES / f"{name}.et.json.gz"


class Recorded(unittest.TestCase):
    def test_pytorch_ids(self):
        self.assertGreaterEqual(len(RECORDED), 8)
        for name in RECORDED:
            with self.subTest(name):
                expected = list(zip(truth(name)["allocation_id"], truth(name)["id"], strict=True))
                self.assertEqual(ids("--pytorch-ids", events(name)), expected)

    def test_peaks_and_categories(self):
        for name in RECORDED:
            for flags in (["--pytorch-ids"], []):
                with self.subTest(name, flags=flags):
                    (cpu,), expected = report(events(name), *flags)["devices"], truth(name)
                    profile = expected["memory_profile"]
                    self.assertEqual(cpu["allocations"], expected["allocs"])
                    self.assertEqual(cpu["frees"], expected["frees"])
                    self.assertEqual(cpu["peak_growth_bytes"], expected["allocator_peak_bytes"])
                    self.assertEqual(cpu["peak_bytes"], profile["peak_bytes"])
                    self.assertEqual(cpu["baseline_bytes"], profile["preexisting_bytes"])
                    self.assertEqual(cpu["categories"], profile["at_peak"])

    def test_shared_storage_is_one_tensor(self):
        self.assertEqual([tensor for _, tensor in ids(events("shared_storage"))], [0] * 17)

    def test_null_addresses_join_nothing(self):
        theirs, ours = ids("--pytorch-ids", events("inference")), ids(events("inference"))
        groups = {}
        for (allocation, merged), (_, tensor) in zip(theirs, ours, strict=True):
            if tensor is not None:
                groups.setdefault(merged, {})[allocation] = tensor
        largest = max(groups.values(), key=len)
        self.assertEqual(len(set(largest.values())), 19)

    def test_joining(self):
        for name, least in JOINED.items():
            with self.subTest(name):
                found = {
                    allocation for allocation, tensor in ids(*pair(name)) if tensor is not None
                }
                self.assertGreaterEqual(len(found), least)
                # The recorder's file of the same run has the peak that the pair should give.
                (cpu,), profile = report(*pair(name))["devices"], truth(name)["memory_profile"]
                self.assertEqual(cpu["peak_bytes"], profile["peak_bytes"])
                # Outputs, which only the pair has, turn some unknown blocks into temporaries.
                for category in profile["at_peak"].keys() - {"unknown", "temporary"}:
                    self.assertEqual(cpu["categories"][category], profile["at_peak"][category])
                self.assertEqual(report(*reversed(pair(name)))["devices"], [cpu])

    def test_graphs_have_the_matmul_flops_of_a_step(self):
        # A layer takes three products, or two where its input needs no gradient.
        conv1, conv2 = 8 * 32 * 32 * 16 * 27, 8 * 16 * 16 * 32 * 144
        layer = 128 * 64 * (192 + 64 + 256 + 256) + 2 * 16 * 32 * 32 * 16
        expected = {
            "mlp_sgd": 2 * 128 * (2 * 64 * 256 + 3 * 256 * 128 + 3 * 128 * 10),
            "conv_adam": 2 * (2 * conv1 + 3 * conv2 + 3 * 8 * 2048 * 10),
            "transformer": 2 * 3 * (2 * layer + 128 * 64 * 500),
        }
        for name, flops in expected.items():
            for files in (pair(name)[1:], (*pair(name), "--step=1")):
                with self.subTest(files):
                    done = harness.run("gtensorid", "--emit-gir", *files)
                    self.assertEqual(done.stderr, "")
                    total = harness.cost("-", stdin=done.stdout)["total"]
                    self.assertEqual(total["matmul_flops"], flops)
                    parameters = truth(name)["memory_profile"]["at_end"]["gradient"]
                    self.assertEqual(total["param_bytes"], parameters)

    def test_graph_of_an_old_trace(self):
        done = harness.run("gtensorid", "--emit-gir", TRACES / "public/linear_gpu.et.json.gz")
        self.assertIn("records no strides", done.stderr)
        self.assertNotIn("opaque", done.stderr)
        self.assertEqual(done.stdout.count(" = matmul "), 21 + 41)


class OnAGpu(unittest.TestCase):
    def test_joining_agrees_with_the_recorder(self):
        recordings = sorted(H100.glob("*.events.jsonl.gz"))
        self.assertGreaterEqual(len(recordings), 4)
        for path in recordings:
            name = path.name.split(".")[0]
            with self.subTest(name):
                joined = gpu(H100 / f"{name}.chrome.json.gz", H100 / f"{name}.et.json.gz")
                recorded = gpu(path)
                for category, size in recorded["categories"].items():
                    error = abs(joined["categories"][category] - size)
                    self.assertLess(error, recorded["peak_bytes"] / 1000, category)

    def test_a_fused_optimizer_is_not_opaque(self):
        done = harness.run("gtensorid", "--emit-gir", H100 / "llama_expandable.et.json.gz")
        self.assertEqual(done.stderr, "")
        recorded = gpu(H100 / "llama_expandable.events.jsonl.gz")["categories"]["parameter"]
        self.assertEqual(harness.cost("-", stdin=done.stdout)["total"]["param_bytes"], recorded)

    def test_dropout_in_fused_attention_is_said_to_be_left_out(self):
        graph = harness.run("gtensorid", "--emit-gir", H100 / "bert_small.et.json.gz").stdout
        self.assertIn("dropout inside", " ".join(harness.cost("-", stdin=graph)["assumptions"]))

    def test_a_request_too_large_is_not_fragmentation(self):
        device = gpu(H100 / "llama_oom.snapshot.pickle.gz")
        real = json.loads((H100 / "llama_oom.truth.json").read_text())["snapshot"]
        self.assertFalse(device["out_of_memory"]["fragmentation"])
        least = real["peak_allocated"] + device["failed_request_bytes"]
        self.assertTrue(least <= device["out_of_memory"]["needed_bytes"] < 1.01 * least)


class Figures(unittest.TestCase):
    def check(self, path, expected):
        found = report(path)
        if "nodes" in expected:
            found |= found["execution_trace"]
        devices = {device["device"]: device for device in found["devices"]}
        for key, value in expected.items():
            if key != "devices":
                self.assertEqual(found[key], value, key)
                continue
            self.assertEqual(set(devices), set(value))
            for name, figures in value.items():
                self.assertEqual({k: devices[name][RENAMED.get(k, k)] for k in figures}, figures)

    def test_recorded(self):
        for name in JOINED:
            expected = json.loads((TRACES / f"{name}.traces.expected.json").read_text())
            for path, kind in zip(pair(name), ("chrome", "et"), strict=True):
                with self.subTest(path.name):
                    self.check(path, expected[kind])

    def test_public(self):
        paths = sorted(TRACES.glob("public/*.gz"))
        self.assertGreaterEqual(len(paths), 4)
        for path in paths:
            with self.subTest(path.name):
                expected = path.with_name(path.name.split(".")[0] + ".expected.json")
                self.check(path, json.loads(expected.read_text()))

    def test_odd(self):
        cases = sorted(TRACES.glob("odd/*/expected.json"))
        self.assertGreaterEqual(len(cases), 5)
        for case in cases:
            expected = json.loads(case.read_text())
            for name, figures in expected["files"].items():
                with self.subTest(f"{case.parent.name}/{name}"):
                    self.check(case.with_name(name), figures)
                    warnings = harness.run("gtensorid", case.with_name(name)).stderr
                    self.assertEqual("warning" in warnings, expected["warning"])


class Damage(unittest.TestCase):
    FILES = (
        "mlp_sgd.events.jsonl.gz",
        "mlp_sgd.chrome.json.gz",
        "mlp_sgd.et.json.gz",
        "public/transformer_gpu.snapshot.pickle.gz",
    )

    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.path = Path(folder.name) / "trace"

    def test_a_cut_off_file_gives_its_start(self):
        for name in self.FILES:
            packed = (TRACES / name).read_bytes()
            (whole,) = report(TRACES / name)["devices"]
            plain = gzip.decompress(packed)
            # A Chrome trace has its memory events after its ops, and before its Python frames.
            start = plain.find(b"[memory]") + 20_000 if "chrome" in name else len(plain) * 2 // 3
            for data in (plain[:start], gzip.compress(plain[: start + 200], 1)[:-30]):
                with self.subTest(name, size=len(data)):
                    self.path.write_bytes(data)
                    done = harness.run("gtensorid", "--json", self.path)
                    self.assertIn("cut off", done.stderr)
                    (part,) = json.loads(done.stdout)["devices"]
                    self.assertTrue(0 < part["allocations"] < whole["allocations"])

    def test_gzip_members_and_a_bad_checksum_lose_nothing(self):
        plain = gzip.decompress(events("mlp_sgd").read_bytes())
        packed = gzip.compress(plain[:999]) + gzip.compress(plain[999:])
        for data, warns in ((packed + bytes(9), False), (packed[:-8] + bytes(8), True)):
            self.path.write_bytes(data)
            done = harness.run("gtensorid", "--json", self.path)
            self.assertEqual(json.loads(done.stdout), report(events("mlp_sgd")))
            self.assertEqual("the gzip data is damaged" in done.stderr, warns)

    def test_a_damaged_header_loses_no_node(self):
        plain = gzip.decompress(pair("mlp_sgd")[1].read_bytes())
        self.path.write_bytes(plain.replace(b'"pid":', b"[pid", 1))
        self.assertEqual(report(self.path), report(pair("mlp_sgd")[1]))

    def test_random_damage_never_crashes(self):
        generator = random.Random(6)
        for name in self.FILES:
            plain = gzip.decompress((TRACES / name).read_bytes())[:200_000]
            for _ in range(12):
                data = bytearray(plain)
                for _ in range(40):
                    data[generator.randrange(len(data))] = generator.choice(b'0123456789-"{}[],\\')
                self.path.write_bytes(data)
                flag = "--emit-gir" if ".et." in name else "--json"
                done = harness.run("gtensorid", flag, self.path, status=None)
                self.assertIn(done.returncode, (0, 1), done.stderr)

    def test_every_pickle_protocol_gives_the_same(self):
        original = TRACES / self.FILES[3]
        snapshot = pickle.loads(gzip.decompress(original.read_bytes()))
        for protocol in (2, 3, 5):
            self.path.write_bytes(pickle.dumps(snapshot, protocol))
            self.assertEqual(report(self.path), report(original))


if __name__ == "__main__":
    unittest.main()
