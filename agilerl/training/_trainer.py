"""What a family of algorithms adds to the generation loop: how to train, and how to evaluate."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from agilerl.algorithms.core._acting import evaluation_policy
from agilerl.algorithms.core._grouping import Group, Recorded, form_groups
from agilerl.algorithms.core._own import check_own
from agilerl.algorithms.core._recurrence import remembers
from agilerl.algorithms.core._settings import COUNT, OPTIONAL_COUNT
from agilerl.algorithms.core._wrapping import outermost
from agilerl.algorithms.core.base import RLAlgorithm
from agilerl.cohort._evaluation import mean_returns
from agilerl.errors import CheckpointError, SettingError
from agilerl.ranks._world import World
from agilerl.rollouts._remember import SlotMemory
from agilerl.spaces._observations import channels_first_space, same_layout
from agilerl.training._memory import FOR_ENVIRONMENTS
from agilerl.vector._lanes import Lanes, Pool, draw_seed, num_envs_of, spaces_of
from agilerl.vector._pools import open_pool
from agilerl.vector._recipe import Recipe

#: Called with the fraction of a group's generation that is done.
Progress = Callable[[float], None]


@dataclass
class Trained:
    """What one member did in a generation."""

    steps: int
    scores: list[float]
    losses: dict[str, float] = field(default_factory=dict)


class Trainer(ABC):
    """Trains and evaluates cohorts on a Gymnasium environment, or on a Recipe for one."""

    family: str  # of the algorithms that it trains
    max_steps: int  # the run's length, which the loop sets
    pool: Pool
    world: World

    def __init__(
        self,
        env: Any,
        *,
        eval_steps: int | None = None,
        eval_loop: int = 1,
        eval_envs: int | None = None,
        swap_channels: bool = False,
    ) -> None:
        if not (isinstance(env, Recipe) or hasattr(env, "step")):
            raise SettingError(f"env must be a Gymnasium environment, not {env!r}.")
        self.env, self.swap_channels = env, swap_channels
        self.num_envs = num_envs_of(env)
        self.eval_steps: int | None = OPTIONAL_COUNT.check("eval_steps", eval_steps)
        self.eval_loop: int = COUNT.check("eval_loop", eval_loop)
        self.eval_envs: int = OPTIONAL_COUNT.check("eval_envs", eval_envs) or self.num_envs
        self._own_env: Any = None
        self._recorded: Recorded = []
        self._memories: dict[int, Any] = {}  # of each slot's running episodes

    def check(self, population: Sequence[Any]) -> None:
        """Refuse agents that cannot train here."""
        given = self.env.spaces() if isinstance(self.env, Recipe) else spaces_of(self.env)
        wanted = channels_first_space(given[0]) if self.swap_channels else given[0], given[1]
        for agent in population:
            if not (isinstance(agent, RLAlgorithm) and agent._FAMILY in (self.family, None)):
                family = getattr(agent, "_FAMILY", None) if isinstance(agent, RLAlgorithm) else None
                advice = f" Use train_{family.replace('-', '_')}." if family else ""
                raise SettingError(
                    f"This loop trains {self.family} agents, not a {type(agent).__name__}.{advice}"
                )
            if agent._FAMILY is None:
                check_own(agent, self.family)
            for name, space in zip(("observation_space", "action_space"), wanted, strict=True):
                if not same_layout(getattr(agent, name), space):
                    raise SettingError(
                        f"Agent {agent.index}'s {name} is {getattr(agent, name)}, but the "
                        f"environment's is {space}."
                    )

    @FOR_ENVIRONMENTS
    def open(self, members: int, world: World) -> None:
        """Make environments for at most `members` on this rank."""
        self.members, self.world = members, world
        self._rng = np.random.default_rng(int(torch.randint(2**62, ())))
        self.pool = open_pool(self.env, members, draw_seed(self._rng))

    def close(self) -> None:
        self._recorded.clear()
        if hasattr(self, "pool"):
            self.pool.close()
        if self._own_env is not None:
            self._own_env.close()

    def follow_env(self) -> None:
        """Give up the copies if a callback, such as a curriculum, has changed the original."""
        if (
            not (self.pool.kind == "shared" or isinstance(self.env, Recipe))
            and self.env.recipe is None
        ):
            self.pool.close()
            self.pool = open_pool(self.env, self.members, draw_seed(self._rng))
            self._memories.clear()

    def groups(self, population: Sequence[RLAlgorithm]) -> list[Group]:
        return form_groups(population, self.pool.kind == "shared", recorded=self._recorded)

    def begin_generation(self) -> None:
        self._eval_seed = self.world.numbers(draw_seed(self._rng))[0]

    def action_shares(self) -> list[float] | None:
        """How often each action was taken in this generation, on all ranks, if that is counted."""
        return None

    @contextmanager
    def training(self, group: Group) -> Iterator[tuple[Lanes, SlotMemory | None]]:
        """The group's training lanes and, if it is recurrent, its memory of their episodes."""
        saved = [self._memories.pop(slot, None) for slot in group.slots]
        with self.pool.training(group.slots) as lanes:
            recurrent = remembers(group.cohort.lead)
            memory = SlotMemory(group.cohort, lanes.shape[1], saved) if recurrent else None
            yield lanes, memory
        if memory is not None and self.pool.kind != "shared":  # which is reset at each handover
            self._memories.update(zip(group.slots, memory.save(), strict=True))

    @abstractmethod
    def train(self, group: Group, steps: int, progress: Progress) -> list[Trained]: ...

    def evaluate(self, group: Group) -> list[float]:
        """Every member's mean return, on episodes that start alike for the whole generation."""
        lead = group.cohort.lead
        if lead._overrides("test"):
            env, before = self._gymnasium_env(), len(lead.fitness)
            env.reset(seed=self._eval_seed)
            swap = {"swap_channels": True} if self.swap_channels else {}
            test = outermost(lead).test
            fitness = test(env, max_steps=self.eval_steps, loop=self.eval_loop, **swap)
            appended = lead.fitness[before:]
            del lead.fitness[before:]  # the loop keeps the history
            return [float(appended[-1] if fitness is None else fitness)]
        means = []

        def act(policy: Callable[..., Any], *arguments: Any) -> Any:
            self.world.check()
            return policy(*arguments)

        for loop in range(self.eval_loop):
            seed = self._eval_seed + loop * self.eval_envs
            policy = partial(act, evaluation_policy(group.cohort, self.swap_channels))
            with self.pool.evaluation(group.slots, self.eval_envs, seed) as lanes:
                means.append(mean_returns(policy, lanes, self.eval_steps))
        return np.mean(means, axis=0).tolist()

    def _gymnasium_env(self) -> Any:
        """An ordinary environment, for a user's code that steps one itself."""
        if not isinstance(self.env, Recipe):
            return self.env
        if self._own_env is None:
            self._own_env = self.env.vectorised()
        return self._own_env

    def state(self, replay_dir: Path | None) -> dict[str, Any]:
        """This rank's part of the run state. A collective, in which rank 0 has the folder."""
        return {
            "rng": self._rng.bit_generator.state,
            "members": self.members,
            "environments": [self.pool.kind, self.num_envs],
            "pool": self.pool.state(),
            "memories": self._memories,
        }

    def saved(self, replay_dir: Path) -> None:  # noqa: B027
        """The last `state` is safely on disk, so whatever only older ones needed can go."""

    def restore(self, states: list[dict[str, Any]], replay_dir: Path | None) -> bool:
        """Go on from the `state` of each rank that saved. False if episodes had to restart."""
        state = states[self.world.rank % len(states)]
        if state["environments"][0] == "shared" and isinstance(
            getattr(self.env, "recipe", None), Recipe
        ):
            self.env.recipe = None
            self.follow_env()
        if state["environments"] != [self.pool.kind, self.num_envs]:
            raise CheckpointError(
                f"The run had {state['environments'][1]} environments, made in its own way. "
                "Resume it with the environment that it began with."
            )
        if len(states) != self.world.size:
            self.pool.restore(_with_statistics(self.pool.state(), state["pool"]))
            return False
        self._rng.bit_generator.state = state["rng"]
        exact = self.pool.restore(state["pool"])
        self._memories = state.get("memories", {}) if exact else {}
        return exact


def _with_statistics(new: dict[str, Any], saved: dict[str, Any]) -> dict[str, Any]:
    """A new pool's state with a saved one's normalisers, without which the agents would be lost."""
    if "episodes" not in saved:
        return new | {key: value for key, value in saved.items() if key == "normalisers"}
    restart = {"normalisers": saved["episodes"][0][0]["normalisers"], "actions": None}
    return new | {"episodes": [[lane | restart for lane in own] for own in new["episodes"]]}
