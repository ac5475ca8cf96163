"""Holds gcost to the published training runs of ../shared/published, each with its own flags.

It fails if a target is missed, or if gcost refuses a row. With --fit it finds the three constants
that were fitted to these runs, and gives the errors with each model left out of that fit.

Three tables' flags leave out the software or the network that ran. Each is costed with its own
flags and with those named, and both are printed. The exit status and the fit follow the second.
"""

import argparse
import csv
import itertools
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from measure import BIN, SHARED, report

DATA = SHARED / "published"
Row = dict[str, str]
Constants = dict[str, float]
# Those of lib/cost/model/step.c, the tables that they act on, and how far a fit may move each.
FITTED = {
    "blackwell_power": 1.9,
    "module_host_us": 110,
    "expert_host_us": 20,
}
FITTED_TABLES = ("simumax", "megatron_bridge")
REACH = {
    "blackwell_power": 1.15,
    "module_host_us": 1.6,
    "expert_host_us": 1.6,
}
# What a table's flags say, and what they would say to name what ran. NVIDIA's B200s were DGX
# systems, with cards of 400 Gb/s.
NAMED = {
    "megatron_bridge": ("--device b200", "--device b200 --network 400Gb/s"),
    "llm_foundry": ("--framework pytorch", "--framework pytorch --attention triton"),
    "nanotron": ("--framework megatron", "--framework nanotron"),
}
# For each measured column, gcost's key and how many of its units make one of the column's.
KEYS = {
    "step_s": ("time_us", 1e6),
    "allocated_bytes": ("allocated_bytes", 1),
    "reserved_bytes": ("reserved_bytes", 1),
}


@dataclass
class Run:
    row: Row
    cost: Any

    @property
    def fits(self) -> bool:
        return self.cost["total"]["fits"]

    def error(self, column: str) -> float | None:
        key, unit = KEYS[column]
        real = self.row.get(column)
        return 100 * (self.cost["total"][key] / (unit * float(real)) - 1) if real else None


def member(text: str, key: str) -> Any:
    """The megabytes of ops would take as long to parse as to cost."""
    value = text.partition(f'"{key}":')[2].lstrip()
    return json.JSONDecoder().raw_decode(value)[0] if value else None


def cost_row(row: Row, constants: Constants) -> Run | None:
    # A sweep of one value has the same figures, and spends no time on ways to make a step fit.
    is_advised = row["table"] == "megatron_bridge" and not constants
    batch = "--dim batch=" if is_advised else "--sweep batch="
    flags = row["flags"].replace("--dim batch=", batch).split()
    with tempfile.NamedTemporaryFile("w", suffix=".json") as device:
        if constants:
            gpu = {"base": row["gpu"], "constants": {"step": constants}}
            json.dump(gpu, device)
            device.flush()
            flags[flags.index("--device") + 1] = device.name
        command = [str(BIN / "gcost"), row["config"], *flags, "--json"]
        answer = subprocess.run(
            command, cwd=DATA / "configs", capture_output=True, text=True, check=False
        )
    if answer.stdout:
        return Run(row, {key: member(answer.stdout, key) for key in ("total", "advice")})
    print(f"  {label(row)} refused: {answer.stderr.partition('error: ')[2][:80].strip()}")
    return None


def cost_rows(rows: list[Row], constants: Constants) -> list[Run]:
    """Releases repeat their flags."""
    distinct = {(row["config"], row["flags"]): row for row in rows}
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        runs = pool.map(lambda row: cost_row(row, constants), distinct.values())
        answers = dict(zip(distinct, runs, strict=True))
    return [Run(row, run.cost) for row in rows if (run := answers[row["config"], row["flags"]])]


def label(row: Row) -> str:
    words = [row.get(key, "") for key in ("model", "release", "gpu", "matmul", "fsdp_precision")]
    axes = ("dp", "tp", "pp", "cp", "ep", "interleave", "zero", "checkpoint")
    words += [f"{key}{row[key]}" for key in axes if row.get(key, "0") != "0"]
    words = [word for word in words if word and not re.fullmatch("(.p|interleave)1", word)]
    return " ".join([*words, f"{row['batch']}/{row['micro_batch']}x{row['seq']}"])


def print_run(run: Run) -> None:
    errors = " ".join(f"{e:+6.1f}" for e in map(run.error, KEYS) if e is not None)
    needed = run.cost["total"]["needed_bytes"] / 2**30
    is_wrong = run.fits != (run.row.get("fits", "1") == "1")
    verdict = ("fits" if run.fits else "does not fit") if is_wrong else ""
    print(f"  {label(run.row):84} {errors} {needed:6.1f} GiB {verdict}")


def errors_of(runs: list[Run], column: str) -> list[float]:
    return [error for run in runs if (error := run.error(column)) is not None]


def print_groups(runs: list[Run], column: str) -> None:
    groups: dict[str, list[float]] = defaultdict(list)
    for run in runs:
        groups[run.row[column]] += errors_of([run], "step_s")
    for name, errors in sorted(groups.items()):
        if errors:
            size, bias = statistics.mean(map(abs, errors)), statistics.mean(errors)
            print(f"  {name:28} {len(errors):4} steps, mean error {size:4.1f}%, bias {bias:+5.1f}%")


def check_error(runs: list[Run], column: str, target: float) -> bool:
    error = statistics.mean(map(abs, errors_of(runs, column)))
    return report(f"{column}, mean error in %", error, at_most=target)


def check_llm_foundry(runs: list[Run]) -> list[bool]:
    misfits = sum(not run.fits for run in runs)
    return [check_error(runs, "step_s", 10), report("said not to fit", misfits, at_most=0)]


def check_simumax(runs: list[Run]) -> list[bool]:
    return [check_error(runs, "step_s", 5), check_error(runs, "allocated_bytes", 2)]


def check_megatron_bridge(runs: list[Run]) -> list[bool]:
    """Some of its runs recompute or offload, which the table does not say. Times are as given."""
    misfits = [run for run in runs if not run.fits]
    print(f"fit only with the savings that gcost advises: {len(misfits)}")
    print_groups(runs, "release")
    hopeless = sum(not run.cost["advice"] for run in misfits)
    return [check_error(runs, "step_s", 12), report("given no way to fit", hopeless, at_most=0)]


def check_nanotron(runs: list[Run]) -> list[bool]:
    wrong = [run.fits for run in runs if run.fits != (run.row["fits"] == "1")]
    print(f"wrongly said to fit: {sum(wrong)}; wrongly said not to: {len(wrong) - sum(wrong)}")
    if errors := errors_of(runs, "step_s"):
        print(f"step_s of {len(errors)} runs: mean error {statistics.mean(map(abs, errors)):.1f}%")
    return [report("verdicts right, in %", 100 - 100 * len(wrong) / len(runs), at_least=95)]


CHECKS: dict[str, Callable[[list[Run]], list[bool]]] = {
    "llm_foundry": check_llm_foundry,
    "simumax": check_simumax,
    "megatron_bridge": check_megatron_bridge,
    "nanotron": check_nanotron,
}


def read_rows(table: str, pattern: str) -> list[Row]:
    with open(DATA / f"{table}.csv", newline="") as file:
        rows = [{"table": table, **row} for row in csv.DictReader(file)]
    return [row for row in rows if re.search(pattern, " ".join(row.values()))]


def check_rows(table: str, rows: list[Row], verbose: bool) -> bool:
    runs = cost_rows(rows, {})
    for run in runs if verbose else []:
        print_run(run)
    print_groups(runs, "model")
    print_groups(runs, "gpu")
    return bool(runs) and all(CHECKS[table](runs)) and len(runs) == len(rows)


def with_names(rows: list[Row]) -> list[Row]:
    return [{**r, "flags": r["flags"].replace(*NAMED.get(r["table"], ("", "")))} for r in rows]


def check_table(table: str, rows: list[Row], verbose: bool) -> bool:
    print(f"{table}, {len(rows)} runs, with the table's flags")
    met = check_rows(table, rows, verbose)
    if table not in NAMED:
        return met
    print(f"{table} again, with {NAMED[table][1]}; the exit status follows these")
    return check_rows(table, with_names(rows), verbose)


def fit(rows: list[Row]) -> None:
    """Each constant is tried at both ends of its reach, and their effects are taken to add."""
    runs = cost_rows(rows, FITTED)
    rows, errors = [run.row for run in runs], errors_of(runs, "step_s")
    ends = {
        (name, side): errors_of(
            cost_rows(rows, {**FITTED, name: value * REACH[name] ** side}), "step_s"
        )
        for name, value in FITTED.items()
        for side in (-1, 1)
    }

    def sizes_at(moves: tuple[float, ...]) -> list[float]:
        moved = list(errors)
        for name, move in zip(FITTED, moves, strict=True):
            for i, end in enumerate(ends[name, 1 if move > 0 else -1]):
                moved[i] += abs(move) * (end - errors[i])
        return [abs(error) for error in moved]

    steps = [i / 3 for i in range(-3, 4)]
    grid = {moves: sizes_at(moves) for moves in itertools.product(steps, repeat=len(FITTED))}

    def best_without(model: str) -> tuple[float, ...]:
        kept = [i for i, row in enumerate(rows) if row["model"] != model]
        return min(grid, key=lambda moves: sum(grid[moves][i] for i in kept))

    for (name, value), move in zip(FITTED.items(), best_without(""), strict=True):
        print(f"{name}: {value * REACH[name] ** move:.3g} (now {value})")
    best = {model: best_without(model) for model in {row["model"] for row in rows}}
    for table in sorted({row["table"] for row in rows}):
        sizes = [grid[best[row["model"]]][i] for i, row in enumerate(rows) if row["table"] == table]
        print(f"{table}, each model left out: mean error {statistics.mean(sizes):.2f}%")


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="only the rows that match")
    parser.add_argument("-v", action="store_true", help="print every run")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take one row in N")
    parser.add_argument("--fit", action="store_true", help="fit, and leave each model out")
    arguments = parser.parse_args()
    if not DATA.is_dir():
        sys.exit(f"{DATA} is missing")
    tables = {table: read_rows(table, arguments.pattern)[:: arguments.every] for table in CHECKS}
    if arguments.fit:
        fit(with_names([row for table in FITTED_TABLES for row in tables[table]]))
        return True
    met = [check_table(table, rows, arguments.v) for table, rows in tables.items() if rows]
    return bool(met) and all(met)


if __name__ == "__main__":
    sys.exit(not main())
