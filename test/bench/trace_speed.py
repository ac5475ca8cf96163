"""Times gtensorid on a 1 GB Chrome trace against json.load, and on gir-events against PyTorch's own
memory profile.

Run it with a Python that has torch. An argument, `chrome` or `events`, picks one race. The first
needs 1 GB in the temporary folder and 6 GB of memory.
"""

import gzip
import importlib
import re
import sys
import tempfile
import time
from pathlib import Path

from measure import BIN, ROOT, SHARED, median_run, report, run_once

GTENSORID = [BIN / "gtensorid", "--json"]
STEPS = 20


def write_repeated(path, size):
    """A real trace of two GPU steps, repeated at later times."""
    text = gzip.decompress((SHARED / "traces/public/v100_ddp_rank1.chrome.json.gz").read_bytes())
    start, end = text.index(b'"traceEvents": [') + len(b'"traceEvents": ['), text.rindex(b"]")
    # A time has 16 digits, of which the first 8 stay the same for 100 s.
    (prefix,) = set(re.findall(rb'"ts": (\d{8})\d{8}\b', text))
    with path.open("wb") as file:
        file.write(text[:start])
        for copy in range(round(size / (end - start))):
            later = b'"ts": %d' % (int(prefix) + copy)
            file.write(b"," * (copy > 0) + text[start:end].replace(b'"ts": ' + prefix, later))
        file.write(text[end:])
    return path.stat().st_size


def chrome(folder):
    path = folder / "trace.json"
    quarter_size = write_repeated(path, 0.25e9)
    quarter = median_run([*GTENSORID, path], 5)
    size = write_repeated(path, 1e9)
    ours = median_run([*GTENSORID, path], 5)
    theirs = run_once(
        [sys.executable, "-c", "import json, sys; json.load(open(sys.argv[1]))", path]
    )
    print(f"{size / 1e9:.2f} GB: gtensorid {ours.seconds:.2f} s, {ours.peak_mb:.0f} MB; ", end="")
    print(f"json.load {theirs.seconds:.1f} s, {theirs.peak_mb:.0f} MB")
    growth = ours.seconds / size / (quarter.seconds / quarter_size)
    return [
        report("times faster", theirs.seconds / ours.seconds, at_least=10),
        report("times less memory", theirs.peak_mb / ours.peak_mb, at_least=20),
        report("time for each byte, against a quarter of the size", growth, at_most=1.25),
    ]


def events(folder):
    """gtensorid's time includes starting and reading the file; PyTorch's is one call."""
    sys.path += [str(ROOT / "tools"), str(SHARED / "traces/reference")]
    run_two_steps = importlib.import_module("workloads").transformer()
    path = folder / "events.jsonl"
    with importlib.import_module("gir_record").record(path) as profiler:
        for _ in range(STEPS // 2):
            run_two_steps()
    start = time.perf_counter()
    changes = len(profiler._memory_profile().timeline)
    theirs = time.perf_counter() - start
    ours = median_run([*GTENSORID, path], 11).seconds
    print(f"{STEPS} transformer steps, {changes} changes of memory: ", end="")
    print(f"gtensorid {ours * 1e3:.0f} ms; PyTorch {theirs:.1f} s")
    return [report("times faster", theirs / ours, at_least=100)]


if __name__ == "__main__":
    races = {"chrome": chrome, "events": events}
    with tempfile.TemporaryDirectory() as scratch:
        met = [each for name in sys.argv[1:] or races for each in races[name](Path(scratch))]
    sys.exit(not all(met))
