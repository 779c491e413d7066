"""How a hand-written loop in the style of AgileRL 2.9 keeps an agent's accounts."""

import math
import statistics
import time
from collections.abc import Iterable
from typing import Any

from agilerl.algorithms.core._settings import NON_NEGATIVE
from agilerl.errors import SettingError


class AgentMetrics:
    """What an agent has done since `clear()`. `steps` and `fitness` cover its whole life.

    This is a view. The numbers are plain data on the agent, so they are cloned and saved with it.
    """

    def __init__(self, agent: Any) -> None:
        self._agent = agent
        blank = {"logged": {}, "cleared": 0, "added": 0, "started": None, "speed": 0.0}
        self._tally: dict[str, Any] = vars(agent).setdefault("_tally", blank)

    @property
    def steps(self) -> int:
        return self._agent.steps[-1]

    @property
    def fitness(self) -> list[Any]:
        return self._agent.fitness

    @property
    def scores(self) -> list[Any]:
        return self._agent.scores[self._tally["cleared"] :]

    @property
    def steps_per_second(self) -> float:
        """In the last training step."""
        return self._tally["speed"]

    @property
    def additional_metrics(self) -> list[str]:
        return list(self._tally["logged"])

    def register(self, name: str) -> None:
        self._tally["logged"].setdefault(name, [])

    def log(self, name: str, value: Any) -> None:
        self._tally["logged"].setdefault(name, []).append(float(value))

    def get_mean(self, name: str) -> float:
        """NaN if nothing was logged under `name`."""
        values = self._tally["logged"].get(name)
        return statistics.fmean(values) if values else math.nan

    def clear(self) -> None:
        self._tally["logged"] = {name: [] for name in self._tally["logged"]}
        self._tally["cleared"] = len(self._agent.scores)


class _MetricsView:
    """Unlike a property, this lets a subclass keep an attribute of its own called `metrics`."""

    def __get__(self, agent: Any, kind: type | None = None) -> Any:
        return self if agent is None else AgentMetrics(agent)


class KeepsMetrics:
    """Adds to `steps` and `scores` as the built-in loops do."""

    steps: list[int]
    scores: list[Any]
    metrics: Any = _MetricsView()

    def init_training_step(self) -> None:
        """Begin this agent's turn in a generation."""
        AgentMetrics(self)._tally.update(started=time.time(), added=len(self.scores))

    def add_scores(self, scores: Iterable[Any]) -> None:
        """Record finished episodes' returns, unless `collect_rollouts` has just recorded them."""
        tally, scores = AgentMetrics(self)._tally, [float(score) for score in scores]
        if self.scores[tally["added"] :] != scores:
            self.scores += scores
        tally["added"] = len(self.scores)

    def finalize_training_step(self, num_steps: int) -> None:
        """End the turn, in which the agent took `num_steps` environment steps."""
        tally, num_steps = AgentMetrics(self)._tally, NON_NEGATIVE.check("num_steps", num_steps)
        if tally["started"] is None:
            raise SettingError("Call init_training_step() before finalize_training_step().")
        seconds = time.time() - tally["started"]
        tally.update(started=None, speed=num_steps / seconds if seconds > 0 else 0.0)
        self.steps[-1] += int(num_steps)
        self.steps.append(self.steps[-1])
