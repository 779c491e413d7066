"""Errors that bad input causes. The command prints these without a traceback."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType

__all__ = ["AgileRLError", "CheckpointError", "MissingExtraError", "SettingError"]


class AgileRLError(Exception):
    """Something that the user gave is wrong, and the message says what."""


class SettingError(AgileRLError, ValueError):
    """A name, value, range or space cannot be used."""


class CheckpointError(AgileRLError, ValueError):
    """A checkpoint or a run folder cannot be read or used."""


class MissingExtraError(AgileRLError, ImportError):
    """An optional dependency is not installed."""


def unknown_name(kind: str, name: object, valid: Iterable[str]) -> SettingError:
    """The error for a misspelt name, with the nearest valid one."""
    by_lower = {option.lower(): option for option in valid}
    message = f"Unknown {kind} {name!r}."
    if nearest := difflib.get_close_matches(str(name).lower(), by_lower, n=1, cutoff=0.5):
        message += f" Did you mean {by_lower[nearest[0]]!r}?"
    if 0 < len(by_lower) <= 24:
        message += f" Choose from: {', '.join(sorted(by_lower.values()))}."
    return SettingError(message)


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or name the extra that provides it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"{module} is not installed. It comes with the {extra!r} extra: "
            f'run `pip install ".[{extra}]"` in your clone of agilerl.'
        ) from error
