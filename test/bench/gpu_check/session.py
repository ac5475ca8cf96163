"""What the sections share: the build's programs, the GPU's name, and PyTorch."""

import json
import subprocess
import sys
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[3]
IDENTITY = "graph @g(%x: f32[1]) {\nret %x\n}"


@dataclass
class Verdict:
    failures: list[str] = field(default_factory=list)  # Wrong results, and what could not run.
    misses: list[str] = field(default_factory=list)  # Of targets.


def run(*command: object, **options: Any) -> subprocess.CompletedProcess[str]:
    words = list(map(str, command))
    return subprocess.run(words, capture_output=True, text=True, check=False, **options)


def output_of(*command: object, **options: Any) -> str:
    done = run(*command, **options)
    sys.stderr.write(done.stderr)
    if done.returncode != 0:
        sys.exit(f"{done.stdout}{command[0]} failed")
    return done.stdout


def cell(value: float | None, digits: int = 0) -> str:
    return f"{'-' if value is None else f'{value:.{digits}f}':>11}"


def print_row(name: str, *cells: str) -> None:
    print(f"{name:34}{''.join(f'{text:>11}' for text in cells)}", flush=True)


@dataclass
class Session:
    build: Path
    predict_for: str | None = None

    def try_gpu(self, ordinal: int) -> subprocess.CompletedProcess[str]:
        flags = ["--seed=1", f"--device=cuda:{ordinal}"]
        return run(self.build / "bin/grun", "-", *flags, input=IDENTITY)

    def cost(self, text: str, *flags: str) -> Any:
        """gcost's report on a graph or a config, or None if it fails."""
        done = run(self.build / "bin/gcost", "-", "--json", *flags, input=text)
        sys.stderr.write(done.stderr)
        return json.loads(done.stdout) if done.returncode == 0 else None

    def measure(self, text: str, *flags: str) -> Any:
        return self.cost(text, "--measure", "--device=cuda", "--cache=none", *flags)

    def predict(self, text: str, *flags: str) -> Any:
        return self.cost(text, f"--device={self.table_name}", *flags) if self.table_name else None

    @cached_property
    def card(self) -> Any:
        return self.measure(IDENTITY)

    @property
    def table_name(self) -> str | None:
        """The GPU of gcost's table that this one is, by its name and its memory."""
        return self.predict_for or self.card.get("known_as")

    @cached_property
    def torch(self) -> Any:
        """None unless this Python has a PyTorch with CUDA."""
        try:
            import torch
        except ImportError:
            return None
        return torch if torch.cuda.is_available() else None
