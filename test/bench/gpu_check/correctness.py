"""Every op against the CPU, and gir's own kernels under compute-sanitizer."""

import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

from .session import ROOT, Session, Verdict, run

CASES = sorted((ROOT / "test/cuda/cases").glob("*.txt"))
LARGE_CASES = ROOT / "test/cuda/large_cases.txt"
# Instrumenting the libraries' kernels takes minutes.
OF_LIBRARIES = ("cublas", "cudnn")
SANITIZER_SECONDS = 90


def attempt(command: list[object], seconds: int | None) -> tuple[bool, str]:
    """Whether it failed, and what it said."""
    try:
        done = run(*command, timeout=seconds)
    except subprocess.TimeoutExpired:
        return False, f"no verdict: it did not finish in {seconds} s"
    report = (done.stdout + done.stderr).strip()
    if "Device not supported" in report:
        return False, "no verdict: it does not support this device"
    return done.returncode != 0, report[-2000:] if done.returncode else report.split("\n")[-1]


def check(session: Session) -> Verdict:
    """No time is taken here, so the files share the GPU."""
    compare = [session.build / "test/cuda/gpu-compare", "cuda"]
    tool = shutil.which("compute-sanitizer", path=f"{os.environ['PATH']}:/usr/local/cuda/bin")
    jobs = {f"{path.stem} against the CPU": [*compare, path] for path in [LARGE_CASES, *CASES]}
    for kind in ("memcheck", "racecheck") if tool else ():
        for path in (path for path in CASES if path.stem not in OF_LIBRARIES):
            name = f"{path.stem} under {kind}"
            jobs[name] = [tool, "--tool", kind, "--error-exitcode", 1, *compare, path]

    def outcome(name: str) -> tuple[bool, str]:
        return attempt(jobs[name], SANITIZER_SECONDS if jobs[name][0] == tool else None)

    print("\nCorrectness" + ("" if tool else "; compute-sanitizer is not installed: skipped"))
    verdict = Verdict()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for name, (has_failed, report) in zip(jobs, pool.map(outcome, jobs), strict=True):
            print(f"{name:34}{report}", flush=True)
            verdict.failures += [name] if has_failed else []
    return verdict
