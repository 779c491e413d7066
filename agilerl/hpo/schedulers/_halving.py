"""Successive halving (Jamieson and Talwalkar, 2016, arXiv 1502.07943)."""

import math
from dataclasses import dataclass

from agilerl.algorithms.core._settings import COUNT, Domain
from agilerl.hpo._plan import Child, Contest, Round
from agilerl.hpo.schedulers._narrowing import Narrowing

_FACTOR = Domain("a number above 1", low=1, above_low=True)


@dataclass
class Halving(Narrowing):
    """Start wide, and keep the best. Nobody is copied or changed.

    Of 8 members, 4 go on after an eighth of the run, 2 after a quarter, and 1 after half.

    Args:
        factor: Each cut divides the population by this, and comes this much later than the last.
        survivors: How many reach the end.
    """

    factor: float = 2
    survivors: int = 1
    _CALLED = "Halving"

    def __post_init__(self) -> None:
        self.factor = _FACTOR.check("factor", self.factor)
        self.survivors = COUNT.check("survivors", self.survivors)

    def contests(self, round: Round) -> list[Contest]:
        return [Contest(range(len(round.members)), self._places(round))]

    def plan(self, round: Round) -> list[Child]:
        return self._keep_the_best(round)

    def _scheduled_places(self, round: Round) -> int:
        cuts_to_come = max(math.ceil(-math.log(round.progress, self.factor) - 1e-9) - 1, 0)
        return int(self.survivors * self.factor**cuts_to_come)
