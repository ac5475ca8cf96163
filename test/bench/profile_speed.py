"""Times gcost on a 1 GB Chrome trace against Holistic Trace Analysis's temporal breakdown.

Its argument is a Python that has the package HolisticTraceAnalysis. It needs 1 GB in the temporary
folder and 6 GB of memory. Times are CPU time, of whole processes.
"""

import gzip
import multiprocessing
import re
import sys
import tempfile
from pathlib import Path

from measure import BIN, SHARED, median_run, report, run_once

PEER = """
import sys
from hta.trace_analysis import TraceAnalysis
print(TraceAnalysis(trace_dir=sys.argv[1]).get_temporal_breakdown(visualize=False), file=sys.stderr)
"""
# What each copy adds to the number that follows these.
STRIDES = {
    b'"ts": ': 720_000,
    b'"correlation": ': 1_000_000,
    b'"External id": ': 1_000_000,
    b'"id": ': 1_000_000,
    b"ProfilerStep#": 2,
}


def write_long_run(path: Path, size: float) -> None:
    """A real trace of two steps, repeated with later times and new ids."""
    text = gzip.decompress((SHARED / "traces/public/v100_ddp_rank1.chrome.json.gz").read_bytes())
    start, end = text.index(b'"traceEvents": [') + len(b'"traceEvents": ['), text.rindex(b"]")
    pieces = re.split(b"(" + b"|".join(STRIDES) + rb")(\d+)", text[start:end])
    numbers = [
        (int(number), STRIDES[key]) for key, number in zip(pieces[1::3], pieces[2::3], strict=True)
    ]
    with path.open("wb") as file:
        file.write(text[:start])
        for copy in range(round(size / (end - start))):
            pieces[2::3] = [b"%d" % (number + copy * stride) for number, stride in numbers]
            file.write(b"," * (copy > 0) + b"".join(pieces))
        file.write(text[end:])


def main(peer_python: str) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rank1.json")
        # In a process of its own, since a child's peak of memory starts at its parent's.
        writer = multiprocessing.Process(target=write_long_run, args=(path, 1e9))
        writer.start()
        writer.join()
        ours = median_run([BIN / "gcost", path], 5)
        print(f"{path.stat().st_size / 1e9:.2f} GB: ", end="")
        print(f"gcost {ours.cpu_seconds:.2f} s, {ours.peak_mb:.0f} MB", flush=True)
        theirs = run_once([peer_python, "-c", PEER, folder])
    print(f"Holistic Trace Analysis {theirs.cpu_seconds:.1f} s, {theirs.peak_mb:.0f} MB")
    faster = report("times faster", theirs.cpu_seconds / ours.cpu_seconds, at_least=10)
    return report("times less memory", theirs.peak_mb / ours.peak_mb, at_least=20) and faster


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1] if sys.argv[1:] else sys.executable))
