"""What the benchmarks share: timing a whole process, and printing a figure beside its target."""

import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(os.environ.get("GIR_BIN", ROOT / "build" / "bin"))
SHARED = Path(os.environ.get("GIR_SHARED", ROOT.parent / "shared"))
SECONDS_PER_FILE = 4
# Two files that make onnxruntime run the same kernels still differ by this much in time.
NOISE = 1.03


@dataclass
class Run:
    seconds: float
    peak_mb: float
    cpu_seconds: float


def run_once(command, **options):
    start = time.perf_counter()
    process = subprocess.Popen(
        [str(word) for word in command], stdout=subprocess.DEVNULL, **options
    )
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != 0:
        sys.exit(f"{command[0]} exited with {process.returncode}")
    return Run(seconds, usage.ru_maxrss / 1024, usage.ru_utime + usage.ru_stime)


def median_run(command, repeats, **options):
    runs = sorted((run_once(command, **options) for _ in range(repeats)), key=lambda r: r.seconds)
    return runs[repeats // 2]


def time_in_turns(sessions, inputs):
    """CPU seconds of the fastest run of each onnxruntime session. Turns spread any drift."""
    times = {name: [] for name in sessions}
    while sum(map(sum, times.values())) < SECONDS_PER_FILE * len(sessions):
        for name, session in sessions.items():
            start = time.process_time()
            session.run(None, inputs)
            times[name].append(time.process_time() - start)
    return {name: min(runs) for name, runs in times.items()}


def report(what, figure, *, at_least=None, at_most=None):
    """Prints a ratio beside its target, and returns whether it is met."""
    met = figure >= at_least if at_most is None else figure <= at_most
    target = f"at least {at_least}" if at_most is None else f"at most {at_most}"
    print(f"{what}: {figure:.2f} (target: {target}) {'met' if met else 'MISSED'}")
    return met
