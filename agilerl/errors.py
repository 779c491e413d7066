"""Errors that bad input or a failed rank causes. The command prints these without a traceback."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType

__all__ = [
    "AgileRLError",
    "CheckpointError",
    "MissingExtraError",
    "RankError",
    "RewardError",
    "SandboxError",
    "SettingError",
    "TaskError",
]


class AgileRLError(Exception):
    """Something that the user gave is wrong, and the message says what."""


class SettingError(AgileRLError, ValueError):
    """A name, value, range or space cannot be used."""


class CheckpointError(AgileRLError, ValueError):
    """A checkpoint or a run folder cannot be read or used."""


class MissingExtraError(AgileRLError, ImportError):
    """An optional dependency is not installed."""


class TaskError(AgileRLError, ValueError):
    """A coding task's folder cannot be used, and the message names the file."""


class SandboxError(AgileRLError, RuntimeError):
    """A sandbox, or the harness in it, does not start."""


class RewardError(AgileRLError, RuntimeError):
    """A reward function has raised, or has given no finite number, and the message says where."""


class RankError(RuntimeError):
    """Another process of the job has raised, died or frozen, and the message says which."""


class Terminated(KeyboardInterrupt):
    """The command was sent SIGTERM, and the run has stopped where it can be resumed."""

    STATUS = 143


def is_out_of_memory(error: BaseException) -> bool:
    """Torch raises a plain RuntimeError on a CPU, and its own subclass of that on a GPU."""
    from_torch = type(error).__name__ == "OutOfMemoryError" or "can't allocate memory" in str(error)
    return isinstance(error, MemoryError) or (type(error) is not RankError and from_torch)


def nearest_name(name: object, valid: Iterable[str]) -> str | None:
    """The valid name of which `name` is a misspelling. None is better than a wrong one."""
    by_lower = {option.lower(): option for option in valid}
    typed = str(name).lower()
    if close := difflib.get_close_matches(typed, by_lower, n=1, cutoff=0.8):
        return by_lower[close[0]]
    fits = [key for key in by_lower if _is_slip(typed, key) or key.startswith(f"{typed}_")]
    return by_lower[fits[0]] if len(fits) == 1 else None


def _is_slip(typed: str, name: str) -> bool:
    """One wrong letter or a swapped pair, which leaves a short name with a low similarity."""
    if len(typed) != len(name) or len(name) < 3:
        return False
    wrong = sum(a != b for a, b in zip(typed, name, strict=True))
    return wrong == 1 or (wrong == 2 and sorted(typed) == sorted(name))


def unknown_name(kind: str, name: object, valid: Iterable[str]) -> SettingError:
    """The error for a misspelt name, with the nearest valid one."""
    options = sorted(set(valid))
    message = f"Unknown {kind} {name!r}."
    if nearest := nearest_name(name, options):
        message += f" Did you mean {nearest!r}?"
    if 0 < len(options) <= 24:
        message += f" Choose from: {', '.join(options)}."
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
