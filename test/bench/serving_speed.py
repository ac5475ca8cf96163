#!/usr/bin/env python3
"""Times gcost --serve against `aiconfigurator cli estimate`, in the CPU time of whole processes.

    serving_speed.py PATH/TO/aiconfigurator

Install the peer in an environment of its own, with `pip install aiconfigurator`.
"""

import resource
import subprocess
import sys

from measure import BIN, SHARED, report, run_once

CONFIGS = SHARED / "published" / "configs"
LENGTHS = "--serve --framework trtllm --input-tokens 4000 --output-tokens 500"
ANSWER = f"{LENGTHS} --device h100 --mesh tp=2 --users 32"
SEARCH = f"{LENGTHS} --device h200 --weights fp8 --plan 8 --budget ttft=1s,tpot=50ms"
ESTIMATE = (
    "cli estimate --model-path Qwen/Qwen3-32B --system h100_sxm --backend trtllm "
    "--isl 4000 --osl 500 --batch-size 32 --tp-size 2"
)


def cpu_seconds(command: list, repeats: int) -> float:
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    for _ in range(repeats):
        run_once(command, stderr=subprocess.DEVNULL)
    return (sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before) / repeats


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    peer = cpu_seconds([sys.argv[1], *ESTIMATE.split()], 1)
    answer = cpu_seconds([BIN / "gcost", CONFIGS / "qwen3-32b.json", *ANSWER.split()], 20)
    search = cpu_seconds([BIN / "gcost", CONFIGS / "deepseek-v3.json", *SEARCH.split()], 2)
    print(f"aiconfigurator {peer:.2f} s; gcost {1e3 * answer:.1f} ms, and {search:.2f} s to search")
    met = [
        report("one answer, times faster", peer / answer, at_least=200),
        report("a search, times faster than the one estimate", peer / search, at_least=1),
    ]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
