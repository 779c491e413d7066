"""Splits a population into cohorts."""

import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from agilerl.algorithms.core.base import RLAlgorithm
from agilerl.cohort._cohort import Cohort, layout


@dataclass
class Group:
    slots: list[int]  # the members' positions in the population
    members: list[Any]
    cohort: Cohort
    reason: str | None  # why its member cannot stack with others

    def refresh(self) -> None:
        """A member's own code may have replaced a network or its optimizer's state."""
        if self.reason is not None:
            self.cohort.lead._cohort()


def form_groups(
    population: Sequence[RLAlgorithm], take_turns: bool = False, reason: str | None = None
) -> list[Group]:
    """As few cohorts as the members allow. With `take_turns` or a `reason`, one for each."""
    plans: dict[object, tuple[list[int], str, str | None]] = {}
    for slot, agent in enumerate(population):
        backend, obstacle = agent._backend()
        why = reason or agent._why_alone() or obstacle
        alone = take_turns or why is not None
        key = slot if alone else (type(agent), backend, agent._switches(), layout(agent))
        plans.setdefault(key, ([], backend, why))[0].append(slot)
    groups = []
    for slots, backend, why in plans.values():
        members = [population[slot] for slot in slots]
        for member in members:
            member._shared = None
        cohort = members[0]._cohort() if len(members) == 1 else Cohort(members, backend)
        for member in members if len(members) > 1 else ():
            member._shared = weakref.ref(cohort)
        groups.append(Group(slots, members, cohort, why))
    return groups
