"""A test case for each model type. Every module here has CASES, a list of them."""

import copy
import importlib
import pkgutil
import random
from collections.abc import Callable
from dataclasses import dataclass, field

# For each key that a type's configuration class has: its small size, and then others to draw from.
SIZES = {
    "vocab_size": [61, 40],
    "hidden_size": [32, 48, 64],
    "intermediate_size": [40, 24, 56],
    "num_hidden_layers": [2, 3, 5],
    "num_attention_heads": [4, 2],
    "num_key_value_heads": [2, 1],
    "head_dim": [16, 8, 24],
    "max_position_embeddings": [64, 48],
    "sliding_window": [4, 7, 100],
    "num_experts": [6, 4, 8],
    "num_local_experts": [6, 4, 8],
    "n_routed_experts": [8, 12],
    "num_experts_per_tok": [2, 1, 3],
    "moe_intermediate_size": [16, 24],
    "shared_expert_intermediate_size": [24, 8],
    "pad_token_id": [0],
    "bos_token_id": [1],
    "eos_token_id": [2],
}
# These keep their default in the small model.
SWITCHES = ["tie_word_embeddings", "attention_bias", "mlp_bias", "norm_topk_prob", "use_qk_norm"]


@dataclass
class Pictures:
    """Two images for each of two prompts."""

    pixel_values: object
    tokens: int  # For each image.
    size: tuple = ()  # In pixels, unless it is the tower's own.
    extra: dict = field(default_factory=dict)  # What else transformers is told of them.
    marks: bool = False  # Whether that includes which tokens are theirs.


@dataclass
class Case:
    """`keys` has, for each key, its value in the small model and then the others to draw from.

    They add to SIZES and SWITCHES, and None drops a key of those. "text_config.head_dim" is a key
    of a part of the config.
    """

    type: str
    architecture: str
    keys: dict = field(default_factory=dict)
    built_as: str = ""  # The type that transformers builds, if it does not have this one.
    settle: Callable | None = None  # Edits drawn keys so that they agree with each other.
    inputs: Callable | None = None  # From the config and the token ids to all the model's inputs.
    cannot_run: str = ""  # Why transformers gives no outputs on a CPU.
    other_flops: str = ""  # Why PyTorch counts other matmul FLOPs.

    pictures: Callable | None = None  # From the config to Pictures, for a prompt that takes them.
    other_image_flops: str = ""
    sound: Callable | None = None  # From the config to a second's spectrogram and its tokens.
    needs: str = ""  # A package that transformers builds it with.
    is_large: bool = False  # No key shrinks its tower, so it gets the fewest runs.
    stored_as_built: bool = False  # Its published checkpoints need more than other names.

    def choices(self, settings_class, prefix=""):
        """Those of SIZES and SWITCHES that the class and its text_config have, and the case's."""
        fields = settings_class.__dataclass_fields__
        found = {}
        for key in [*SIZES, *SWITCHES]:
            name = key if key in fields else settings_class.attribute_map.get(key)
            if name in fields and key in SIZES:
                found[prefix + name] = SIZES[key]
            elif name in fields and isinstance(fields[name].default, bool):
                found[prefix + name] = [fields[name].default, not fields[name].default]
        text = getattr(settings_class(), "text_config", None) if "text_config" in fields else None
        if text:
            found |= self.choices(type(text), "text_config.")
        return found if prefix else {k: v for k, v in (found | self.keys).items() if v}

    def draw(self, settings_class, seed=None):
        """A config, which is the small one if there is no seed."""
        chance = random.Random(f"{self.type} {seed}")
        keys = {"model_type": self.type, "architectures": [self.architecture]}
        for path, values in self.choices(settings_class).items():
            *parts, key = path.split(".")
            group = keys
            for part in parts:
                group = group.setdefault(part, {})
            group[key] = copy.deepcopy(values[0] if seed is None else chance.choice(values))
        if self.settle:
            self.settle(keys, chance)
        return keys


def heads(stem, *suffixes):
    """Keys that draw one of these classes."""
    return {"architectures": [[stem + suffix] for suffix in suffixes]}


def drawn_layers(key, *types):
    """A `settle` that lists a type for each layer, with the first types first."""

    def settle(keys, chance):
        keys = keys.get("text_config", keys)
        count = keys["num_hidden_layers"]
        keys[key] = [*types, *chance.choices(types, k=count)][:count]

    return settle


def all_cases():
    modules = (f"{__name__}.{module.name}" for module in pkgutil.iter_modules(__path__))
    return [case for name in modules for case in importlib.import_module(name).CASES]
