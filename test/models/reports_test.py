"""The CSV, the timeline and the diff add up to the JSON report, and a chart ends as PyTorch's."""

import csv
import gzip
import io
import json
import re
import unittest

from harness import cost, run, shared

MODELS, TRACES = shared("onnx/models"), shared("traces")
MODEL = MODELS / "gpt2.default.onnx"
STEP = ["--dim=batch=2", "--dim=seq=256", "--optimizer=adam", "--checkpoint"]


def page_data(*arguments):
    page = run("gtensorid", *arguments, "--html=-").stdout
    return json.loads(re.search(r'id="data">(.*?)</script>', page, re.DOTALL)[1])


def nanoseconds(event):
    start = round(event["ts"] * 1000)
    return start, start + round(event["dur"] * 1000)


class Reports(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.report = cost(MODEL, *STEP)
        cls.total = cls.report["total"]

    def test_csv_adds_up(self):
        rows = list(csv.DictReader(io.StringIO(run("gcost", MODEL, *STEP, "--csv=-").stdout)))
        for key in ["flops", "bytes_moved"]:
            self.assertEqual(sum(int(row[key]) for row in rows), self.total[key])
        self.assertEqual(max(int(row["alive_bytes"]) for row in rows), self.total["peak_bytes"])
        timed = [row for row in rows if row["time_source"] == "predicted"]
        for phase, expected in self.report["phase_time_us"].items():
            times = [
                float(r["time_us"]) + float(r["wait_us"]) for r in timed if r["phase"] == phase
            ]
            self.assertAlmostEqual(sum(times) / expected, 1, delta=0.01)

    def test_timeline_adds_up_and_nests(self):
        events = json.loads(run("gcost", MODEL, *STEP, "--perfetto=-").stdout)["traceEvents"]
        titles = {e["tid"]: e["args"]["name"] for e in events if e["ph"] == "M"}
        self.assertTrue(all("predicted" in title for title in titles.values()))
        tracks = {
            title.split()[0]: [e for e in events if e["ph"] == "X" and e["tid"] == tid]
            for tid, title in titles.items()
        }
        rows = csv.DictReader(run("gcost", MODEL, *STEP, "--csv=-").stdout.splitlines())
        self.assertEqual(len(tracks["ops"]), sum(float(row["time_us"]) > 0 for row in rows))
        self.assertAlmostEqual(
            nanoseconds(tracks["ops"][-1])[1] / 1e3 / self.total["time_us"], 1, 2
        )
        self.assertEqual({e["name"] for e in tracks["phases"]}, set(self.report["phase_time_us"]))
        levels = [e["args"]["bytes"] for e in events if e["name"] == "memory"]
        self.assertEqual(max(levels), self.total["peak_bytes"])

        # As a viewer stacks them, the modules around each op must spell its scope.
        slices = tracks["modules"] + tracks["ops"]
        slices.sort(key=lambda e: (nanoseconds(e)[0], -nanoseconds(e)[1], e["tid"]))
        stack = []
        for event in slices:
            start, end = nanoseconds(event)
            stack = [outer for outer in stack if nanoseconds(outer)[1] > start]
            self.assertTrue(all(end <= nanoseconds(outer)[1] for outer in stack))
            if "phase" in event["args"]:
                self.assertEqual(".".join(e["name"] for e in stack), event["args"]["scope"])
            else:
                stack.append(event)

    def test_diff_adds_up(self):
        other = MODELS / "resnet50.dynamo.onnx"
        diff = cost(MODEL, "--diff", other, *STEP[:3])
        before, after = cost(MODEL, *STEP[:3])["total"], cost(other, STEP[0], STEP[2])["total"]
        self.assertEqual([diff["before"]["total"], diff["after"]["total"]], [before, after])
        for key in ["time_us", "flops", "bytes_moved", "kernels", "params", "saved_bytes"]:
            change = after[key] - before[key]
            self.assertAlmostEqual(diff["change"][key], change, 3)
            for rows in [diff["by_op"], diff["by_module"]]:
                self.assertAlmostEqual(sum(row["change"][key] for row in rows), change, 3)

    def test_a_limit_from_the_report_passes(self):
        limits = f"time={self.total['time_us']}us,memory={self.total['needed_bytes']}"
        run("gcost", MODEL, *STEP, "--budget", limits)
        run("gcost", MODEL, *STEP, f"--budget=time={self.total['time_us'] * 0.999999}us", status=1)

    def test_charts_start_and_end_as_pytorchs(self):
        for name in ["mlp_sgd", "conv_adam", "transformer", "inference", "inplace_views"]:
            with self.subTest(name), gzip.open(TRACES / f"{name}.truth.json.gz") as file:
                truth = json.load(file)["memory_profile"]
                (memory,) = page_data(TRACES / f"{name}.events.jsonl.gz")["memories"]
                samples = memory["samples"]
                self.assertEqual(samples[0][2], truth["preexisting_bytes"])
                at_end = dict(zip(memory["categories"], samples[-1][5:], strict=True))
                self.assertEqual(at_end, truth["at_end"])
                self.assertEqual([s for s in samples if sum(s[5:]) != s[2]], [])

    def test_matmul_flops_of_a_trace(self):
        """The graph of one step has its own way to them, from the execution trace alone."""
        files = [TRACES / "mlp_sgd.chrome.json.gz", TRACES / "mlp_sgd.et.json.gz"]
        (table,) = [table for table in page_data(*files)["tables"] if table["id"] == "matmuls"]
        step = cost("-", stdin=run("gtensorid", files[1], "--emit-gir").stdout)
        steps = len(json.loads(run("gtensorid", *files, "--json").stdout)["devices"][0]["steps"])
        self.assertEqual(
            sum(row[4] for row in table["rows"]), steps * step["total"]["matmul_flops"]
        )


if __name__ == "__main__":
    unittest.main()
