"""An algorithm's settings are its constructor's arguments. Reading those imports torch."""

import importlib
import inspect
from collections.abc import Iterable, Mapping
from typing import Any

import pydantic

from agilerl.errors import SettingError, unknown_name
from agilerl.training._manifest import Integer, Number, explain
from agilerl.training.presets import Preset

_SET_ELSEWHERE = {
    "net_config": "network",
    "hp_config": "mutation.rl_hp_selection",
    "num_envs": "environment.num_envs",
    "device": "training.device",
    "backend": "training.backend",
}
_NOT_SETTINGS = {
    *("observation_space", "action_space", "index", "mut", "wrap"),
    *("accelerator", "actor_network", "critic_network"),
}
_CHECKED_AS: dict[Any, Any] = {
    int: Integer,
    float: Number,
    bool: bool,
    int | None: Integer | None,
    float | None: Number | None,
}


def algorithm_class(preset: Preset) -> Any:
    return getattr(importlib.import_module("agilerl.algorithms"), preset.class_name)


def setting_names(preset: Preset) -> list[str]:
    return list(_parameters(preset))


def check_names(preset: Preset, names: Iterable[str], or_meant: Iterable[str] = ()) -> None:
    """Refuse a name that is not a setting. Torch is imported only if the preset lacks a name."""
    usual = preset.sections()["algorithm"]
    for name in names:
        if name in _SET_ELSEWHERE:
            raise SettingError(f"Set {name} as {_SET_ELSEWHERE[name]}, not under algorithm.")
        if name not in usual and name not in (valid := setting_names(preset)):
            raise unknown_name(f"{preset.class_name} setting", name, (*valid, *or_meant))


def typed(preset: Preset, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Each number as the type that the constructor declares, since a mutation keeps the type."""
    check_names(preset, settings)
    parameters = _parameters(preset)
    checked = {}
    for name, value in settings.items():
        adapter = pydantic.TypeAdapter[Any](_CHECKED_AS.get(parameters[name].annotation, Any))
        try:
            checked[name] = adapter.validate_python(value)
        except pydantic.ValidationError as error:
            raise explain(error, "algorithm", name) from None
    return checked


def _parameters(preset: Preset) -> dict[str, inspect.Parameter]:
    parameters = inspect.signature(algorithm_class(preset)).parameters
    return {
        name: parameter
        for name, parameter in parameters.items()
        if name not in _NOT_SETTINGS and name not in _SET_ELSEWHERE
    }
