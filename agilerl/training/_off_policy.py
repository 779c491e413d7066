"""How off-policy algorithms train for a generation."""

from collections.abc import Sequence
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces
from torch import Tensor

from agilerl import work
from agilerl.algorithms.core._acting import Exploration, legal, observed
from agilerl.algorithms.core._grouping import Group, form_groups
from agilerl.algorithms.core._settings import FRACTION, NON_NEGATIVE
from agilerl.algorithms.core.base import RLAlgorithm
from agilerl.cohort._stackable import is_library_method
from agilerl.components.replay_buffer import ReplayBuffer
from agilerl.errors import SettingError
from agilerl.ranks._streams import separated
from agilerl.ranks._world import World
from agilerl.rollouts._replay import remember, replay
from agilerl.training._memory import FOR_REPLAY, FOR_UPDATES
from agilerl.training._saved_replay import SavedReplay
from agilerl.training._schedules import scheduled
from agilerl.training._trainer import Progress, Trained, Trainer


class OffPolicyTrainer(Trainer):
    """Every member steps, fills the one replay buffer, and makes the updates that it then owes."""

    family = "off-policy"

    def __init__(
        self,
        env: Any,
        memory: ReplayBuffer,
        *,
        learning_delay: int = 0,
        eps_start: float = 1.0,
        eps_end: float = 0.1,
        eps_decay: float = 0.995,
        **options: Any,
    ) -> None:
        super().__init__(env, **options)
        if not isinstance(memory, ReplayBuffer):
            raise SettingError(f"memory must be a ReplayBuffer, not {memory!r}.")
        self.memory = memory
        self.learning_delay = NON_NEGATIVE.check("learning_delay", learning_delay)
        self.epsilon: float = FRACTION.check("eps_start", eps_start)
        self.eps_end: float = FRACTION.check("eps_end", eps_end)
        self.eps_decay: float = FRACTION.check("eps_decay", eps_decay)

    def check(self, population: Sequence[Any]) -> None:
        super().check(population)
        if (batch_size := max(agent.batch_size for agent in population)) > self.memory.max_size:
            raise SettingError(
                f"batch_size is {batch_size}, but the replay buffer holds only "
                f"{self.memory.max_size} rows, so no batch could ever be drawn."
            )

    def open(self, members: int, world: World) -> None:
        super().open(members, world)
        self._saved = SavedReplay(self.memory, world)
        if self.memory._rng is not None:
            self.memory._rng = separated(self.memory._rng, world.rank)

    def groups(self, population: Sequence[RLAlgorithm]) -> list[Group]:
        if is_library_method(self.memory, "sample"):
            return super().groups(population)
        return form_groups(population, reason="the replay buffer's sample() is overridden")

    def begin_generation(self) -> None:
        super().begin_generation()
        # A rank that has had no member yet is behind.
        self._first_epsilon = self.epsilon = self.world.from_main(lambda: self.epsilon)
        self._actions: np.ndarray = np.zeros(0)

    def action_shares(self) -> list[float] | None:
        counts = [own for own in self.world.all_gather(self._actions) if own.any()]
        return (np.sum(counts, axis=0) / np.sum(counts)).tolist() if counts else None

    def train(self, group: Group, steps: int, progress: Progress) -> list[Trained]:
        cohort, length = group.cohort, max(1, steps // self.num_envs)
        space, live = cohort.lead.action_space, np.ones((len(cohort), self.num_envs), bool)
        losses, updates, ended = dict[str, Tensor](), np.zeros(len(cohort), int), ~live
        self.epsilon = self._first_epsilon
        owed, ready = [0] * len(cohort), 0
        enough = min(max(member.batch_size for member in cohort.members), self.memory.max_size)

        def learn() -> None:
            with work.UPDATE, FOR_UPDATES:
                for name, loss in replay(self.memory, cohort, owed).items():
                    losses[name] = losses.get(name, 0) + loss
            group.refresh()

        with (
            self.pool.training(group.slots) as lanes,
            scheduled(cohort.members, self.max_steps) as reach,
            work.ACTING,
        ):
            for t in range(length):
                reach(repeat(t * self.num_envs))
                obs = observed(cohort, seen := lanes.obs, self.swap_channels)
                cohort.use_rows([self.num_envs] * len(cohort))
                exploration = Exploration(self.epsilon, False, ended)
                kept, action = cohort.lead._explore(cohort, obs, legal(cohort, lanes), exploration)
                lanes.start_step(action, live)
                learn()  # what the last step earned, while the environments take this one
                step = lanes.finish_step()
                ended = step.terminated | step.truncated
                with FOR_REPLAY:
                    remember(self.memory, seen, kept, step, self.swap_channels)
                self._count(space, action[step.valid])
                self.epsilon = max(self.eps_end, self.epsilon * self.eps_decay)
                ready = ready if ready >= enough else self._rows_ready(cohort.lead)
                owed = [self._owed(member, t, ready) for member in cohort.members]
                updates += owed
                progress((t + 1) / length)
            learn()
        work.counters["env_steps"] += length * live.size
        sums = {name: loss.tolist() for name, loss in losses.items()}
        means = [
            {name: each[m] / count for name, each in sums.items() if count}
            for m, count in enumerate(updates.tolist())
        ]
        return [
            Trained(length * self.num_envs, *own) for own in zip(lanes.scores, means, strict=True)
        ]

    def _rows_ready(self, agent: RLAlgorithm) -> int:
        """The rows that can be learned from. Replicas wait for the rank that has fewest."""
        rows = len(self.memory) if self.memory.counter > self.learning_delay else 0
        return rows if agent._replicas is None else min(self.world.numbers(rows))

    def _owed(self, agent: RLAlgorithm, t: int, ready: int) -> int:
        """How many updates follow vector step `t`: about one for each `learn_step` steps."""
        if ready < min(agent.batch_size, self.memory.max_size):
            return 0
        if agent.learn_step > self.num_envs:
            return int(t % (agent.learn_step // self.num_envs) == 0)
        return self.num_envs // agent.learn_step

    def _count(self, space: spaces.Space, actions: np.ndarray) -> None:
        if isinstance(space, spaces.Discrete):
            counts = np.bincount(actions - space.start, minlength=int(space.n))
            self._actions = counts + (self._actions if len(self._actions) else 0)

    @FOR_REPLAY
    def state(self, replay_dir: Path | None) -> dict[str, Any]:
        own = {"epsilon": self.epsilon, "replay": self._saved.write(replay_dir)}
        return super().state(replay_dir) | own

    def saved(self, replay_dir: Path) -> None:
        self._saved.prune(replay_dir)

    def restore(self, states: list[dict[str, Any]], replay_dir: Path | None) -> bool:
        self.epsilon = states[0]["epsilon"]
        with FOR_REPLAY:
            self._saved.read([state["replay"] for state in states], replay_dir)
        return super().restore(states, replay_dir)
