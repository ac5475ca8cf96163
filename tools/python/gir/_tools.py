"""The four tools as functions."""

from __future__ import annotations

import json
import os
import re
import sys
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from . import _library
from ._errors import UsageError, diagnostics_of, unwrap, warn
from ._options import settings, takes, whole_number
from ._report import Format, Report
from ._subjects import (
    NO_SUBJECT,
    Path,
    file_subject,
    is_instance,
    is_path,
    model_subject,
    path_bytes,
)
from ._transformers import training_options

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

    from ._library import Settings

MOST_THREADS = 64


@takes("dims", "cost")
def cost(
    model: object,
    inputs: object = None,
    *,
    diff: object = None,
    html: Path | None = None,
    csv: Path | None = None,
    perfetto: Path | None = None,
    **options: Any,
) -> Report:
    """Tells whether a model fits and what it costs, or where the time of a profile went.

    `model` is the path of anything that gcost reads, a name on the Hugging Face Hub, a config as a
    dict or from transformers, an ExportedProgram, or a torch.nn.Module. `inputs` are a module's
    example inputs, or the path of a profile's execution trace. With `diff`, the report is what
    changes from `model` to that. `html`, `csv` and `perfetto` name files to write as well.
    """
    dims, chosen = settings(cost, options, "dims"), settings(cost, options, "cost")
    pictures = {Format.HTML: html, Format.CSV: csv, Format.PERFETTO: perfetto}
    _refuse_overwriting(pictures.values(), [model, inputs, diff])
    example_dims: dict[str, int] = {}
    asked = _dims_named(dims + chosen, "dim", "max", "sweep")
    if options.get("shape") or options.get("serve"):
        asked |= {"batch", "seq"}
    subject = model_subject(model, inputs, example_dims, asked)
    changed = NO_SUBJECT
    if diff is not None:
        same_inputs = None if is_path(inputs) or is_path(diff) else inputs
        changed = model_subject(diff, same_inputs, example_dims, asked)
    # A module is costed at the sizes of its example, unless the options decide them.
    unasked = {name: size for name, size in example_dims.items() if name not in asked}
    dims += settings(cost, {"dim": unasked}, "dims")
    given = {keyword for keyword, value in options.items() if value is not None}
    setup, changed_setup = (
        training_options(each, inputs is not None, given)
        if is_instance(each, "torch.nn", "Module")
        else {}
        for each in (model, diff)
    )
    report = Report(_library.analyze_cost(subject, changed, dims, chosen))
    # These options imply training, and only the library knows whether the call asks for that.
    if (setup or changed_setup) and ("trainable_params" in report or options.get("train")):
        if diff is not None and setup != changed_setup:
            raise UsageError("the two models are set up to train differently; cost them apart")
        chosen += settings(cost, setup, "cost")
        report = Report(_library.analyze_cost(subject, changed, dims, chosen))
        if "lora" in setup and diff is None:
            _check_adapters(model, report)
    for format, path in pictures.items():
        report._write(format, path)
    report._check_budget()
    return report


def _check_adapters(model: Any, report: Report) -> None:
    """peft has more settings than a rank and targets, such as DoRA and a head that is trained."""
    trained = sum(each.numel() for each in model.parameters() if each.requires_grad)
    if trained != (counted := report["trainable_params"]):
        warn(
            f"the model trains {trained} parameters, and its rank and targets explain {counted}; "
            "give example inputs to have it traced"
        )


def _dims_named(given: Settings, *options: str) -> set[str]:
    texts = [os.fsdecode(text) for name, text in given if text and name in options]
    return {word for text in texts for word in re.findall(r"\w+", text)}


def _refuse_overwriting(outputs: Iterable[Path | None], inputs: Iterable[Any]) -> None:
    for output in filter(None, outputs):
        target = os.path.realpath(path_bytes(output, "a file to write"))
        if any(os.path.realpath(path_bytes(x, "")) == target for x in inputs if is_path(x)):
            raise UsageError(f"writing '{output}' would overwrite the input")


@takes("memory")
def trace(
    path: Path,
    execution_trace: Path | None = None,
    *,
    diff: Path | None = None,
    html: Path | None = None,
    **options: Any,
) -> Report:
    """Tells where the memory of a PyTorch recording went, or ranks a folder of recordings.

    A Chrome trace is joined with the `execution_trace` of the same run. With `diff`, the report is
    what changes from `path` to that. `html` names a page to write as well.
    """
    chosen = settings(trace, options, "memory")
    _refuse_overwriting([html], [path, execution_trace, diff])
    changed = NO_SUBJECT if diff is None else file_subject(diff)
    outcome = _library.analyze_memory(file_subject(path, execution_trace), changed, chosen)
    report = Report(outcome, "ids" if options.get("ids") else None)
    report._write(Format.HTML, html)
    return report


@takes("dims", "pipeline")
def optimize(
    model: Path,
    output: Path,
    *,
    passes: Iterable[str] | None = None,
    stats: bool = False,
    time_passes: bool = False,
    print_after_all: bool = False,
    verbose: bool = False,
    **options: Any,
) -> None:
    """Runs passes on a model, and writes it in the format that the output's name asks for.

    `passes` are names from gir.passes(), which run in order, and "O", the default, stands for those
    of gopt -O. The four flags after it print to sys.stderr what gopt's do.
    """
    passes = "O" if passes is None else passes
    names = passes.replace(",", " ").split() if isinstance(passes, str) else passes
    outcome = _library.optimize(
        path_bytes(model, "the model"),
        path_bytes(output, "the output"),
        tuple((str(name).lstrip("-").replace("_", "-"), None) for name in names),
        settings(optimize, options, "dims"),
        settings(optimize, options, "pipeline"),
        stats,
        time_passes,
        print_after_all,
        verbose,
    )
    unwrap(outcome)
    for diagnostic in diagnostics_of(outcome):
        if diagnostic.severity == "remark":
            print(diagnostic, file=sys.stderr)


@takes("dims")
def run(
    model: Path,
    inputs: Mapping[str, ArrayLike] | None = None,
    *,
    seed: int | None = None,
    device: str | None = "cpu",
    threads: int | None = None,
    **options: Any,
) -> dict[str, NDArray[Any]]:
    """Runs a model on NumPy arrays or tensors, and returns its outputs by name.

    Each array must have its input's dtype. With a `seed`, the inputs and weights that are missing
    are drawn at random. `device` is "cpu", "cuda" or "cuda:N". By default each core gets a thread.
    """
    from ._arrays import pack, unpack

    if not isinstance(inputs, Mapping | None):
        raise UsageError(f"inputs must be a dict of arrays by name, not {type(inputs).__name__}")
    outcome = _library.run(
        path_bytes(model, "the model"),
        tuple(pack(name, value) for name, value in (inputs or {}).items()),
        settings(run, options, "dims"),
        -1 if seed is None else whole_number("seed", seed, 0, 2**63 - 1),
        "cpu" if device is None else str(device),
        0 if threads is None else whole_number("threads", threads, 1, MOST_THREADS),
    )
    return {name: unpack(dtype, shape, data) for name, dtype, shape, data in unwrap(outcome)}


def record(path: Path, execution_trace: Path | None = None) -> AbstractContextManager[Any]:
    """Records the PyTorch code in a `with` block, for gir.trace. This is gir_record.record."""
    import gir_record

    return gir_record.record(path, execution_trace)


def devices() -> list[dict[str, Any]]:
    """Returns the GPUs that gir knows, with the keys of gcost --list-devices --json."""
    gpus: list[dict[str, Any]] = json.loads(unwrap(_library.devices()))["devices"]
    return gpus


def passes() -> dict[str, str]:
    """Returns what each pass does, by its name."""
    return dict(_library.passes())
