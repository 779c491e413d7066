"""A scheduler's decision as plain data, which can be made, tested and sent without networks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Child:
    parent: int  # a position in the present population
    index: int


@dataclass(frozen=True)
class Plan:
    elite: int  # the best member's position
    children: tuple[Child, ...]  # the next population

    def apply(self, population: Sequence[Any]) -> list[Any]:
        children = [population[child.parent].clone(child.index) for child in self.children]
        for agent, child in zip(children, self.children, strict=True):
            agent._parent = population[child.parent].index
        return children


def recent_fitness(history: Sequence[Any], window: int) -> float:
    """The mean of the last `window` entries. NaN if any is, or if there are none."""
    return float(np.mean(history[-window:])) if len(history) else np.nan
