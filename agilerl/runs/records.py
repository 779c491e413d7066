"""What happened in a generation, as plain data."""

from dataclasses import dataclass
from typing import Any

__all__ = ["Birth", "GenerationRecord", "MemberRecord"]


@dataclass(frozen=True)
class MemberRecord:
    """One member, as it was when it was evaluated."""

    index: int
    fitness: float
    """Mean return of the evaluation episodes. NaN if the member diverged."""
    score: float | None
    """Mean return of the training episodes that ended in this generation, if any did."""
    steps: int
    mutation: str | None
    """The last mutation that the member underwent."""
    hyperparameters: dict[str, Any]
    parameters: int
    """How many weights the member has."""
    losses: dict[str, float]
    regret: float | None = None
    """A bandit's: the reward that its pulls, and its ancestors', have fallen short of the best."""
    agent_fitness: dict[str, float] | None = None
    """A team's, by agent id. `fitness` is their sum, or without `sum_scores` their mean."""
    mean_return: float | None = None
    """`fitness` before a size penalty or a fitness function, in a run that may revise it."""
    episodes: int | None = None
    """How many episodes that is the mean of, those of a close decision included."""
    network: dict[str, Any] | None = None
    """The sizes of its policy, as a `net_config` names them. A team's are by agent or group."""


@dataclass(frozen=True)
class Birth:
    """A member of the next generation, and where it came from."""

    index: int
    parent: int
    mutation: str | None


@dataclass(frozen=True)
class GenerationRecord:
    """One round of training, evaluation and selection."""

    generation: int
    """Counts from 1."""
    steps: int
    """Environment steps so far, per member."""
    total_steps: int
    """Environment steps so far, over the whole run."""
    seconds: float
    steps_per_second: float
    best_fitness: float
    """The best fitness of this or any earlier generation."""
    members: list[MemberRecord]
    births: list[Birth]
    action_shares: list[float] | None = None
    """How often each discrete action was taken in training."""
