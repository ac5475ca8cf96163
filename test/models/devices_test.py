"""The device table, collectives and calibration, against the measurements in ../shared/gpu."""

import json
import sqlite3
import statistics
import sys
import tempfile
import unittest
from collections import defaultdict
from contextlib import closing
from pathlib import Path

import harness

sys.path.insert(0, str(harness.ROOT / "tools"))
from fitting.cases import read_rows
from fitting.families import collective, matmul

DATA = harness.shared("gpu")
BLOCK = harness.ROOT / "docs/examples/transformer_block.gir"


def joined(cases):
    """One graph with every case's ops. Each names its result %y."""
    inputs, lines = [], []
    for i, case in enumerate(cases):
        head, *body = case.graph.replace("%", f"%c{i}.").splitlines()
        inputs.append(head[head.index("(") + 1 : head.rindex(")")])
        lines += body[:-2]
    results = ", ".join(f"%c{i}.y" for i in range(len(cases)))
    return "\n".join([f"graph @all({', '.join(inputs)}) {{", *lines, f"ret {results}", "}"])


def predict(cases, device):
    report = harness.cost("-", f"--device={device}", "--launch=graph", stdin=joined(cases))
    return [op["fwd"] for op in report["ops"] if op["name"].endswith(".y")]


def median_error(cases, predictions, slowdown=1):
    pairs = zip(cases, predictions, strict=True)
    return statistics.median(abs(p["time_us"] / (c.time_us * slowdown) - 1) for c, p in pairs)


class WithFolder(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.file = self.folder / "gpu.json"


class Table(WithFolder):
    def test_every_figure_is_the_sources(self):
        listed = json.loads(harness.run("gcost", "--list-devices", "--json").stdout)["devices"]
        by_name = {device["name"]: device for device in listed}
        for row in read_rows(DATA / "devices.csv"):
            ours = by_name[row["name"]]
            # The source has the size on the box, and leaves some networks out.
            self.assertAlmostEqual(
                ours["mem_bytes"] / int(row.pop("mem_bytes")), 0.955, delta=0.045
            )
            row["net_bytes_per_s"] = row["net_bytes_per_s"] or str(ours["net_bytes_per_s"] or "")
            self.assertEqual({key: str(ours[key] or "") for key in row}, row)

    def test_a_row_is_a_device_file(self):
        """H200 has no measurements of its own, so under another name it is predicted alike."""
        row = next(row for row in read_rows(DATA / "devices.csv") if row["name"] == "H200")
        self.file.write_text(json.dumps(row | {"name": "mine"}))
        flags = ["--dim=batch=4", "--dim=seq=512", *harness.BARE_STEP]
        mine, theirs = (harness.cost(BLOCK, *flags, f"--device={d}") for d in (self.file, "h200"))
        self.assertEqual((mine["device"], mine["device_bytes"]), ("mine", int(row["mem_bytes"])))
        self.assertAlmostEqual(mine["total"]["time_us"] / theirs["total"]["time_us"], 1, delta=0.02)


class Collectives(WithFolder):
    def test_the_shipped_constants_follow_the_measurements(self):
        """A guard. These rows were fitted; test/bench/collectives.py leaves rows out."""
        by_device = defaultdict(list)
        for case in collective.read(DATA):
            by_device[case.device].append(case)
        errors = defaultdict(list)
        for device, cases in by_device.items():
            as_measured = {"base": device, "measured_network": device == "A100-SXM-80GB"}
            self.file.write_text(json.dumps(as_measured))
            for case, predicted in zip(cases, predict(cases, self.file), strict=True):
                errors[case.clock].append(abs(predicted["time_us"] / case.time_us - 1))
        self.assertEqual(sorted(errors), ["kernel", "loop"])
        for clock, values in errors.items():
            self.assertLess(statistics.median(values), 0.07, clock)


class Calibration(WithFolder):
    def calibrate(self, name, cases, *flags, slowdown=1):
        cache = self.folder / "cache.db"
        harness.run("gcost", "--calibrate", BLOCK, "--device=cuda:99", f"--cache={cache}", status=3)
        rows = [(name, case.graph, case.time_us * slowdown) for case in cases]
        with closing(sqlite3.connect(cache)) as db, db:
            db.executemany("REPLACE INTO measurements VALUES (?,'',?,1,8e10,?,0,0,0)", rows)
        done = harness.run("gcost", "--calibrate", f"--cache={cache}", "-o", self.file, *flags)
        before, after = done.stdout.split("all")[-1].replace("%", "").split()[1:3]
        return float(before) / 100, float(after) / 100, done.stderr

    def halves(self, source, device, clock, series):
        """Up to 200 rows to calibrate on, and as many others."""
        cases = [c for c in source.read(DATA) if (c.device, c.clock) == (device, clock)]
        cases = sorted((c for c in cases if series in c.series), key=lambda c: c.draw)[:400]
        self.assertGreater(len(cases), 50)
        return cases[::2], cases[1::2]

    def test_a_throttled_gpu(self):
        seen, unseen = self.halves(matmul, "H100-SXM", "graph", "bf16")
        as_rated = median_error(unseen, predict(unseen, "h100"))
        before, after, _ = self.calibrate("NVIDIA H100 80GB HBM3", seen, slowdown=1.5)
        self.assertEqual(json.loads(self.file.read_text())["base"], "H100-SXM")
        predictions = predict(unseen, self.file)
        error = median_error(unseen, predictions, 1.5)
        self.assertGreater(before, 0.2)
        self.assertLess(error, as_rated + 0.02)
        self.assertAlmostEqual(after, error, delta=0.03)
        inside = [
            p["time_low_us"] <= 1.5 * c.time_us <= p["time_high_us"]
            for c, p in zip(unseen, predictions, strict=True)
        ]
        self.assertGreater(statistics.mean(inside), 0.75)

    def test_a_gpu_that_gir_does_not_know(self):
        seen, unseen = self.halves(matmul, "L40S", "graph", "bf16")
        messages = self.calibrate("Example X9", seen)[2]
        self.assertIn("gir does not know Example X9", messages)
        self.assertLess(median_error(unseen, predict(unseen, self.file)), 0.15)

    def test_a_network_slower_than_its_datasheet(self):
        seen, unseen = self.halves(collective, "A100-SXM-80GB", "kernel", "all_reduce 2/1")
        before = self.calibrate("NVIDIA A100-SXM4-80GB", seen)[0]
        self.assertGreater(before, 0.5)
        self.assertLess(median_error(unseen, predict(unseen, self.file)), 0.03)


if __name__ == "__main__":
    unittest.main()
