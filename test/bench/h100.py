"""Holds gcost to the real runs of ../shared/h100, each with its own flags.

It fails if a target is missed, or if gcost refuses a row.
"""

import argparse
import csv
import json
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from h100_kernels import compare_kernels
from measure import BIN, SHARED, report

DATA = SHARED / "h100"
# A run is host-bound if its kernels fill less than this share of the step.
BUSY_SHARE = 0.9
Row = dict[str, str]


@dataclass
class Run:
    row: Row
    cost: Any

    @property
    def group(self) -> str:
        busy = float(self.row["kernel_us"] or "inf") / float(self.row["time_us"])
        return (
            "host-bound"
            if self.row["group"] == "eager" and busy < BUSY_SHARE
            else self.row["group"]
        )

    def predicted(self, key: str) -> float:
        """The real ranks ran without communication."""
        is_rank = key.startswith("time") and self.row["group"] == "ranks"
        return self.cost["total"][key] - (self.cost["plan"]["exposed_comm_us"] if is_rank else 0)

    def error(self, key: str) -> float | None:
        return 100 * (self.predicted(key) / float(self.row[key]) - 1) if self.row[key] else None

    def is_in_range(self) -> bool:
        real = float(self.row["time_us"])
        return self.predicted("time_low_us") <= real <= self.predicted("time_high_us")


def gcost(row: Row, *more: str, device: str = "h100") -> subprocess.CompletedProcess[str]:
    command = [str(BIN / "gcost"), row["model"], "--device", device, *row["flags"].split(), *more]
    return subprocess.run(command, cwd=DATA / "models", capture_output=True, text=True, check=False)


def read_rows(table: str, pattern: str) -> list[Row]:
    with open(DATA / table, newline="") as file:
        return [row for row in csv.DictReader(file) if re.search(pattern, " ".join(row.values()))]


def cost_rows(rows: list[Row], devices: dict[str, str] | None = None) -> list[Run]:
    """`devices` has a device file for each model."""
    runs = []
    for row in rows:
        answer = gcost(row, "--json", device=devices[row["model"]] if devices else "h100")
        if answer.stdout:
            runs.append(Run(row, json.loads(answer.stdout)))
        else:
            cause = answer.stderr.partition("error: ")[2].partition("\n")[0]
            print(f"  {row['id']:32} refused: {cause[:80]}")
    return runs


def cost_left_out(rows: list[Row]) -> list[Run]:
    from h100_left_out import write_device_files  # Only this needs NumPy.

    with tempfile.TemporaryDirectory() as folder:
        return cost_rows(rows, write_device_files(Path(folder), rows))


def print_runs(runs: list[Run]) -> None:
    print(f"  {'error in %':43} {'time':>6} {'alloc':>6} {'reserv':>6}  kernels (real)")
    for run in runs:
        errors = (run.error(key) for key in ("time_us", "allocated_bytes", "reserved_bytes"))
        shown = " ".join(" " * 6 if error is None else f"{error:+6.1f}" for error in errors)
        kernels = f"{run.cost['total']['kernels']} ({run.row['launches'] or '?'})"
        print(f"  {run.row['id']:32} {run.group:10} {shown}  {kernels:14} {run.row['flags']}")


Average = Callable[[list[float]], float]
UNCOMPILED = ("eager", "host-bound", "tuning")
TARGETS: list[tuple[str, tuple[str, ...], Average, float]] = [
    ("time_us", ("eager",), statistics.mean, 4),
    ("time_us", ("tuning",), statistics.mean, 8),
    ("time_us", ("compile",), statistics.median, 10),
    ("time_us", ("host-bound",), statistics.mean, 20),
    ("time_us", ("ranks",), statistics.mean, 8),
    ("allocated_bytes", UNCOMPILED, statistics.mean, 1),
    ("reserved_bytes", UNCOMPILED, statistics.median, 2),
    ("allocated_bytes", ("compile",), statistics.median, 5),
    ("allocated_bytes", ("ranks",), statistics.mean, 2),
]


def check_runs(runs: list[Run]) -> bool:
    met = True
    for key, groups, average, target in TARGETS:
        errors = (run.error(key) for run in runs if run.group in groups)
        sizes = [abs(error) for error in errors if error is not None]
        if sizes:
            what = f"{key} of {len(sizes)} runs ({', '.join(groups)}), worst {max(sizes):.1f}%"
            met &= report(f"{what}, {average.__name__} error in %", average(sizes), at_most=target)
    if runs:
        held = 100 * statistics.mean(run.is_in_range() for run in runs)
        met &= report("runs within the stated range, in %", held, at_least=80)
        low, high = (
            statistics.median(run.predicted(key) / run.predicted("time_us") for run in runs)
            for key in ("time_low_us", "time_high_us")
        )
        print(f"  the median range is {low:.2f} to {high:.2f} times the prediction")
        misfits = sum(not run.cost["total"]["fits"] for run in runs)
        met &= report("runs said not to fit", misfits, at_most=0)
    return met


def check_limits(runs: list[Run]) -> bool:
    too_large = too_small = 0
    for run in runs:
        found, real = run.cost["max"]["value"], int(run.row["largest_batch"])
        too_large += found > real
        too_small += real - found > max(1, 0.03 * real)
        print(f"  {run.row['id']:32} --max gives {found}; the largest that ran is {real}")
    met = report("limits too large", too_large, at_most=0)
    return report("limits too small by over one sample and 3%", too_small, at_most=0) and met


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="only the rows that match")
    parser.add_argument("-v", action="store_true", help="print every run")
    parser.add_argument("--kernels", action="store_true", help="compare each run's kernels")
    parser.add_argument("--left-out", action="store_true", help="refit without each model in turn")
    arguments = parser.parse_args()
    if not DATA.is_dir():
        sys.exit(f"{DATA} is missing")

    rows = read_rows("runs.csv", arguments.pattern)
    runs = cost_left_out(rows) if arguments.left_out else cost_rows(rows)
    if arguments.v:
        print_runs(runs)
    for row in (run.row for run in runs if arguments.kernels and run.row["kernel_us"]):
        print(f"\n{row['id']} {row['flags']}")
        tasks = gcost(row, "--csv", "/dev/stdout", "-o", "/dev/null").stdout
        compare_kernels(DATA / "kernels" / f"{row['id']}.jsonl.gz", tasks)
    met = check_runs(runs) and len(runs) == len(rows)

    rows = read_rows("limits.csv", arguments.pattern)
    runs = cost_rows(rows)
    return (not runs or check_limits(runs)) and met and len(runs) == len(rows)


if __name__ == "__main__":
    sys.exit(not main())
