"""gcost --measure against real training steps of three small models, with random weights."""

import importlib.util
import json
import statistics
import time
from typing import Any, NamedTuple

from .session import Session, Verdict, cell, print_row

TOLERANCE = 0.05
WARM_STEPS, TIMED_STEPS = 6, 9


class Model(NamedTuple):
    config: dict[str, Any]
    batch: int
    seq: int


DECODER = {
    "vocab_size": 32000,
    "hidden_size": 2048,
    "num_attention_heads": 16,
    "num_key_value_heads": 4,
    "head_dim": 128,
}
MODELS = {
    "decoder": Model(
        {"model_type": "llama", "architectures": ["LlamaForCausalLM"]}
        | DECODER
        | {"intermediate_size": 8192, "num_hidden_layers": 6},
        batch=4,
        seq=2048,
    ),
    "encoder": Model(
        {"model_type": "bert", "architectures": ["BertForMaskedLM"]}
        | {"vocab_size": 30528, "num_hidden_layers": 8},
        batch=64,
        seq=512,
    ),
    "mixture": Model(
        {"model_type": "qwen3_moe", "architectures": ["Qwen3MoeForCausalLM"]}
        | DECODER
        | {"num_experts": 32, "num_experts_per_tok": 4, "moe_intermediate_size": 1024}
        | {"num_hidden_layers": 3},
        batch=4,
        seq=2048,
    ),
}
FLAGS = ["--train", "--dtype=bf16", "--optimizer=adamw", "--mask=none"]


def real_microseconds(torch: Any, model: Model) -> float:
    import transformers

    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(**model.config)
    with torch.device("cuda"):
        module = getattr(transformers, config.architectures[0])._from_config(
            config, dtype=torch.bfloat16
        )
        ids = torch.randint(config.vocab_size, (model.batch, model.seq))
    module.train()
    # So slowly that the routers stay as even as they start.
    optimizer = torch.optim.AdamW(module.parameters(), lr=1e-8)
    ends = []
    for _ in range(WARM_STEPS + TIMED_STEPS):
        module(ids, labels=ids, use_cache=False).loss.backward()
        optimizer.step()
        module.zero_grad()
        ends.append(torch.cuda.Event(enable_timing=True))
        ends[-1].record()
    torch.cuda.synchronize()
    steps = range(WARM_STEPS, len(ends))
    return 1000 * statistics.median(ends[i - 1].elapsed_time(ends[i]) for i in steps)


def check(session: Session) -> Verdict:
    torch, verdict = session.torch, Verdict()
    if not torch or not importlib.util.find_spec("transformers"):
        print("\nNo PyTorch with CUDA, or no transformers: steps skipped")
        return verdict
    print("\nTraining steps in bf16, in ms")
    print_row("", "PyTorch", "--measure", "error %", "% measured", "seconds", "predicted")
    for name, model in MODELS.items():
        text, flags = (
            json.dumps(model.config),
            [*FLAGS, f"--dim=batch={model.batch},seq={model.seq}"],
        )
        started = time.monotonic()
        report = session.measure(text, *flags)
        seconds = time.monotonic() - started
        if not report:
            verdict.failures.append(f"the {name} could not be measured")
            continue
        total, predicted = report["total"], session.predict(text, *flags)
        real = real_microseconds(torch, model)
        torch.cuda.empty_cache()
        error = total["time_us"] / real - 1
        print_row(
            name,
            cell(real / 1000, 1),
            cell(total["time_us"] / 1000, 1),
            cell(100 * error, 1),
            cell(100 * total["measured_share"]),
            cell(seconds, 1),
            cell(predicted["total"]["time_us"] / 1000 if predicted else None, 1),
        )
        if abs(error) > TOLERANCE:
            verdict.misses.append(f"the {name}'s step is off by more than {TOLERANCE:.0%}")
    return verdict
