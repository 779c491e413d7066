"""Print, as JSON, the signatures and members of everything in scope on the library being run.

The argument, if given, is a JSON file holding another library's surface. Its members are then the
ones looked for, which finds those that `dir` omits and leaves out our additions.
"""

import enum
import importlib
import inspect
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypedDict

import torch

from benchmarking.dropin.scope import EXAMPLES, EXPORTS


class Parameter(TypedDict):
    name: str
    kind: str
    default: str | None  # None if the parameter is required.


class Surface(TypedDict):
    imports: list[str]  # "module.name"
    # By "name" or "Class.member": the parameters of a callable, or None for an attribute.
    members: dict[str, list[Parameter] | None]


def parameters(function: Callable[..., object]) -> list[Parameter]:
    def spell(default: object) -> str | None:
        if default is inspect.Parameter.empty:
            return None
        if isinstance(default, enum.Enum):
            return f"{type(default).__name__}.{default.name}"
        return repr(default)

    # A metaclass's `__call__` would hide a class's own signature.
    signature = inspect.signature(function.__init__ if inspect.isclass(function) else function)
    return [
        Parameter(name=name, kind=parameter.kind.description, default=spell(parameter.default))
        for name, parameter in signature.parameters.items()
        if name != "self"
    ]


def public_names(instance: object) -> set[str]:
    inherited = set(dir(torch.nn.Module())) if isinstance(instance, torch.nn.Module) else set()
    return {name for name in set(dir(instance)) - (inherited - {"forward"}) if name[0] != "_"}


def members(instance: object, names: set[str]) -> dict[str, list[Parameter] | None]:
    """A method's signature is read from the class: the instance may hold a bare wrapper for it."""
    found = {}
    for name in names:
        on_class = getattr(type(instance), name, None)
        if inspect.isroutine(on_class):
            found[name] = parameters(on_class)
        elif on_class is not None or hasattr(instance, name):
            value = getattr(instance, name) if on_class is None else None
            found[name] = parameters(value) if inspect.ismethod(value) else None
    return found


def exported(module: str, name: str) -> Any:
    try:
        return getattr(importlib.import_module(f"agilerl.{module}"), name, None)
    except ModuleNotFoundError as error:
        if not f"agilerl.{module}".startswith(error.name):
            raise
        return None


def survey(reference: Surface | None = None) -> Surface:
    surface = Surface(imports=[], members={})
    for module, names in EXPORTS.items():
        for name in names.split():
            if (value := exported(module, name)) is None:
                continue
            surface["imports"].append(f"{module}.{name}")
            if name in surface["members"]:
                continue
            surface["members"][name] = parameters(value)
            if name in EXAMPLES:
                instance = EXAMPLES[name](value)
                wanted = public_names(instance) if reference is None else listed(name, reference)
                for member, signature in members(instance, wanted).items():
                    surface["members"][f"{name}.{member}"] = signature
    return surface


def listed(owner: str, surface: Surface) -> set[str]:
    return {key.partition(".")[2] for key in surface["members"] if key.startswith(f"{owner}.")}


if __name__ == "__main__":
    print(json.dumps(survey(*(json.loads(Path(path).read_text()) for path in sys.argv[1:]))))
