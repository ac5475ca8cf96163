"""Turns a torch.nn.Module into a .pt2 archive in memory."""

from __future__ import annotations

import collections
import functools
import importlib
import inspect
import io
from collections.abc import Callable, Mapping
from typing import Any

from ._errors import Error, UsageError

torch: Any = importlib.import_module("torch")
pytree: Any = importlib.import_module("torch.utils._pytree")
# The reader of archives gives these names to the first two axes.
AXES = {"batch": 0, "seq": 1}


def archive(program: Any) -> bytes:
    file = io.BytesIO()
    torch.export.save(program, file)
    return file.getvalue()


def export_module(module: Any, inputs: Any, dims: dict[str, int], asked: set[str]) -> bytes:
    """Keeps batch and seq symbolic where the module allows, and adds their sizes to `dims`."""
    example = _arguments(module, inputs)
    sizes = _sizes(example)
    # The steps of a language model need a symbolic batch, whether or not an option names it.
    wanted = asked | {"batch"} if "seq" in sizes else asked
    try:
        program = _export_symbolic(module, example, wanted) or _export(module, example, {})
    except Exception as error:
        raise Error(f"torch.export cannot trace {type(module).__name__}: {error}") from error
    for name in _symbolic_axes(program):
        dims.setdefault(name, sizes[name])
    _drop_weights(program)
    return archive(program)


def _export_symbolic(module: Any, example: Any, wanted: set[str]) -> Any:
    """Returns None if the module can be exported only at fixed sizes."""
    sizes = _sizes(example)
    # The exporter takes an axis of one element to be static.
    widened = {name for name in wanted if sizes.get(name) == 1}
    for name in widened:
        example = _widen(example, name, sizes)
    try:
        program = _export(module, example, _sizes(example))
    except Exception:
        return None
    return program if widened.issubset(_symbolic_axes(program)) else None


def _map_tensors(function: Callable[[Any], Any], tree: Any) -> Any:
    """A tensor that is passed twice stays one, since modules such as attention look at that."""
    return pytree.tree_map_only(torch.Tensor, functools.cache(function), tree)


def _arguments(module: Any, inputs: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if isinstance(inputs, Mapping):
        args, kwargs = (), dict(inputs)
    elif isinstance(inputs, tuple | list | torch.Tensor):
        args, kwargs = (inputs,) if torch.is_tensor(inputs) else tuple(inputs), {}
    else:
        raise UsageError(
            f"example inputs are a tensor, a tuple or a dict, not {type(inputs).__name__}"
        )
    # The exporter cannot return the cache of a transformers model. gir adds its own.
    if hasattr(module, "config") and _takes_use_cache(module, len(args)):
        kwargs["use_cache"] = False
    example = args, kwargs
    # One side is often on the meta device, and the other not. Only shapes and types matter.
    devices = {parameter.device for parameter in module.parameters()}
    if len(devices) == 1:
        (device,) = devices
        example = _map_tensors(
            lambda x: x if x.device == device else torch.zeros_like(x, device=device), example
        )
    return example


def _takes_use_cache(module: Any, positional: int) -> bool:
    """A wrapper, such as peft's, does not name it and passes it on."""
    signature = inspect.getfullargspec(inspect.unwrap(module.forward))
    names = [name for name in signature.args if name != "self"] + signature.kwonlyargs
    if "use_cache" in names:
        return "use_cache" not in names[:positional]
    return bool(signature.varkw and getattr(module.config, "use_cache", False))


def _tensors(tree: Any) -> list[Any]:
    return [leaf for leaf in pytree.tree_leaves(tree) if torch.is_tensor(leaf)]


def _may_have(tensor: Any, name: str) -> bool:
    """Any tensor may have a batch, and a matrix of integers may have a sequence."""
    if name == "batch":
        return bool(tensor.ndim > 0)
    return bool(tensor.ndim == 2 and not tensor.is_floating_point())


def _has(tensor: Any, name: str, sizes: Mapping[str, int]) -> bool:
    return _may_have(tensor, name) and tensor.shape[AXES[name]] == sizes.get(name)


def _sizes(example: Any) -> dict[str, int]:
    """The first tensor that may have a dim gives it its size."""
    tensors = _tensors(example)[::-1]
    return {name: x.shape[at] for x in tensors for name, at in AXES.items() if _may_have(x, name)}


def _widen(example: Any, name: str, sizes: Mapping[str, int]) -> Any:
    return _map_tensors(
        lambda x: torch.cat([x, x], AXES[name]) if _has(x, name, sizes) else x, example
    )


def _export(module: Any, example: Any, sizes: Mapping[str, int]) -> Any:
    shapes = torch.export.ShapesCollection()
    for tensor in _tensors(example):
        axes = [at for name, at in AXES.items() if _has(tensor, name, sizes) and sizes[name] > 1]
        shapes[tensor] = dict.fromkeys(axes, torch.export.Dim.AUTO)
    return torch.export.export(module, *example, dynamic_shapes=shapes if sizes else None)


def _symbolic_axes(program: Any) -> list[str]:
    names = program.graph_signature.user_inputs
    nodes = [node for node in program.graph.nodes if node.op == "placeholder"]
    inputs = _tensors([node.meta.get("val") for node in nodes if node.name in names])
    return [
        name
        for name, at in AXES.items()
        if any(_may_have(x, name) and not str(x.shape[at]).isdigit() for x in inputs)
    ]


def _drop_weights(program: Any) -> None:
    """Cost needs no elements, so none are copied. Tied weights stay, since that shows the tie."""
    program.example_inputs = None
    weights = program.state_dict
    uses = collections.Counter(map(id, weights.values()))
    for name, weight in weights.items():
        if type(weight) is torch.nn.Parameter and uses[id(weight)] == 1:
            empty = torch.empty_like(weight, device="meta")
            weights[name] = torch.nn.Parameter(empty, weight.requires_grad)
