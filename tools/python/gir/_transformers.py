"""What a model of transformers or peft knows about itself, and its config does not."""

from __future__ import annotations

from typing import Any

from ._errors import UsageError


def config_changes(model: Any) -> dict[str, Any]:
    """A config has the class and dtype of the checkpoint that it came from, or none at all."""
    inner = _unwrapped(model)
    name = _class_name(inner)
    return {"dtype": inner.dtype} | ({"architectures": [name]} if name else {})


def _unwrapped(model: Any) -> Any:
    return next((module for module in model.modules() if _class_name(module)), model)


def _class_name(module: Any) -> str | None:
    """Returns None for a wrapper, such as peft's or torch.compile's."""
    classes = type(module).__mro__
    if not any(each.__name__ == "PreTrainedModel" for each in classes):
        return None
    known = [each for each in classes if each.__module__.startswith("transformers.models.")]
    return (known or classes)[0].__name__


def training_options(model: Any, is_traced: bool, given: set[str]) -> dict[str, Any]:
    """Returns the options that say how the model is set up to train, unless the call gave them."""
    options: dict[str, Any] = {}
    checkpoints = any(getattr(each, "gradient_checkpointing", False) for each in model.modules())
    if checkpoints and not given & {"checkpoint", "recompute"}:
        options["checkpoint"] = True
    if is_traced or given & {"lora", "freeze"}:
        return options
    if getattr(model, "peft_config", None):
        return options | {k: v for k, v in _lora_options(model).items() if k not in given}
    # The library knows which weights of a quantized model can be trained.
    if not getattr(model, "is_quantized", False) and (patterns := _frozen_patterns(model)):
        options["freeze"] = patterns
    return options


def _lora_options(model: Any) -> dict[str, Any]:
    layers = {name: each for name, each in model.named_modules() if hasattr(each, "lora_A")}
    ranks = {getattr(config, "r", None) for config in model.peft_config.values()}
    if not layers or len(ranks) != 1:
        raise UsageError("adapters other than LoRA of one rank need example inputs")
    (rank,) = ranks
    targets = {each for name, layer in layers.items() for each in _targets(name, layer, rank)}
    return {"lora": rank, "lora_targets": sorted(targets)}


def _targets(name: str, layer: Any, rank: Any) -> list[str]:
    """Keeps the name of the parent, since many layers of a model may be called "dense"."""
    parts = [part for part in name.split(".") if part != "base_layer"]
    if parameter := getattr(layer, "parameter_name", None):
        parts.append(parameter)
    # peft doubles the rank of fused experts that it was asked for by the names of their halves.
    if parameter == "gate_up_proj" and rank not in layer.r.values():
        return ["gate_proj", "up_proj"]
    return [".".join(part for part in parts[-2:] if not part.isdigit())]


def _frozen_patterns(model: Any) -> list[str]:
    """Names the largest modules that are wholly frozen, since gir may split their weights."""
    trained: set[str] = set()
    frozen = []
    for name, parameter in _unwrapped(model).named_parameters():
        parts = name.split(".")
        patterns = [".".join([*parts[:count], "*"]) for count in range(len(parts))] + [name]
        if parameter.requires_grad:
            trained.update(patterns)
        else:
            frozen.append(patterns)
    return sorted({next(each for each in patterns if each not in trained) for patterns in frozen})
