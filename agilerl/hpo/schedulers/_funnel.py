"""Population-based training in a population that narrows."""

import math
from dataclasses import dataclass

from agilerl.algorithms.core._settings import COUNT
from agilerl.hpo._plan import Child, Contest, Round
from agilerl.hpo.schedulers._narrowing import Narrowing
from agilerl.hpo.schedulers._pbt import PBT

#: The last cut comes at this share of the run, and each cut this many times later than the one
#: before. So those of 8 members come at 1/16, about 3/16, and 1/2.
_LAST_CUT, _SPACING = 0.5, math.sqrt(8)


@dataclass
class Funnel(PBT, Narrowing):
    """The worse half is dropped at each of a few cuts, and between them this is `PBT`.

    Most steps then go to the line that wins. Eight members take about twice the steps of one run.

    Args:
        survivors: How many reach the end.
    """

    survivors: int = 1
    _CALLED = "A funnel"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.survivors = COUNT.check("survivors", self.survivors)

    def contests(self, round: Round) -> list[Contest]:
        if (places := self._places(round)) < len(round.members):
            return [Contest(range(len(round.members)), places)]
        return super().contests(round) if len(round.members) > 1 else []

    def plan(self, round: Round) -> list[Child]:
        if 1 < len(round.members) <= self._places(round):
            return super().plan(round)
        return self._keep_the_best(round)

    def _scheduled_places(self, round: Round) -> int:
        """A cut falls on the nearest end of a generation, and takes no more than half."""
        reached = round.progress * (1 + 0.5 / round.generation)
        cuts_to_come = max(math.ceil(math.log(_LAST_CUT / reached, _SPACING)), 0)
        return max(self.survivors * 2**cuts_to_come, math.ceil(len(round.members) / 2))
