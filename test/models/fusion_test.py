"""The memory of real runs on an H100, under torch.compile and with Liger."""

import csv
import shlex
import unittest

import harness

RUNS = harness.shared("h100/runs.csv")


class RealRuns(unittest.TestCase):
    def test_allocated_bytes(self):
        with RUNS.open() as file:
            runs = [
                run
                for run in csv.DictReader(file)
                if run["group"] == "compile" or "--liger" in run["flags"]
            ]
        self.assertTrue(runs)
        for run in runs:
            with self.subTest(run["id"]):
                flags = ["--device=h100", *shlex.split(run["flags"])]
                total = harness.cost(RUNS.parent / "models" / run["model"], *flags)["total"]
                ratio = total["allocated_bytes"] / int(run["allocated_bytes"])
                self.assertAlmostEqual(ratio, 1, delta=0.02)


if __name__ == "__main__":
    unittest.main()
