"""The extension in ../extension. Paths and the values of options are bytes."""

from typing import TypeAlias, TypeVar

_Value = TypeVar("_Value")

class Result: ...

# A diagnostic is its severity, message, file, line, column and detail.
Outcome: TypeAlias = tuple[int, list[tuple[int, str, str, int, int, str]], _Value]
# A subject is a path, a joined path and data.
Subject: TypeAlias = tuple[bytes | None, bytes | None, bytes | None]
Settings: TypeAlias = tuple[tuple[str, bytes | None], ...]

def options() -> dict[str, list[tuple[str, str, str | None, str, str]]]: ...
def passes() -> list[tuple[str, str]]: ...
def devices() -> Outcome[str]: ...
def version() -> str: ...
def analyze_cost(
    subject: Subject, changed: Subject, dims: Settings, options: Settings, /
) -> Outcome[Result]: ...
def analyze_memory(subject: Subject, changed: Subject, options: Settings, /) -> Outcome[Result]: ...
def print(result: Result, format: int, /) -> Outcome[str]: ...
def write(result: Result, format: int, path: bytes, /) -> Outcome[None]: ...
def check_budget(result: Result, /) -> Outcome[None]: ...
def optimize(
    input: bytes,
    output: bytes,
    passes: Settings,
    dims: Settings,
    options: Settings,
    stats: bool,
    times: bool,
    graphs: bool,
    verbose: bool,
    /,
) -> Outcome[None]: ...
def run(
    path: bytes,
    arrays: tuple[tuple[str, str, bytes, object], ...],
    dims: Settings,
    seed: int,
    device: str,
    threads: int,
    /,
) -> Outcome[list[tuple[str, str, list[int], bytearray]]]: ...
