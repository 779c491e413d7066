"""Before a coding agent's first step: a warm start, and the screening of tasks."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from agilerl.coding._attempt import Attempt
from agilerl.coding._demonstrations import Oracle, retold
from agilerl.coding._messages import Refusal
from agilerl.coding._record import Record
from agilerl.coding._tasks import Task
from agilerl.errors import SettingError
from agilerl.llm._adapters import ACTOR
from agilerl.runs import _history
from agilerl.runs._attempts import SOLVED, successes
from agilerl.training._coding_crew import Crew, episode_of

_OWN_TRIES = 8


def warm_up(crew: Crew, agents: Sequence[Any], rng: np.random.Generator) -> int:
    """The first member imitates successful attempts, and the others become like it.

    Returns how many there were.
    """
    lead, spec = agents[0], crew.assignment.spec
    episodes = [episode_of(own) for own in _successes(crew, lead, rng) if own.turns]
    episodes = [e for e in episodes if all(len(t.context + t.action) <= lead._context for t in e)]
    if not (count := sum(crew.world.numbers(len(episodes)))):
        raise SettingError(
            f"The warm start from {spec.warm_start!r} has no successful attempt that fits the "
            "model's context. `agilerl tasks check` tries the solutions."
        )
    lead._imitate(episodes, spec.warm_epochs, spec.warm_lr)
    for agent in agents:
        agent._adapters.set(ACTOR, lead._adapters.tensors(ACTOR))
        agent._start_here()
        agent.reinit_optimizers()
    return count


def _successes(crew: Crew, lead: Any, rng: np.random.Generator) -> list[Record]:
    own, ends = crew.assignment, lead._sampling(False).end_ids
    source, tasks = str(own.spec.warm_start), crew.share(own.train[: own.spec.warm_tasks])
    if source == "solutions":
        oracles = [[crew.start(t, Oracle.of(t, own.template, ends))] for t in tasks if t.solution]
        return _solved(crew.collect(lead, oracles, "warm start", 0))
    if source == "own":
        return _solved(
            crew.collect(lead, crew.launch(lead, tasks, _OWN_TRIES, rng), "warm start", 0)
        )
    held = {task.name for task in own.held} - {task.name for task in own.train}
    try:
        rows = [row for row in successes(Path(source)) if row["task"] not in held]
        chosen = set(list(dict.fromkeys(row["task"] for row in rows))[: own.spec.warm_tasks])
        rows = [row for row in rows if row["task"] in chosen][crew.world.rank :: crew.world.size]
        return [retold(row["segments"], own.template, ends) for row in rows]
    except (Refusal, *_history.DAMAGE) as error:
        raise SettingError(f"The attempts in {source} cannot be learned from: {error}") from error


def _solved(groups: list[list[Attempt]]) -> list[Record]:
    return [own.record for group in groups for own in group if (own.reward or 0) >= SOLVED]


def screen(crew: Crew, agent: Any, rng: np.random.Generator) -> list[Task]:
    """The tasks whose solve rate is within bounds."""
    spec, tasks = crew.assignment.spec, crew.assignment.train
    groups = crew.collect(
        agent, crew.launch(agent, crew.share(tasks), spec.screen, rng), "screening", 0
    )
    rates = {
        group[0].task.name: fmean(solved)
        for group in groups
        if (solved := [own.reward >= SOLVED for own in group if own.reward is not None])
    }
    rates = {name: rate for own in crew.world.all_gather(rates) for name, rate in own.items()}
    low, high = spec.screen_min, spec.screen_max
    if not (kept := [task for task in tasks if low <= rates.get(task.name, -1) <= high]):
        never, always = (sum(rate == end for rate in rates.values()) for end in (0, 1))
        raise SettingError(
            f"No task has a solve rate from {low:g} to {high:g}. Of {len(tasks):,}, {never:,} were "
            f"never solved and {always:,} always. Use a warm start, other tasks or other bounds."
        )
    return kept
