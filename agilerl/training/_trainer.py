"""What a family of algorithms adds to the generation loop: how to train, and how to evaluate."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch

from agilerl.algorithms.core._grouping import Group, Recorded, form_groups
from agilerl.algorithms.core.base import RLAlgorithm
from agilerl.errors import SettingError
from agilerl.ranks._world import World
from agilerl.vector._lanes import draw_seed

if TYPE_CHECKING:
    from agilerl.runs.records import GenerationRecord, MemberRecord
    from agilerl.training._population import Population

#: Called with the fraction of a group's generation that is done.
Progress = Callable[[float], None]
_LOOPS = {
    "bandit": "train_bandits",
    "LLM reward": "finetune_llm_reasoning or finetune_llm_multiturn",
    "LLM preference": "finetune_llm_preference",
    "LLM supervised": "finetune_llm_sft",
}


@dataclass
class Trained:
    """What one member did in a generation."""

    steps: int
    scores: list[Any]
    losses: dict[str, float] = field(default_factory=dict)
    regret: float | None = None  # of a bandit, over its whole life
    per_agent: bool = False  # whether a team's scores and fitness are kept as arrays, not summed


class Episodes(NamedTuple):
    """What one member scored in an evaluation."""

    returns: np.ndarray  # of each episode
    steps: int  # of them all


class Trainer(ABC):
    """Trains and evaluates a population, one group at a time."""

    family: str  # of the algorithms that it trains
    max_steps: int  # the run's length, which the loop sets
    world: World
    evolve_every: int | None = None  # the steps between selections, if not each generation's
    replicates = False  # whether every rank trains every member, and it pools their results itself
    is_trial = False  # whether it is only being tried, and so leaves out a long prelude
    why_inexact = "episodes that did not replay have restarted"  # if `restore` says that it is

    def __init__(self) -> None:
        self._recorded: Recorded = []
        #: Behind each of this rank's members' latest fitness, if that is a mean of episodes.
        self.last_episodes: dict[int, Episodes] = {}

    @abstractmethod
    def check(self, population: Sequence[Any]) -> None:
        """Refuse agents that cannot train here."""

    def wrong_family(self, agent: Any) -> SettingError:
        family = getattr(agent, "_FAMILY", None)
        loop = _LOOPS.get(family or "", f"train_{family}".replace("-", "_"))
        advice = f" Use {loop}." if family else ""
        return SettingError(
            f"This loop trains {self.family} agents, not a {type(agent).__name__}.{advice}"
        )

    def check_mutation(self, mutation: Any) -> None:  # noqa: B027
        """Refuse kinds of mutation that this family cannot undergo."""

    def open(self, members: int, world: World) -> None:
        """Get ready for at most `members` on this rank."""
        self.members, self.world = members, world
        self._rng = np.random.default_rng(int(torch.randint(2**62, ())))

    def close(self) -> None:
        self._recorded.clear()

    @abstractmethod
    def describe(self) -> str:
        """A sentence for the console, on what the members learn from."""

    def follow_env(self) -> None:  # noqa: B027
        """Catch up with what a callback has changed."""

    def groups(self, population: Sequence[RLAlgorithm]) -> list[Group]:
        return form_groups(population, recorded=self._recorded)

    def paths(self, groups: Sequence[Group]) -> list[str]:
        """Sentences for the console, on how this rank's members run and why."""
        notes = []
        for group in groups:
            backend = group.cohort.backend.name
            if group.reason:
                notes.append(f"Training member by member ({backend} back end): {group.reason}.")
            elif len(group.slots) > 1:
                notes.append(f"Training members together, stacked, on the {backend} back end.")
            elif len(groups) > 1 or self.world.size == 1:
                notes.append(f"Training one member at a time on the {backend} back end.")
            else:
                notes.append(f"A rank that holds one member trains it on the {backend} back end.")
        return notes

    def is_selection_due(self, record: "GenerationRecord", evo_steps: int) -> bool:
        every = self.evolve_every
        return every is None or record.steps // every > (record.steps - evo_steps) // every

    def begin_run(self, population: "Population") -> None:  # noqa: B027
        """A collective, before the first generation of a run that does not resume."""

    def end_generation(self, population: "Population", members: "list[MemberRecord]") -> None:  # noqa: B027
        """A collective, once every member has been evaluated."""

    def begin_generation(self) -> None:
        self.last_episodes.clear()
        self._eval_seed = self.world.numbers(draw_seed(self._rng))[0]

    def action_shares(self) -> list[float] | None:
        """How often each action was taken in this generation, on all ranks, if that is counted."""
        return None

    @abstractmethod
    def train(self, group: Group, steps: int, progress: Progress) -> list[Trained]: ...

    @abstractmethod
    def evaluate(self, group: Group) -> list[Any]:
        """Every member's fitness, on a test that is the same for the whole generation.

        A team's may be an array, in the order of its `agent_ids`.
        """

    def play(self, group: Group, count: int, seed: int, playing: Sequence[bool]) -> list[Episodes]:
        """Further evaluation episodes, which start alike for the members that are `playing`."""
        raise NotImplementedError

    def samples(self, agents: Sequence[Any], slot: int) -> list[dict[str, Any]]:
        """A few of a language model's answers in its latest evaluation. For rank 0 alone."""
        return []

    def attempts(self) -> list[dict[str, Any]]:
        """A coding agent's, since the last call. A collective, in which rank 0 gets them."""
        return []

    def state(self, replay_dir: Path | None) -> dict[str, Any]:
        """This rank's part of the run state. A collective, in which rank 0 has the folder."""
        return {"rng": self._rng.bit_generator.state, "members": self.members}

    def saved(self, replay_dir: Path) -> None:  # noqa: B027
        """The last `state` is safely on disk, so whatever only older ones needed can go."""

    def check_saved(self, state: dict[str, Any]) -> None:  # noqa: B027
        """Refuse to go on from rank 0's `state`, before any member is loaded."""

    def restore(self, states: list[dict[str, Any]], replay_dir: Path | None) -> bool:
        """Go on from the `state` of each rank that saved. False if that cannot be exact."""
        if len(states) != self.world.size:
            return False
        self._rng.bit_generator.state = states[self.world.rank]["rng"]
        return True
