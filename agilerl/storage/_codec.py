"""Python values as JSON plus named arrays.

JSON's own values stand for themselves. Anything else is an object with one key that starts
with `$`. Decoding builds only the types listed here, so a file cannot make code run.
"""

import math
import sys
from collections import OrderedDict
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

_AS_THEY_ARE = (str, int, bool, type(None))
_PACKED_LENGTH = 32  # a list of floats this long is stored as an array


class Unstorable(TypeError):
    """A value has no stored form."""


@dataclass(frozen=True)
class ClassName:
    """A class by name alone. Whoever reads it decides which classes it may stand for."""

    name: str

    @classmethod
    def of(cls, kind: type) -> "ClassName":
        return cls(f"{kind.__module__}:{kind.__qualname__}")


def encode(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """The commonest kinds come first, as a run encodes its whole population each generation."""
    if (kind := type(value)) in _AS_THEY_ARE:
        return value
    if kind in (dict, OrderedDict):
        if all(isinstance(key, str) and not key.startswith("$") for key in value):
            return {key: encode(part, arrays) for key, part in value.items()}
        return {"$dict": [[encode(k, arrays), encode(part, arrays)] for k, part in value.items()]}
    if kind is list:
        if len(value) >= _PACKED_LENGTH and set(map(type, value)) <= {float, np.float64}:
            return {"$floats": _stored(np.array(value), arrays)}
        return [encode(part, arrays) for part in value]
    if kind is float:
        return value if math.isfinite(value) else {"$float": repr(value)}
    torch = sys.modules.get("torch")
    if torch and kind is torch.Tensor:  # a Parameter would come back as less
        if value.dtype == torch.bfloat16:
            return {"$bfloat16": _stored(value.detach().cpu().view(torch.int16).numpy(), arrays)}
        return {"$tensor": _stored(value.numpy(force=True), arrays)}
    if isinstance(value, np.ndarray):
        return {"$array": _stored(value, arrays)}
    if isinstance(value, (np.number, np.bool_)):
        return {"$scalar": [value.dtype.name, encode(value.item(), arrays)]}
    if isinstance(value, (int, float, str)):
        return value
    if kind in (tuple, set) or (torch and kind is torch.Size):
        return {"$set" if kind is set else "$tuple": [encode(part, arrays) for part in value]}
    if isinstance(value, spaces.Space):
        return {"$space": encode(_describe_space(value), arrays)}
    if torch and isinstance(value, type) and issubclass(value, torch.nn.Module):
        value = ClassName.of(value)
    if isinstance(value, ClassName):
        return {"$class": value.name}
    raise Unstorable(f"a {kind.__name__}")


def _stored(array: np.ndarray, arrays: dict[str, np.ndarray]) -> str:
    if array.dtype.kind not in "biuf" or array.dtype.itemsize > 8:
        raise Unstorable(f"an array of {array.dtype}")
    name = str(len(arrays))
    arrays[name] = np.asarray(array, order="C")
    return name


def is_storable(value: Any) -> bool:
    try:
        encode(value, {})
    except (TypeError, RecursionError):
        return False
    return True


def decode(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    if isinstance(value, list):
        return [decode(part, arrays) for part in value]
    if not isinstance(value, dict):
        return value
    tag = next(iter(value), "")
    if not tag.startswith("$"):
        return {key: decode(part, arrays) for key, part in value.items()}
    content = decode(value[tag], arrays)
    match tag:
        case "$array":
            return arrays[content]
        case "$floats":
            return arrays[content].tolist()
        case "$tensor" | "$bfloat16":
            import torch

            tensor = torch.from_numpy(arrays[content])
            return tensor.view(torch.bfloat16) if tag == "$bfloat16" else tensor
        case "$scalar":
            return np.dtype(content[0]).type(content[1])
        case "$space":
            return _build_space(*content)
    builders = {"$float": float, "$tuple": tuple, "$set": set, "$dict": dict, "$class": ClassName}
    return builders[tag](content)


def _describe_space(space: spaces.Space) -> list[Any]:
    match space:
        case spaces.Box():
            return ["Box", space.low, space.high]
        case spaces.Discrete():
            return ["Discrete", space.n, space.start]
        case spaces.MultiDiscrete():
            return ["MultiDiscrete", space.nvec, space.start]
        case spaces.MultiBinary():
            return ["MultiBinary", space.n]
        case spaces.Dict():
            return ["Dict", list(space.spaces.items())]
        case spaces.Tuple():
            return ["Tuple", space.spaces]
    raise Unstorable(f"a {type(space).__name__} space")


def _build_space(kind: str, first: Any, second: Any = None) -> spaces.Space:
    match kind:
        case "Box":
            return spaces.Box(first, second, dtype=first.dtype)
        case "Discrete":
            options = {} if first.dtype == np.int64 else {"dtype": first.dtype}
            return spaces.Discrete(first, start=second, **options)
        case "MultiDiscrete":
            return spaces.MultiDiscrete(first, dtype=first.dtype, start=second)
    builders = {"MultiBinary": spaces.MultiBinary, "Dict": spaces.Dict, "Tuple": spaces.Tuple}
    return builders[kind](first)
