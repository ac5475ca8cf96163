"""The predictions for real traces, against the times in them."""

import gzip
import json
import tempfile
import unittest
from pathlib import Path

import harness
from profile_real_test import work_of_step

H100 = harness.shared("h100/traces")
PUBLIC = harness.shared("traces/public")
NAMES = ("bert", "bert_small", "llama", "llama_expandable")


def path_of(name):
    return H100 / f"{name}.chrome.json.gz"


def events_of(name):
    return json.loads(gzip.decompress(path_of(name).read_bytes()))


def kernels_of_step(events, step):
    return [e for e in work_of_step(events, step)[1] if e["cat"] == "kernel"]


def error_of(trace):
    return abs(trace["predicted_us"] / (trace["measured_us"] - trace["unpriced_us"]) - 1)


class Accuracy(unittest.TestCase):
    def test_h100(self):
        for name in NAMES:
            with self.subTest(name):
                report = harness.cost(path_of(name), "--device=h100")
                trace = report["trace"]
                kernels = kernels_of_step(events_of(name)["traceEvents"], trace["step"])
                real_us = sum(kernel["dur"] for kernel in kernels)
                self.assertAlmostEqual(trace["measured_us"], real_us, delta=0.02 * real_us)
                self.assertLess(trace["unpriced_us"], 0.03 * real_us)
                self.assertAlmostEqual(trace["predicted_us"], real_us, delta=0.08 * real_us)
                self.assertAlmostEqual(report["total"]["time_us"], trace["step_us"], places=3)
                causes = [cause["name"] for cause in trace["causes"]]
                case = json.loads((H100 / f"{name}.truth.json").read_text())["case"]
                self.assertEqual("unfused optimizer" in causes, case["optimizer"] == "adamw")
                # BERT's vocabulary is of 30,522 words.
                self.assertEqual("unaligned sizes" in causes, name.startswith("bert"))

    def test_the_step_without_the_profiler(self):
        """With it, these take 1.5 to 3.5 times as long."""
        for name in NAMES:
            with self.subTest(name):
                real_us = 1e3 * json.loads((H100 / f"{name}.truth.json").read_text())["time_ms"]
                found_us = harness.cost(path_of(name))["trace"]["unprofiled_us"]
                self.assertAlmostEqual(found_us, real_us, delta=0.3 * real_us)

    def test_the_execution_trace_has_the_lists_that_the_profiler_leaves_out(self):
        """BERT's optimizer has more than 30 tensors, which the grids alone must size as well."""
        joined = harness.cost(path_of("bert_small"), H100 / "bert_small.et.json.gz")["trace"]
        alone = harness.cost(path_of("bert_small"))["trace"]
        shapes = [
            next(op["shapes"] for op in trace["ops"] if op["name"] == "aten::_foreach_lerp_")
            for trace in (joined, alone)
        ]
        self.assertEqual(shapes[0], shapes[1])

    def test_a_planted_slow_kernel_is_named_first(self):
        data = events_of("llama_expandable")
        events = [e for e in data["traceEvents"] if e.get("cat") != "gpu_user_annotation"]
        for step in (1, 0):
            slow = next(e for e in kernels_of_step(events, step) if "silu_kernel" in e["name"])
            start = slow["ts"]
            for event in events:
                if event.get("ts", 0) > start:
                    event["ts"] += 3000
                elif event.get("ts", 0) + event.get("dur", 0) > start:
                    event["dur"] += 3000
        report = harness.cost("-", stdin=json.dumps(data | {"traceEvents": events}))
        first = report["trace"]["ops"][0]
        self.assertEqual(first["name"], "aten::silu")
        self.assertAlmostEqual(first["gain_us"], 3000, delta=50)

    def test_a_kernel_that_overlaps_the_next_is_named(self):
        data = events_of("llama_expandable")
        kernels = kernels_of_step(data["traceEvents"], 1)
        next(e for e in kernels if "silu_kernel" in e["name"])["dur"] = 9000
        overrun = harness.cost("-", stdin=json.dumps(data))["trace"]["overrun"]
        self.assertEqual((overrun["name"], overrun["recorded_us"]), ("aten::silu", 9000))

    def test_a_calibration_on_the_llamas_improves_the_berts(self):
        with tempfile.TemporaryDirectory() as folder:
            mine = Path(folder) / "mine.json"
            harness.run("gcost", *map(path_of, NAMES[2:]), "--calibrate", "-o", mine)
            before, after = (
                sum(error_of(harness.cost(path_of(name), *flags)["trace"]) for name in NAMES[:2])
                for flags in ([], [f"--device={mine}"])
            )
        self.assertLess(after, before)

    def test_a_v100_without_strides_or_values(self):
        trace = harness.cost(PUBLIC / "v100_resnet50_2021.chrome.json.gz")["trace"]
        self.assertLess(trace["unpriced_us"], 0.03 * trace["measured_us"])
        self.assertLess(error_of(trace), 0.1)

    def test_a_v100_without_shapes(self):
        path = PUBLIC / "v100_ddp_rank1.chrome.json.gz"
        report = harness.cost(path, "--device=a100", "--launch=graph")
        trace = report["trace"]
        self.assertGreater(trace["unpriced_us"], 0.9 * trace["measured_us"])
        # An A100 has 1.25 times the f32 rate, and 2.3 times the bandwidth.
        self.assertTrue(1.2 < trace["measured_us"] / report["total"]["time_us"] < 2.3)


if __name__ == "__main__":
    unittest.main()
