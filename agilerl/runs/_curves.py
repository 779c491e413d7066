"""A run's records as curves, and as a table."""

import math
from collections.abc import Iterator
from numbers import Real
from typing import Any

from agilerl.runs._scalars import finite_mean
from agilerl.runs._view import RunView
from agilerl.runs.records import GenerationRecord, MemberRecord

_COLUMNS = ("index", "steps", "fitness", "score", "parameters", "mutation")


def member_numbers(member: MemberRecord) -> dict[str, Any]:
    own: dict[str, Any] = {
        "fitness": member.fitness,
        "score": member.score,
        "regret": member.regret,
    }
    own |= {"parameters": member.parameters}
    own |= {f"settings/{name}": value for name, value in member.hyperparameters.items()}
    own |= {f"losses/{name}": value for name, value in member.losses.items()}
    return {name: float(value) for name, value in own.items() if isinstance(value, Real)}


def population_numbers(record: GenerationRecord) -> dict[str, float | None]:
    """`fitness` is the best member's. The members' other numbers are averaged."""
    members = list(map(member_numbers, record.members))
    names = dict.fromkeys(name for own in members for name in own)
    means = {name: finite_mean(own.get(name) for own in members) for name in names}
    known = [member.fitness for member in record.members if math.isfinite(member.fitness)]
    return means | {
        "fitness": max(known, default=None),
        "mean_fitness": means.get("fitness"),
        "best_fitness": record.best_fitness,
        "steps_per_second": record.steps_per_second,
    }


def member_table(name: str, run: RunView) -> Iterator[list[Any]]:
    """A header, and then a row for each member of each generation."""
    some = [member for record in run.spread(200) for member in record.members]
    settings = list(dict.fromkeys(key for member in some for key in member.hyperparameters))
    losses = list(dict.fromkeys(key for member in some for key in member.losses))
    yield ["run", "task", "generation", *_COLUMNS, *settings, *losses]
    for record in run.every():
        for member in record.members:
            own = [getattr(member, column) for column in _COLUMNS]
            own += [*map(member.hyperparameters.get, settings), *map(member.losses.get, losses)]
            yield [name, run.task, record.generation, *own]
