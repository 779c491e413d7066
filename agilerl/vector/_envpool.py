"""Makes EnvPool's vector environments, from an id or as copies of a script's own."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from agilerl.errors import MissingExtraError, SettingError, require, unknown_name
from agilerl.vector._suites import suite_of

#: The options that say how many environments there are and how they start.
_OURS = ("num_envs", "batch_size", "seed", "env_seed")


def is_envpool(env: Any) -> bool:
    return hasattr(type(env), "all_env_ids") and hasattr(env, "single_action_space")


def make_envpool(source: Any, options: Mapping[str, Any], seeds: Sequence[int]) -> Any:
    """One environment for each seed, of an id, or like those of the pool that `source` is."""
    if taken := [name for name in _OURS if name in options]:
        raise SettingError(f"The run sets EnvPool's {taken[0]}. Give it as the run's own setting.")
    size = {"num_envs": len(seeds), "batch_size": len(seeds), "env_seed": list(seeds)}
    if isinstance(source, str):
        env = _make_registered(source, {**options, **size})
    else:
        env = type(source)(type(source.spec)(source.spec.config._replace(**size)))
    if env.config["max_num_players"] > 1:
        raise SettingError("This EnvPool environment has several players, and an agent is one.")
    return env


def _make_registered(name: str, options: dict[str, Any]) -> Any:
    extra = "procgen" if suite_of(name, "envpool") == "procgen" else "envpool"
    envpool = require("envpool", extra)
    task, implied = _in_envpools_words(name)
    if task not in envpool.list_all_envs():
        raise unknown_name("EnvPool environment", task, envpool.list_all_envs())
    try:
        return envpool.make(task, "gymnasium", **implied | options)
    except ImportError as error:
        raise MissingExtraError(f"{name} needs a library that is missing. {error}") from error
    except (AssertionError, TypeError, ValueError) as error:
        reason = str(error).partition("\n")[0]
        raise SettingError(f"EnvPool cannot make {task!r} with {options}. {reason}") from error


def _in_envpools_words(name: str) -> tuple[str, dict[str, Any]]:
    """EnvPool's id for the same task, and the options that the given id implies."""
    if game := re.fullmatch(r"ALE/(\w+)-v5", name) or re.fullmatch(r"(\w+)NoFrameskip-v0", name):
        return f"{game[1]}-v5", {"repeat_action_probability": 0.25}
    if game := re.fullmatch(r"(\w+)NoFrameskip-v4", name):
        return f"{game[1]}-v5", {}
    if task := re.fullmatch(r"dm_control/(\w+-\w+)-v0", name):
        return f"{re.sub('[-_]', '', task[1].title())}-v1", {}
    if name.islower() and suite_of(name, "envpool") == "procgen":
        return f"{name.title()}Easy-v0", {}
    return name, {}
