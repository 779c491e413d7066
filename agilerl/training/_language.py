"""How ILQL and BC_LM train for a generation, on episodes of text."""

import inspect
import random
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch

from agilerl import work
from agilerl.algorithms.core._grouping import Group
from agilerl.algorithms.core._language import LanguageAlgorithm
from agilerl.algorithms.core._playing import check_game
from agilerl.data.rl_data import DataPoint, Iterable_RL_Dataset, List_RL_Dataset
from agilerl.errors import CheckpointError, SettingError
from agilerl.ranks._world import World
from agilerl.training._memory import FOR_UPDATES
from agilerl.training._trainer import Progress, Trained, Trainer

_SAMPLED = 64  # episodes, for the checks before training and for the fingerprint


class LanguageTrainer(Trainer):
    """A step is one update, on episodes drawn with replacement. Members go one by one.

    Args:
        make_env: Makes an environment, which only scores the members.
        eval_envs, eval_loop, eval_steps: Games side by side, rounds of those, and their most turns.
    """

    family, unit = "language", "episode"
    why_inexact = "the data set draws on a random generator of its own"

    def __init__(
        self,
        dataset: Any,
        make_env: Callable[[], Any],
        eval_envs: int,
        eval_loop: int = 1,
        eval_steps: int | None = None,
    ) -> None:
        super().__init__()
        self.dataset, self._make_env = dataset, make_env
        self.eval_envs, self.eval_loop, self.eval_steps = eval_envs, eval_loop, eval_steps

    def check(self, population: Sequence[Any]) -> None:
        longest = self.dataset.collate(self._sample(), "cpu")["tokens"].shape[1]
        for agent in population:
            if not isinstance(agent, LanguageAlgorithm):
                raise self.wrong_family(agent)
            if agent.dataset is None:  # it came from a checkpoint
                agent.dataset = self.dataset
            agent._check_vocabulary()
            if longest > agent.model.block_size:
                raise SettingError(
                    f"The data has an episode of {longest} tokens, but the network's block_size is "
                    f"{agent.model.block_size}. Raise that, or give the data set a max_len."
                )

    def open(self, members: int, world: World) -> None:
        super().open(members, world)
        sample = self._sample()
        if not any(episode.action_idxs for episode in sample):
            raise SettingError(
                "The data's episodes have no action to learn from. In to_sequence(), what the "
                "agent says has a reward that is a number, such as 0, and not None."
            )
        # A data set with a generator of its own gives others each time, and cannot be followed.
        first, second = map(_checksum, (sample, self._sample()))
        self._fingerprint = [self._size(), first if first == second else None]
        with _seeded(0), self._games(1, 0):
            pass

    def describe(self) -> str:
        source = "sampled" if (size := self._size()) is None else f"{size:,}"
        games = self.eval_envs * self.eval_loop
        return (
            f"Learning offline from {source} episodes of text. A step is an update. Fitness is "
            f"the mean return of {games:,} games."
        )

    def train(self, group: Group, steps: int, progress: Progress) -> list[Trained]:
        (agent,), sums = group.members, Counter[str]()
        with work.UPDATE, FOR_UPDATES:
            for step in range(1, steps + 1):
                sums.update(agent.learn(self._draw(agent.batch_size, self._rng)))
                progress(step / steps)
        return [Trained(steps, [], {name: total / steps for name, total in sums.items()})]

    def evaluate(self, group: Group) -> list[float]:
        (agent,) = group.members
        before = len(agent.fitness)
        with _seeded(self._eval_seed), self._games(self.eval_envs, self._eval_seed) as games:
            fitness = agent.test(games, max_steps=self.eval_steps, loop=self.eval_loop)
        del agent.fitness[before:]  # the loop keeps the history
        return [float(fitness)]

    def returns(self, agent: Any, count: int | None, seed: int) -> np.ndarray:
        """Each episode's, for an agent outside a run."""
        agent = agent.clone()
        agent.dataset = self.dataset
        with _seeded(seed), self._games(count or 20, seed) as games:
            return np.array([agent.test([game], max_steps=self.eval_steps) for game in games])

    def state(self, replay_dir: Path | None) -> dict[str, Any]:
        return super().state(replay_dir) | {"data": self._fingerprint}

    def restore(self, states: list[dict[str, Any]], replay_dir: Path | None) -> bool:
        (size, checksum), (size_now, checksum_now) = states[0]["data"], self._fingerprint
        is_known = None not in (checksum, checksum_now)
        if size != size_now or (is_known and checksum != checksum_now):
            raise CheckpointError(
                "The data set's episodes are not those that the run began with. Resume with the "
                "same data, or start a new run from this one's best agent."
            )
        return super().restore(states, replay_dir) and is_known

    def _size(self) -> int | None:
        return self.dataset.size() if isinstance(self.dataset, List_RL_Dataset) else None

    def _draw(self, count: int, rng: np.random.Generator) -> list[DataPoint]:
        if (size := self._size()) is None:
            return [self.dataset.sample_item() for _ in range(count)]
        return list(map(self.dataset.get_item, rng.integers(size, size=count).tolist()))

    def _sample(self) -> list[DataPoint]:
        with _seeded(0):
            return self._draw(_SAMPLED, np.random.default_rng(0))

    @contextmanager
    def _games(self, count: int, seed: int) -> Iterator[list[Any]]:
        """New ones each time, so that no evaluation depends on those before it."""
        games: list[Any] = []
        try:
            for number in range(count):
                games.append(game := self._make_env())
                check_game(game)
                if "seed" in inspect.signature(game.reset).parameters:
                    game.reset(seed=seed + number)
            yield games
        finally:
            for game in games:
                getattr(game, "close", lambda: None)()


def check_dataset(dataset: object) -> None:
    if not isinstance(dataset, (List_RL_Dataset, Iterable_RL_Dataset)):
        raise SettingError(
            "A language model learns from a List_RL_Dataset or an Iterable_RL_Dataset, not "
            f"{dataset!r:.80}."
        )
    if isinstance(dataset, List_RL_Dataset) and not dataset.size():
        raise SettingError(f"The data set, a {type(dataset).__name__}, has no episodes.")


def _checksum(episodes: list[DataPoint]) -> int:
    return zlib.crc32(repr([(each.tokens, each.rewards) for each in episodes]).encode())


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """A language environment takes no seed, so it gets one through the global generators."""
    python, numpy = random.getstate(), np.random.get_state()
    gpus = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    try:
        with torch.random.fork_rng(devices=gpus):
            random.seed(seed)
            np.random.seed(seed % 2**32)
            torch.default_generator.manual_seed(seed)
            for gpu in gpus:
                torch.cuda.default_generators[gpu].manual_seed(seed)
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
