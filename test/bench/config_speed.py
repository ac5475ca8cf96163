"""Times large configs against small ones: a training step, and the plain report.

Each time is the median of whole processes, run in turns.
"""

import json
import statistics
import sys
import tempfile
from pathlib import Path

from measure import BIN, ROOT, report, run_once

sys.path.append(str(ROOT / "test" / "models"))
from published_configs import LLAMA_405B

EXAMPLES = ROOT / "docs/examples"
TRAINING = ["--train", "--dim", "batch=1", "--dim", "seq=8192"]
DEEPSEEK_V3 = {
    "model_type": "deepseek_v3",
    "dtype": "bfloat16",
    "max_position_embeddings": 163840,
    "quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]},
}
REPEATS = 51


def compare(name: str, keys: dict, small: Path, flags: list[str], at_most: float) -> bool:
    with tempfile.NamedTemporaryFile("w", suffix=".json") as config:
        json.dump(keys, config)
        config.flush()
        rounds = [
            [run_once([BIN / "gcost", model, *flags]).seconds for model in (config.name, small)]
            for _ in range(REPEATS)
        ]
    long, short = map(statistics.median, zip(*rounds, strict=True))
    print(f"{name}: {long * 1e3:.1f} ms; {small.name}: {short * 1e3:.2f} ms")
    return report("times as long", long / short, at_most=at_most)


if __name__ == "__main__":
    met = [
        compare("Llama 3.1 405B", LLAMA_405B, EXAMPLES / "transformer_block.gir", TRAINING, 20),
        compare("DeepSeek-V3", DEEPSEEK_V3, EXAMPLES / "llama3-8b.json", [], 5),
    ]
    sys.exit(not all(met))
