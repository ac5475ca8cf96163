"""Times searches for a plan against plain runs of gcost on the same model: Llama 3 70B on 512
GPUs, and DeepSeek-V3 on 2048."""

import json
import resource
import sys
import tempfile
from pathlib import Path

from measure import BIN, report, run_once

CONFIG = {
    "model_type": "llama",
    "hidden_size": 8192,
    "intermediate_size": 28672,
    "num_hidden_layers": 80,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "max_position_embeddings": 8192,
    "torch_dtype": "bfloat16",
}
SEARCHES = [
    "--dim seq=4096 --dim batch=1024 --mixed-precision",
    "--dim seq=2048 --dim batch=1536 --mixed-precision --framework megatron",
    "--dim seq=512",
    "--dim seq=2048 --dim batch=3840",
]
# The class's defaults are DeepSeek-V3's sizes.
MIXTURE = {"model_type": "deepseek_v3", "torch_dtype": "bfloat16"}
MIXTURE_SEARCHES = [
    "",
    "--framework megatron --mixed-precision",
    "--framework megatron --mixed-precision --device gb200 --dim seq=4096 --dim batch=15360",
]


def cpu_seconds(command, repeats):
    """The median, in user and system time, which other work on the machine disturbs less."""

    def used():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    times = []
    for _ in range(repeats):
        before = used()
        run_once(command)
        times.append(used() - before)
    return sorted(times)[repeats // 2]


def time_searches(config, devices, searches, at_most):
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder) / "config.json"
        model.write_text(json.dumps(config))
        gcost = [BIN / "gcost", model]
        plain = cpu_seconds([*gcost, "--dim=seq=4096", "--dim=batch=1"], 21)
        print(f"a plain run on {config['model_type']}: {plain * 1e3:.1f} ms")
        met = []
        for flags in searches:
            search = cpu_seconds([*gcost, "--train", f"--plan={devices}", *flags.split()], 1)
            print(f"--plan {devices} {flags}: {search:.2f} s")
            met.append(report("plain runs", search / plain, at_most=at_most))
    return all(met)


def main():
    return all(
        [
            time_searches(CONFIG, 512, SEARCHES, 120),
            time_searches(MIXTURE, 2048, MIXTURE_SEARCHES, 500),
        ]
    )


if __name__ == "__main__":
    sys.exit(not main())
