"""The memory of real runs on an H100, under torch.compile, with Liger and with accumulation."""

import csv
import shlex
import unittest

import harness

RUNS = harness.shared("h100/runs.csv")


class RealRuns(unittest.TestCase):
    def check(self, figure, is_chosen, delta):
        with RUNS.open() as file:
            runs = [run for run in csv.DictReader(file) if is_chosen(run)]
        self.assertTrue(runs)
        for run in runs:
            with self.subTest(run["id"]):
                flags = ["--device=h100", *shlex.split(run["flags"])]
                total = harness.cost(RUNS.parent / "models" / run["model"], *flags)["total"]
                self.assertAlmostEqual(total[figure] / int(run[figure]), 1, delta=delta)

    def test_allocated_bytes(self):
        self.check(
            "allocated_bytes", lambda r: r["group"] == "compile" or "--liger" in r["flags"], 0.02
        )

    def test_accumulated_gradients_stay_in_their_blocks(self):
        self.check("reserved_bytes", lambda r: "--micro-batch" in r["flags"], 0.01)


if __name__ == "__main__":
    unittest.main()
