"""What the schedulers that drop members have in common."""

from abc import abstractmethod
from typing import ClassVar

from agilerl.errors import SettingError
from agilerl.hpo._plan import Child, Round
from agilerl.hpo.schedulers._base import Scheduler
from agilerl.hpo.space import SearchSpace


class Narrowing(Scheduler):
    """The population is cut down to `survivors`. A subclass says when."""

    survivors: int
    _CALLED: ClassVar[str]  # at the start of a message

    def check(self, population: int, space: SearchSpace) -> None:
        if population <= self.survivors:
            raise SettingError(
                f"{self._CALLED} needs a population above its {self.survivors} survivors, "
                f"not {population}."
            )

    def _places(self, round: Round) -> int:
        """How many may go on, which can be more than there are."""
        if round.progress <= 0:
            raise SettingError(
                f"{self._CALLED} needs the run's length, so it runs only in built-in loops."
            )
        return self._scheduled_places(round)

    @abstractmethod
    def _scheduled_places(self, round: Round) -> int: ...

    def _keep_the_best(self, round: Round) -> list[Child]:
        best = round.ranked()[: self._places(round)]
        return [member.keep() for member in round.members if member in best]
