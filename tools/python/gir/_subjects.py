"""Turns whatever stands for a model into a path or bytes for the library."""

from __future__ import annotations

import importlib
import json
import os
import re
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

from ._dtypes import dtype_name
from ._errors import Error, UsageError
from ._transformers import config_changes

if TYPE_CHECKING:
    from ._library import Subject

Path: TypeAlias = str | os.PathLike[str]
NO_SUBJECT: Subject = (None, None, None)
HUB_NAME = r"(\w[\w.-]*/)?\w[\w.-]*"
FILE_NAME = r"(?i).*\.(gir|onnx|pt2?|pth|gguf|jsonl?|gz|zst|pickle|pkl|safetensors|bin)"


def is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def path_bytes(path: object, what: str) -> bytes:
    if not isinstance(path, str | os.PathLike):
        raise UsageError(f"{what} must be a path, not {type(path).__name__}")
    return os.fsencode(os.path.expanduser(path))


def file_subject(path: Path, joined: Path | None = None) -> Subject:
    joined_path = None if joined is None else path_bytes(joined, "the execution trace")
    return path_bytes(path, "a trace"), joined_path, None


def is_instance(value: object, module: str, name: str) -> bool:
    """Imports nothing, since a module that has not been imported has made no values."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


def model_subject(model: Any, inputs: Any, dims: dict[str, int], asked: set[str]) -> Subject:
    """Adds the sizes of a module's example inputs to `dims`. Options set those in `asked`."""
    is_module = is_instance(model, "torch.nn", "Module")
    if is_path(model) and not _is_hub_name(model) and (inputs is None or is_path(inputs)):
        return file_subject(model, inputs)
    if is_module and inputs is not None:
        from ._export import export_module

        return _named(type(model).__name__, export_module(model, inputs, dims, asked))
    if inputs is not None:
        raise UsageError("example inputs go only with a torch.nn.Module; give sizes with dim={...}")
    if is_module:
        if not hasattr(getattr(model, "config", None), "to_json_string"):
            raise UsageError("a module needs example inputs, as in gir.cost(module, (example,))")
        return _named(type(model).__name__, _config_json(model.config, **config_changes(model)))
    if is_instance(model, "torch.export", "ExportedProgram"):
        from ._export import archive

        return _named("<program>", archive(model))
    if isinstance(model, str):
        return _named(model, _download_config(model))
    if isinstance(model, Mapping):
        return _named("<config>", _json(model))
    if hasattr(model, "to_json_string") and not isinstance(model, type):
        return _named(model.name_or_path or "<config>", _config_json(model))
    raise UsageError(
        "a model is a path, a name on the Hugging Face Hub, a config or a torch.nn.Module, "
        f"not {type(model).__name__}"
    )


def _named(name: str, data: bytes) -> Subject:
    return os.fsencode(name), None, data


def _json(config: Mapping[str, Any]) -> bytes:
    def plain(value: Any) -> Any:
        if isinstance(value, Mapping):
            return dict(value)
        if type(value).__name__ == "dtype":
            return dtype_name(value)
        if hasattr(value, "tolist"):
            return value.tolist()
        raise UsageError(f"a config holds only what JSON can, and not {type(value).__name__}")

    return json.dumps(config, default=plain).encode()


def _config_json(config: Any, **changes: Any) -> bytes:
    """Adds the choice of attention to what save_pretrained would write."""
    if getattr(config, "_attn_implementation", None) == "eager":
        changes["attn_implementation"] = "eager"
    return _json(json.loads(config.to_json_string()) | changes)


def _is_hub_name(model: object) -> bool:
    """A name that looks like a mistyped path is never sent to the Hub."""
    return (
        isinstance(model, str)
        and not os.path.lexists(model)
        and not os.path.isdir(os.path.dirname(model))
        and re.fullmatch(HUB_NAME, model) is not None
        and re.fullmatch(FILE_NAME, model) is None
    )


def _download_config(name: str) -> bytes:
    try:
        hub = importlib.import_module("huggingface_hub")
    except ImportError:
        raise Error(
            f"there is no file '{name}'; to look for that model on the Hugging Face Hub, "
            "run: pip install huggingface_hub"
        ) from None
    try:
        path = hub.hf_hub_download(name, "config.json")
    except Exception as error:  # The Hub's errors, and those of its HTTP client, share no class.
        raise Error(
            f"there is no file '{name}', and the Hugging Face Hub gave no config for it: {error}"
        ) from error
    # As bytes, so that the answer does not depend on which other files are in the cache.
    with open(path, "rb") as file:
        return file.read()
