"""`agilerl.replay`: one fresh agent, reared as a run's winner was."""

import json
import os
from collections.abc import Collection, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from agilerl.errors import CheckpointError
from agilerl.ranks._world import join
from agilerl.runs import _history
from agilerl.runs._folder import MANIFEST, RunFolder
from agilerl.runs.winner import WINNER, best_of
from agilerl.training._manifest import Manifest
from agilerl.training._manifest_file import read_manifest
from agilerl.training._run import Result, winner_of
from agilerl.training._settings import setting_names
from agilerl.training.evolve import evolve, load
from agilerl.training.presets import find_preset


def replay(source: str | os.PathLike[str], *, seed: int | None = None, **arguments: Any) -> Result:
    """Train one fresh agent with a winner's architecture, on its schedule of hyperparameters.

    Args:
        source: The run's folder, which is only read.
        seed: By default, a new one is drawn.
        **arguments: As for `evolve`, such as `run_dir`, `device`, or `env` for another task,
            which does not get the run's keyword arguments and wrappers.
            A setting that is given holds throughout, in place of the winner's.
    """
    with (world := join()).together():
        sections = world.from_main(lambda: _manifest_for(Path(source).expanduser(), arguments))
    if isinstance(env := arguments.get("env"), str) and env != sections["environment"]["name"]:
        sections["environment"] |= {"config": {}, "wrappers": [], "unrecorded": []}
    return evolve(sections, seed=seed, **arguments)


def _manifest_for(path: Path, given: Collection[str]) -> dict[str, Any]:
    RunFolder.info(path)
    if not (path / MANIFEST).exists():
        raise CheckpointError(f"{path} has no manifest, since a train_* function made it.")
    manifest = Manifest.parse(read_manifest(path / MANIFEST))
    sections, valid = manifest.model_dump(), setting_names(find_preset(manifest.algorithm.name))
    try:
        winner = _winner(path, manifest)
        stages = [(stage["steps"], stage["settings"]) for stage in winner["schedule"]]
        network = winner["network"]
        first = {name: value for name, value in stages[0][1].items() if name in valid}
        varying = [name for name in first if any(own[name] != first[name] for _, own in stages)]
    except (KeyError, TypeError, IndexError, AttributeError, json.JSONDecodeError) as error:
        raise CheckpointError(f"{path / WINNER} is damaged: {error!r}.") from error
    has_rate = "lr" in given or "learning_rate" in given
    varying = [n for n in varying if n not in given and not (has_rate and n.startswith("lr"))]
    schedule = [{"steps": at, "settings": {n: own[n] for n in varying}} for at, own in stages]
    sections["algorithm"] |= first
    sections["network"] = {} if manifest.training.checkpoint else network
    sections["training"] |= {"pop_size": 1, "seed": None}
    sections["training"] |= {"independent": False, "target_score": None}
    sections["selection_strategy"] = sections["mutation"] = None
    search = sections["search"]
    search |= {"scheduler": "replay", "options": {"schedule": schedule}, "space": {}}
    search["unrecorded"] = [name for name in search["unrecorded"] if name != "scheduler"]
    if manifest.search.is_classic and not search["confirm"]:
        del search["confirm"]
    return sections


def _winner(path: Path, manifest: Manifest) -> Mapping[str, Any]:
    """A run that has not ended has no file yet, but its best agent has a past all the same."""
    if (path / WINNER).exists():
        return json.loads((path / WINNER).read_bytes())
    history = _history.read(path)
    if (best := best_of(history)) is None:
        raise CheckpointError(f"{path} has no winner yet: no member has earned a fitness.")
    agent = None if manifest.llm else load(path)
    generation, index = best[0], best[1] if agent is None else agent.index
    if (winner := winner_of(manifest, history, agent, generation, index)) is None:
        raise CheckpointError(f"{path} stopped while it saved. Resume it first.")
    return asdict(winner)
