"""What a run hands over beside its best agent: how good it is, its shape, and how it was reared."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from agilerl.runs._history import plain
from agilerl.runs.records import GenerationRecord, MemberRecord
from agilerl.storage._atomic import write_atomically

__all__ = ["Confirmation", "Stage", "Winner"]

WINNER = "winner.json"


@dataclass(frozen=True)
class Confirmation:
    """A measurement on episodes that played no part in choosing the agent."""

    mean_return: float
    low: float
    high: float
    """`low` to `high` is the 95% interval of the mean."""
    episodes: int


@dataclass(frozen=True)
class Stage:
    """From `steps` on, the winner's line trained with these settings."""

    steps: int
    settings: dict[str, Any]
    index: int
    """The ancestor that it began with."""
    parameters: int


@dataclass(frozen=True)
class Winner:
    index: int
    generation: int
    """The one in which it was evaluated."""
    steps: int
    fitness: float
    confirmation: Confirmation | None
    network: dict[str, Any]
    """Its architecture, as a manifest's `network` or a `net_config`."""
    schedule: list[Stage]

    def write(self, folder: Path) -> None:
        write_atomically(
            folder / WINNER, (json.dumps(plain(asdict(self)), indent=2) + "\n").encode()
        )


def schedule_of(history: Sequence[GenerationRecord], generation: int, index: int) -> list[Stage]:
    """The settings of a member and its ancestors. A stage begins wherever they or the size changed.

    It starts later than step 0 if a callback put the member there, or if a record is missing.
    """
    line: list[MemberRecord] = []
    records = {record.generation: record for record in history}
    while record := records.get(generation - len(line)):
        if line:
            index = next((birth.parent for birth in record.births if birth.index == index), index)
        if not (members := [member for member in record.members if member.index == index]):
            break
        line.append(members[0])
    stages: list[Stage] = []
    steps = max((r.steps for r in history if r.generation <= generation - len(line)), default=0)
    for member in reversed(line):
        own = member.hyperparameters, member.parameters
        if not stages or (stages[-1].settings, stages[-1].parameters) != own:
            stages.append(Stage(steps, own[0], member.index, own[1]))
        steps = member.steps
    return stages


def best_of(history: Sequence[GenerationRecord]) -> tuple[int, int] | None:
    """The generation and the index of the fittest member, or of the latest of several."""
    entries = [
        (member.fitness, record.generation, member.index)
        for record in history
        for member in record.members
        if not math.isnan(member.fitness)
    ]
    return max(entries)[1:] if entries else None
