"""A run of this library that spends a task's budget, and no more."""

import tempfile
from collections.abc import Callable
from typing import Any
from unittest import mock

import agilerl
from agilerl import work
from agilerl.training._loop import _Loop
from agilerl.training._request import merge
from agilerl.utils.utils import make_vect_envs
from benchmarking.search.ledger import MARKS, Ledger
from benchmarking.search.tasks import Task

#: A confirmation, with the race among its finalists, plays about this many times `confirm`.
_CONFIRMATION = 2.5


def open_ledger(task: Task, seed: int, marks: int = MARKS) -> Ledger:
    def count() -> int:
        return work.counters["env_steps"] + work.counters["eval_steps"]

    def play(agent: Any, episodes: int, seed: int) -> float:
        env = make_vect_envs(task.env, episodes, should_async_vector=False)
        env.reset(seed=seed)
        score = float(agent.clone().test(env, loop=1))
        env.close()
        return score

    return Ledger(task, seed, count, play, marks)


def train(
    task: Task, seed: int, sections: dict[str, Any], callback: Callable[[Any], object]
) -> Any:
    """`sections` are a manifest's. By default the run has one member's steps."""
    usual = {
        "algorithm": {"name": task.algorithm},
        "environment": {"name": task.env, "workers": 0},
        "training": {"max_steps": task.member_steps, "seed": seed},
    }
    with tempfile.TemporaryDirectory() as folder:
        manifest = merge(usual, sections)
        return agilerl.evolve(manifest, run_dir=folder, callback=callback, verbose=False)


def spend(ledger: Ledger, sections: dict[str, Any]) -> dict[str, Any]:
    """The last generation is cut or stretched, so that the run ends with the budget."""
    original, is_last = _Loop.train_and_evaluate, False
    evaluation = episode = 0.0  # a member's steps in the latest one, and an episode's

    def fitted(loop: _Loop, run: Any, steps: int) -> Any:
        nonlocal is_last, evaluation, episode
        left = ledger.left - _CONFIRMATION * loop.search.judge.confirm * episode
        room = left / len(run.population) - evaluation
        is_at_the_end = steps + loop.evo_steps >= loop.trainer.max_steps
        if is_last := is_at_the_end or room < 1.5 * loop.evo_steps + evaluation / 2:
            loop.evo_steps = max(int(room), 1)
        before = work.counters.copy()
        record = original(loop, run, steps)
        used = work.counters - before
        evaluation = used["eval_steps"] / len(run.population)
        episode = used["eval_steps"] / used["eval_episodes"]
        return record

    def after(generation: Any) -> None:
        ledger.note(generation.best)
        if is_last:
            generation.stop()

    with mock.patch.object(_Loop, "train_and_evaluate", fitted):
        result = train(ledger.task, ledger.seed, sections, after)
    return ledger.close(result.best)
