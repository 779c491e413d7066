"""What a search has spent, and what the agent that it would return is worth."""

import time
from collections.abc import Callable
from typing import Any

from benchmarking.search.tasks import Task

MARKS = 8
EPISODES_AT_A_MARK, FINAL_EPISODES = 8, 32
_FRESH_SEED = 2**31  # every agent is scored on the same episodes, which no search has seen


class Ledger:
    """Scoring is the study's cost and not the method's, so it is off the clock and the budget.

    Args:
        count: Gives the environment steps that this process has taken.
        play: `play(agent, episodes, seed)` gives a mean return.
        marks: At how many evenly spaced shares of the budget a score is taken.
    """

    def __init__(
        self,
        task: Task,
        seed: int,
        count: Callable[[], int],
        play: Callable[[Any, int, int], float],
        marks: int = MARKS,
    ) -> None:
        self.task, self.seed, self.play = task, seed, play
        self._count, self._marks, self._passed = count, marks, 0
        self._origin = self._now()
        self._scored: tuple[Any, float] = None, 0.0
        self._curve: list[list[float]] = []

    @property
    def left(self) -> int:
        return self.task.budget - int(self._spent()[0])

    def note(self, agent: Any) -> None:
        """Take the score of `agent`, the best so far, if a mark has been passed."""
        passed = int(self._spent()[0]) * self._marks // self.task.budget
        if self._passed < passed < self._marks:
            self._passed = passed
            self._enter(agent, EPISODES_AT_A_MARK, again=False)

    def close(self, agent: Any) -> dict[str, Any]:
        """A curve's rows hold steps, CPU seconds and the return. The last is of `agent`."""
        _, cpu, wall = self._spent()
        self._enter(agent, FINAL_EPISODES, again=True)
        return {"curve": self._curve, "core_share": round(cpu / wall, 2)}

    def _enter(self, agent: Any, episodes: int, again: bool) -> None:
        spent = self._spent()
        if again or agent is not self._scored[0]:
            self._scored = agent, self.play(agent, episodes, _FRESH_SEED)
        self._curve.append([int(spent[0]), round(spent[1], 2), round(self._scored[1], 2)])
        self._origin = [now - own for now, own in zip(self._now(), spent, strict=True)]

    def _now(self) -> list[float]:
        return [self._count(), time.process_time(), time.perf_counter()]

    def _spent(self) -> list[float]:
        return [now - then for now, then in zip(self._now(), self._origin, strict=True)]
