"""Which runs the study has, and their results, which are kept so that it resumes."""

import json
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from benchmarking.search.tasks import DEVELOPMENT, HELD_OUT, PARTS, RECOVERY, TASKS, tasks_of

RESULTS = Path(__file__).with_name("results.jsonl")
COMPARED = ("default", "pbt", "random", "tournament", "optuna", "one-run", "one-long-run")
SB3_TASK = "ppo-walker"
_METHODS = {
    DEVELOPMENT: COMPARED,
    HELD_OUT: (*COMPARED, "bad-start"),
    RECOVERY: ("default", "bad-start"),
}


class Run(NamedTuple):
    task: str
    method: str
    seed: int

    def __str__(self) -> str:
        return " ".join(map(str, self))


Results = dict[Run, dict[str, Any]]


def all_runs() -> Iterator[Run]:
    for part in *PARTS, RECOVERY:
        tasks = [TASKS[name] for name in tasks_of(part)]
        for seeds in zip(*(task.seeds for task in tasks), strict=True):
            for task, seed in zip(tasks, seeds, strict=True):
                methods = [*_METHODS[part], *["optuna-sb3"] * (task.name == SB3_TASK)]
                yield from (Run(task.name, method, seed) for method in methods)


def stored() -> Results:
    rows = map(json.loads, RESULTS.read_text().splitlines() if RESULTS.exists() else ())
    return {Run(*map(row.pop, Run._fields)): row for row in rows}


def store(results: Results) -> None:
    partial = RESULTS.with_suffix(".partial")
    partial.write_text(
        "".join(json.dumps(r._asdict() | results[r]) + "\n" for r in sorted(results))
    )
    partial.replace(RESULTS)


def warm_up() -> None:
    """So that no run's clock counts an import, or the kernel's compilation."""
    from benchmarking.search import evolving

    warnings.simplefilter("ignore")
    for task in TASKS.values():
        evolving.train(
            replace(task, budget=64), 0, {"training": {"pop_size": 1, "eval_steps": 1}}, bool
        )


def perform(run: Run) -> dict[str, Any]:
    from benchmarking.search import evolving, methods

    return methods.METHODS[run.method](evolving.open_ledger(TASKS[run.task], run.seed))
