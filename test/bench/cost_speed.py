"""Times gcost on Llama 3 8B against PyTorch's FlopCounterMode and MemTracker, as whole processes.

Run it with a Python that has torch and transformers. Each peer runs once, since it takes seconds;
gcost's time is the median of its runs. Exits with 1 if a ratio misses its target.
"""

import resource
import statistics
import subprocess
import sys
import time
from pathlib import Path

sys.dont_write_bytecode = True
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "models"))
import harness  # noqa: E402

RUNS = 21
RACES = [
    ("flops", ["--dim", "batch=2", "--dim", "seq=4096"], 300),
    ("memtracker", ["--train", "--max", "batch", "--dim", "seq=512"], 100),
]


def clocks():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.perf_counter(), usage.ru_utime + usage.ru_stime


def seconds(command, runs):
    """The median wall and CPU time of a process."""
    samples = []
    for _ in range(runs):
        before = clocks()
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        samples.append([end - start for start, end in zip(before, clocks(), strict=True)])
    return [statistics.median(column) for column in zip(*samples, strict=True)]


def main():
    model = harness.shared("onnx/models/llama3-8b.dynamo23.onnx")
    peers = harness.shared("onnx/reference/peers.py")
    missed = False
    for peer, flags, target in RACES:
        if sys.argv[1:] and peer not in sys.argv[1:]:
            continue
        theirs = seconds([sys.executable, "-B", peers, peer, "llama3-8b"], 1)
        ours = seconds([harness.BIN / "gcost", model, *flags], RUNS)
        print(f"gcost {' '.join(flags)} against {peer}; the target is {target} times")
        for clock, our, their in zip(("wall", "CPU"), ours, theirs, strict=True):
            print(f"  {clock:4} {our * 1e3:7.1f} ms {their:7.2f} s {their / our:7.0f} times")
        missed |= theirs[1] / ours[1] < target
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
