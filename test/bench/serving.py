#!/usr/bin/env python3
"""Compares gcost with published runs of vLLM, SGLang and TensorRT-LLM.

    serving.py [serving|generation] [--match REGEX] [--by COLUMN,...] [--fit] [-v]

Each server has a few overheads, which are fitted to these runs. --fit fits them again with each
model left out in turn, and scores that model with the constants that never saw it. It also prints
the fit to all models, to be compared with those in lib/cost/framework/server.
"""

import argparse
import csv
import json
import os
import re
import subprocess
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
PUBLISHED = Path(os.environ.get("GIR_SHARED", ROOT.parent / "shared")) / "published"
GCOST = Path(os.environ.get("GIR_BIN", ROOT / "build" / "bin")) / "gcost"
OVERHEADS = ("step", "sequence", "kernel", "launch", "request", "wait", "products", "attention")
SLOWDOWNS = OVERHEADS.index("products")
UNITS = ("us",) * 5 + ("",) * 3
# The nudge for each derivative. A fit pays little for moving a few of them.
NUDGES = np.array([200, 5, 0.5, 8, 8000, 2, 1, 0.4])

Row = dict[str, str]
Overheads = Callable[[Row], np.ndarray] | None


@dataclass(frozen=True)
class Table:
    file: str
    load: str  # The column, and the name that --sweep has for it.
    load_flag: str
    figures: dict[str, tuple[str, str, float]]  # By column: its keys in JSON, and its microseconds.
    fitted: tuple[int, ...]  # Of OVERHEADS.


TABLES = {
    "serving": Table(
        "serving.csv",
        "users",
        r" --users \d+",
        {"tpot_ms": ("serving", "tpot_us", 1e3), "ttft_ms": ("serving", "ttft_us", 1e3)},
        (0, 1, 2, 3, 4, 5),
    ),
    "generation": Table(
        "generation_argonne.csv",
        "batch",
        r" --dim batch=\d+",
        {"latency_s": ("total", "time_us", 1e6)},
        (0, 1, 2, 6, 7),
    ),
}


def sweep_of(table: Table, row: Row) -> tuple[str, str]:
    """What the rows that differ only in their load have in common."""
    return row["config"], re.sub(table.load_flag, "", row["flags"])


def cost(table: Table, rows: list[Row], overheads: Overheads) -> dict:
    """One sweep, for rows that differ only in their load. Empty if gcost refuses them."""
    first = rows[0]
    words = [str(GCOST), str(PUBLISHED / "configs" / first["config"]), "--json"]
    words += sweep_of(table, first)[1].split()
    words += [
        "--sweep",
        f"{table.load}=" + ",".join(sorted({r[table.load] for r in rows}, key=int)),
    ]
    if overheads:
        pairs = zip(OVERHEADS, overheads(first), UNITS, strict=True)
        words += [
            "--overheads",
            ",".join(f"{name}={value:.3f}{unit}" for name, value, unit in pairs),
        ]
    done = subprocess.run(words, capture_output=True, text=True, check=False)
    return json.loads(done.stdout) if done.returncode == 0 else {}


def log_errors(table: Table, rows: list[Row], overheads: Overheads = None) -> np.ndarray:
    """By row and figure. NaN where gcost has no answer, or says that the model does not fit."""
    groups = defaultdict(list)
    for index, row in enumerate(rows):
        groups[sweep_of(table, row)].append(index)
    errors = np.full((len(rows), len(table.figures)), np.nan)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        reports = pool.map(lambda g: cost(table, [rows[i] for i in g], overheads), groups.values())
    for group, report in zip(groups.values(), reports, strict=True):
        answers = {str(a["value"]): a for a in report.get("sweep", []) if a["total"]["fits"]}
        for index in group:
            if answer := answers.get(rows[index][table.load]):
                errors[index] = [
                    np.log(answer[part][key] / us / float(rows[index][column]))
                    for column, (part, key, us) in table.figures.items()
                ]
    return errors


def solve(errors: np.ndarray, slopes: np.ndarray, start: np.ndarray) -> np.ndarray:
    """The change, in nudges, with the least absolute error that leaves no overhead below zero.

    A time is nearly linear in the overheads, so `slopes` are of the ratio and not its logarithm."""
    known = np.isfinite(errors) & np.isfinite(slopes).all(axis=-1)
    ratios, slopes = np.exp(errors[known]), slopes[known]
    change = np.zeros(len(start))
    for _ in range(60):
        now = np.maximum(ratios + slopes @ change, 0.05)
        weights = 1 / np.maximum(np.abs(np.log(now)), 0.05)
        gradient = slopes / now[:, None]
        for i in range(len(start)):
            residual = np.log(np.maximum(ratios + slopes @ change, 0.05))
            pull = (weights * gradient[:, i]) @ residual + change[i] / 10
            change[i] -= pull / ((weights * gradient[:, i]) @ gradient[:, i] + 1 / 10)
            change[i] = max(change[i], -start[i])
    return change


def server_of(row: Row) -> str:
    return row["engine"] + (" on AMD" if row["gpu"].startswith("mi") else "")


def fit(table: Table, rows: list[Row], errors: np.ndarray) -> Overheads:
    """Prints each server's overheads, and gives those that a row gets if its model is left out."""
    pairs = {(server_of(row), row["model"]) for row in rows}
    # Each derivative costs every row again, so the fit takes every fourth sweep.
    sweeps = sorted({sweep_of(table, row) for row in rows})[::4]
    taken = [k for k, row in enumerate(rows) if sweep_of(table, row) in sweeps]
    rows, errors = [rows[k] for k in taken], errors[taken]
    shipped = {}
    for row in rows:
        if server_of(row) not in shipped and (report := cost(table, [row], None)):
            shipped[server_of(row)] = np.array(report["serving"]["overheads"])
    slopes = np.zeros((*errors.shape, len(OVERHEADS)))
    for i in table.fitted:
        nudge = NUDGES * (np.arange(len(OVERHEADS)) == i)
        # The last two describe slow libraries, and stay at zero for the others.
        chosen = [k for k, row in enumerate(rows) if i < SLOWDOWNS or shipped[server_of(row)][i]]
        some = [rows[k] for k in chosen]
        nudged = log_errors(table, some, lambda row, n=nudge: shipped[server_of(row)] + n)
        slopes[chosen, :, i] = np.exp(nudged) - np.exp(errors[chosen])

    def fit_without(server: str, model: str | None) -> np.ndarray:
        own = np.array([server_of(row) == server and row["model"] != model for row in rows])
        start = shipped[server]
        return np.maximum(start + NUDGES * solve(errors[own], slopes[own], start / NUDGES), 0)

    for server in shipped:
        found = zip(OVERHEADS, fit_without(server, None), UNITS, strict=True)
        print(
            f"{server}, on all models:",
            ", ".join(f"{n}={value:.3g}{unit}" for n, value, unit in found),
        )
    folds = {pair: fit_without(*pair) for pair in pairs}
    return lambda row: folds[server_of(row), row["model"]]


def summarise(name: str, table: Table, errors: np.ndarray) -> None:
    answered = errors[np.isfinite(errors).all(axis=1)]
    line = f"{name:44} {len(answered):4} of {len(errors):4}"
    for column, logs in zip(table.figures, answered.T, strict=True):
        off = np.exp(logs) - 1
        if len(off):
            line += f"   {column.split('_')[0]}: median {np.median(abs(off)):6.1%}"
            line += f", mean {np.mean(abs(off)):6.1%}, bias {np.median(off):+5.0%}"
    print(line)


def report(table: Table, rows: list[Row], errors: np.ndarray, args: argparse.Namespace) -> None:
    for row, logs in zip(rows, errors, strict=True) if args.verbose else ():
        figures = (f"{row[c]} {np.expm1(e):+.0%}" for c, e in zip(table.figures, logs, strict=True))
        print(row["model"], row["flags"], *figures)
    for columns in args.by or ["engine", "gpu", "model"]:
        keys = np.array([" ".join(row.get(c, "") for c in columns.split(",")) for row in rows])
        for key in sorted(
            set(keys), key=lambda k: [w.zfill(8) if w.isdigit() else w for w in k.split()]
        ):
            summarise(f"  {key}", table, errors[keys == key])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("table", nargs="?", choices=TABLES)
    parser.add_argument("--match", default="", help="only rows whose model or flags have this")
    parser.add_argument("--by", action="append", help="break the errors down by these columns")
    parser.add_argument("--fit", action="store_true", help="leave each model out of a new fit")
    parser.add_argument("-v", "--verbose", action="store_true", help="print every row")
    args = parser.parse_args()
    for name in [args.table] if args.table else TABLES:
        table = TABLES[name]
        with open(PUBLISHED / table.file, newline="") as file:
            rows = [
                r
                for r in csv.DictReader(file)
                if re.search(args.match, f"{r['model']} {r['flags']}")
            ]
        errors = log_errors(table, rows)
        summarise(f"{name}, all models in the fit", table, errors)
        if args.fit:
            errors = log_errors(table, rows, fit(table, rows, errors))
            summarise(f"{name}, each model left out", table, errors)
        report(table, rows, errors, args)


if __name__ == "__main__":
    main()
