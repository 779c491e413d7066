"""A scheduler's decision as plain data, which can be made, tested and sent without networks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np


@dataclass(frozen=True)
class Child:
    parent: int  # a position in the present population
    index: int

    def clone(self, parent: Any) -> Any:
        agent = parent.clone(self.index)
        agent._parent = parent.index
        return agent

    def succeed(self, parent: Any) -> Any:
        """The child in the parent's own object, which nothing else may need."""
        parent._parent, parent.index = parent.index, self.index
        return parent


@dataclass(frozen=True)
class Plan:
    elite: int  # the best member's position
    children: tuple[Child, ...]  # the next population

    def apply(self, population: Sequence[Any]) -> list[Any]:
        return [child.clone(population[child.parent]) for child in self.children]

    def plain(self) -> tuple[int, list[tuple[int, int]]]:
        return self.elite, [(child.parent, child.index) for child in self.children]

    @classmethod
    def from_plain(cls, plain: tuple[int, list[tuple[int, int]]]) -> Self:
        return cls(plain[0], tuple(Child(*child) for child in plain[1]))


def recent_fitness(history: Sequence[Any], window: int) -> float:
    """The mean of the last `window` entries. NaN if any is, or if there are none."""
    return float(np.mean(history[-window:])) if len(history) else np.nan
