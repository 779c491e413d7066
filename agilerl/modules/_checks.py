"""Checks on the settings of modules and networks."""

import functools
import inspect
import math
from collections.abc import Callable, Iterable
from numbers import Integral, Real
from typing import Any

from agilerl.errors import SettingError, unknown_name
from agilerl.modules.configs import NetConfig

Config = dict[str, Any] | NetConfig


def size(name: str, value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
        raise SettingError(f"{name} must be a whole number of at least 1, not {value!r}.")
    return int(value)


def non_negative(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise SettingError(f"{name} must be a number of at least 0, not {value!r}.")
    return float(value)


def dropout(value: Any) -> float:
    if not (isinstance(value, (int, float)) and 0 <= value < 1):
        raise SettingError(f"dropout must be at least 0 and below 1, not {value!r}.")
    return value


def heads(name: str, width: Any, n_head: Any) -> tuple[int, int]:
    """The width of an attention layer, and its number of heads."""
    width, n_head = size(name, width), size("n_head", n_head)
    if width % n_head:
        raise SettingError(f"{name} is {width}, which is not a multiple of n_head, {n_head}.")
    return width, n_head


def sizes(name: str, values: Any) -> list[int]:
    if isinstance(values, str) or not isinstance(values, Iterable) or not (items := list(values)):
        raise SettingError(f"{name} must be a list of one or more sizes, not {values!r}.")
    return [size(f"Each entry of {name}", item) for item in items]


def limits(name: str, low: Any, high: Any) -> tuple[int, int]:
    low, high = size(f"min_{name}", low), size(f"max_{name}", high)
    if low > high:
        raise SettingError(f"min_{name} is {low}, which is above max_{name}, {high}.")
    return low, high


def arguments(cls: type) -> list[str]:
    """The names that a class's constructor takes, following `**kwargs` up to its bases."""
    names: list[str] = []
    for base in cls.__mro__:
        if "__init__" in vars(base):
            parameters = _parameters(vars(base)["__init__"])
            names += [p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
            if all(p.kind is not p.VAR_KEYWORD for p in parameters):
                break
    return list(dict.fromkeys(names))


@functools.lru_cache(maxsize=256)  # saving a population asks hundreds of times
def _parameters(method: Callable[..., Any]) -> tuple[inspect.Parameter, ...]:
    return tuple(inspect.signature(method).parameters.values())[1:]


def settings(kind: str, config: Config | None, cls: type, fixed: Iterable[str]) -> dict[str, Any]:
    """A copy of `config`, whose keys are arguments of `cls` other than the `fixed` ones."""
    if config is None:
        return {}
    if not hasattr(config, "items"):
        raise SettingError(f"{kind} must be a dict of settings, not {config!r}.")
    valid = set(arguments(cls)) - set(fixed)
    for key, _ in config.items():
        if key == "hidden_state_size" and key not in valid:
            raise SettingError(f"hidden_state_size in {kind} is an LSTM's: set recurrent=True.")
        if key not in valid:
            raise unknown_name(f"{cls.__name__} setting in {kind}:", key, valid)
    return dict(config.items())
