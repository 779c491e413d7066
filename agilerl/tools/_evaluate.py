"""`agilerl.evaluate`: a saved agent's mean return on fresh episodes, with its interval."""

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from agilerl.errors import SettingError
from agilerl.runs._attempts import DRAWN
from agilerl.runs._tables import mean_and_margin
from agilerl.runs._view import RunView
from agilerl.tools._source import Source, find_source, refuse_foreign_code
from agilerl.training._environment import Given
from agilerl.training._families import family_for
from agilerl.training._families._family import Family
from agilerl.training._manifest import Manifest
from agilerl.training._request import request
from agilerl.training._resolve import resolve
from agilerl.training.presets import find_preset

MOST_EPISODES = 1_000_000
_EPISODES = 20
_OF_THE_TASK = ("environment", "data", "llm", "tasks", "self_play")


@dataclass(frozen=True)
class Evaluation:
    """What an agent scored."""

    mean: float
    low: float | None
    high: float | None
    """`low` to `high` is the 95% interval of the mean. One episode gives none."""
    unit: str
    """What each of `returns` is from: "episode", "game", "pull" or "row"."""
    returns: list[float] = field(repr=False)
    video: Path | None = None


def evaluate(
    source: Any,
    env: Any = None,
    *,
    episodes: int | None = None,
    seed: int = 0,
    video: str | os.PathLike[str] | None = None,
    manifest: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    wrappers: Sequence[Any] | None = None,
    data: Any = None,
    reward: Any = None,
    device: str = "cpu",
) -> Evaluation:
    """Score an agent as its run did, on episodes that the run did not use.

    Args:
        source: A run folder, a checkpoint, "hf://owner/name", or an agent.
        env, env_kwargs, wrappers, data, reward: As for `evolve`. A run folder brings its own.
            With `env`, the run's keyword arguments and wrappers are left out too.
        episodes: By default 20, or all the held-out rows of a table or a data set.
        seed: Fixes the episodes.
        video: An MP4 file to write, of the first episode.
        manifest: Names the task, in place of the run's own.
        device: Where the agent acts.
    """
    if episodes is not None and not (type(episodes) is int and 0 < episodes <= MOST_EPISODES):
        raise SettingError(
            f"episodes is a whole number from 1 to {MOST_EPISODES:,}, not {episodes}."
        )
    if not (type(seed) is int and 0 <= seed < 2**32):
        raise SettingError(f"seed is a whole number from 0 to 2**32 - 1, not {seed!r}.")
    if video is not None and Path(video).suffix.lower() != ".mp4":
        raise SettingError(f"A video is an MP4 file, so {os.fspath(video)} must end in .mp4.")
    given, found = Given(env, env_kwargs, wrappers, data, reward), find_source(source)

    from agilerl.training import _build, _episodes, _video

    agent = found.load(device := _build.choose_device(device, warnings.warn))
    spec = _task_of(found, agent, manifest, given, episodes)
    family = family_for(spec)
    task = _opened(family, spec, given)
    if spec.tasks and found.run_dir and manifest is None:
        _compare_tasks({own.name for own in task.held}, found.run_dir)
    recipe = None if video is None else _video.filmable(spec, task)
    seed = int(np.random.default_rng([seed, 1]).integers(2**30))
    if (own := family.recipe(task)) is None:
        trainer = family.trainer(spec, task, device)
        unit, returns = trainer.unit, trainer.returns(agent, episodes, seed)
    else:
        unit, most = "game" if spec.self_play else "episode", spec.training.eval_steps
        returns = _episodes.play_episodes(
            agent, own, episodes or _EPISODES, seed, most, found.state
        )
        if returns.ndim > 1:
            returns = returns.mean(1) if spec.training.sum_scores is False else returns.sum(1)
        if found.state is None and "NormalizeObservation" in repr(own.wrappers):
            warnings.warn(
                "NormalizeObservation lacks its statistics without the run.", stacklevel=2
            )
    if episodes and len(returns) < episodes:
        warnings.warn(
            f"Only {len(returns):,} rows are held out, and each counts once.", stacklevel=2
        )
    path = None if video is None else Path(video).expanduser().absolute()
    if recipe is not None and path is not None:
        _video.film(agent, recipe, path, seed, found.state)
    mean, margin = mean_and_margin(values := np.asarray(returns, float).tolist())
    low, high = (None, None) if margin is None else (mean - margin, mean + margin)
    return Evaluation(mean, low, high, unit, values, path)


def _compare_tasks(names: set[str], run_dir: Path) -> None:
    rows = RunView(run_dir).attempts(DRAWN)
    held = {row["task"] for row in rows if row["phase"] == "held-out"}
    if others := names - held:
        message = f"The run itself did not hold out {len(others):,} of these {len(names):,} tasks."
        warnings.warn(
            f"{message} If its folder has changed, it may have trained on some.", stacklevel=3
        )


def _opened(family: Family, spec: Manifest, given: Given) -> Any:
    given.require([name for name in spec.unrecorded if name not in ("scheduler", "fitness")])
    return family.open_task(spec, given)


def _task_of(found: Source, agent: Any, named: Any, given: Given, rows: int | None) -> Manifest:
    """A manifest whose task is the one to play. An offline agent's data plays no part in that."""
    from agilerl.algorithms.core._wrapping import unwrapped

    if named is not None:
        sections = resolve(request(named, {})).model_dump()
    elif (own := found.manifest(is_needed=given.env is None)) is not None:
        sections = own.model_dump()
    elif given.env is None and given.data is None:
        raise SettingError("Name the task, with --env-id, or with --manifest if it takes more.")
    else:
        sections = {"algorithm": {"name": _algorithm_of(unwrapped(agent))}}
    preset = find_preset(sections["algorithm"]["name"])
    if preset.family in ("offline", "off-policy") and given.data is None:
        preset, sections["data"] = find_preset("dqn"), None
    elif preset.family in ("offline", "off-policy", "on-policy") and given.data is not None:
        raise SettingError("This agent is scored in its environment, so it takes no data.")
    if given.env is not None:
        sections["environment"] = {"path": (sections.get("environment") or {}).get("path")}
    if found.is_foreign and named is None:
        sections["environment"] = (sections.get("environment") or {}) | {"path": None}
        if given.env is None and "training" in sections:
            refuse_foreign_code(Manifest.parse(sections))
        else:
            sections["data"] = sections["llm"] = sections["tasks"] = None
    training = sections.get("training") or {}
    kept = {key: training.get(key) for key in ("seed", "eval_steps", "sum_scores")}
    if sections.get("llm") or preset.family == "bandit":
        kept["eval_steps"] = rows if sections.get("llm") else None
    asked = {name: sections[name] for name in _OF_THE_TASK if sections.get(name) is not None}
    asked |= {"algorithm": {"name": preset.name}, "training": kept | {"pop_size": 1}}
    return resolve(request(_without_nulls(asked), given.as_overrides()))


def _without_nulls(sections: dict[str, Any]) -> dict[str, Any]:
    return {
        name: {key: value for key, value in own.items() if value is not None and value != []}
        for name, own in sections.items()
    }


def _algorithm_of(agent: Any) -> str:
    """One of the same family, which is all that scoring depends on."""
    if agent._IS_TEAM:
        return "ippo"
    is_own = agent._FAMILY in (None, "on-policy", "off-policy")
    return "ppo" if is_own else type(agent).__name__
