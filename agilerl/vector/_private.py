"""Environments of their own for every member, stepped in this process."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import create_empty_array

from agilerl.errors import SettingError
from agilerl.spaces._actions import mask_array
from agilerl.spaces._observations import map_tree
from agilerl.vector import _normalisers as normalisers
from agilerl.vector._lanes import Lanes, Step, checked, draw_seed
from agilerl.vector._recipe import Recipe

#: An episode longer than this is not kept for replaying, and restarts when the run resumes.
REPLAYABLE_STEPS = 100_000


class _Episode:
    """An environment, and what replays its running episode: a seed and the actions since."""

    def __init__(self, env: gym.Env) -> None:
        self.env = env
        self.rng: np.random.Generator  # of a training lane's seeds

    def start(self, seed: int) -> None:
        self.seed, self.actions = seed, list[Any]()
        self.obs, info = checked("reset", self.env.reset(seed=seed))
        self.mask = info.get("action_mask")

    def step(self, action: Any) -> tuple[Any, bool, bool]:
        if len(self.actions) <= REPLAYABLE_STEPS:
            self.actions.append(action.tolist())
        self.obs, reward, terminated, truncated, info = checked("step", self.env.step(action))
        self.mask = info.get("action_mask")
        return reward, terminated, truncated

    def restart(self) -> None:
        self.start(draw_seed(self.rng))

    def state(self) -> dict[str, Any]:
        replayable = len(self.actions) <= REPLAYABLE_STEPS
        return {
            "seed": self.seed,
            "rng": self.rng.bit_generator.state,
            "actions": np.array(self.actions, self.env.action_space.dtype) if replayable else None,
            "obs": map_tree(np.array, self.obs),
            "normalisers": normalisers.statistics(self.env),
        }

    def restore(self, state: dict[str, Any]) -> bool:
        self.rng.bit_generator.state = state["rng"]
        self.start(state["seed"])
        running = state["actions"] is not None and not any(
            any(self.step(action)[1:]) for action in state["actions"]
        )
        normalisers.set_statistics(self.env, state["normalisers"])
        if running and state["normalisers"]:  # they saw the replayed steps a second time
            self.obs = state["obs"]
        same: list[bool] = []
        map_tree(lambda a, b: same.append(np.array_equal(a, b, True)), state["obs"], self.obs)
        if not (running and all(same)):
            self.restart()
        return running and all(same)


class _PrivateLanes(Lanes):
    def __init__(self, episodes: list[list[_Episode]], returns: np.ndarray, restart: bool) -> None:
        super().__init__(len(episodes), len(episodes[0]))
        self._episodes = [episode for own in episodes for episode in own]
        self._restart, self.returns = restart, returns
        env = self._episodes[0].env
        self._action_space = env.action_space
        empty = create_empty_array(env.observation_space, len(self._episodes))
        self.obs, self.mask = map_tree(lambda a: a.reshape(*self.shape, *a.shape[1:]), empty), None
        self._observe(list(range(len(self._episodes))))

    def _observe(self, lanes: list[int]) -> None:
        """Replace `obs` and `mask` with copies that show where these lanes are now."""

        def updated(old: np.ndarray, *rows: Any) -> np.ndarray:
            new = old.copy()
            flat = new.reshape(len(self._episodes), *old.shape[2:])
            try:
                flat[lanes] = np.array(rows).reshape(len(rows), *old.shape[2:])
            except ValueError as error:
                what = "an action mask" if old is self.mask else "an observation"
                raise SettingError(
                    f"The environment gave {what} of shape {np.shape(rows[-1])}, where its space "
                    f"has {old.shape[2:]}."
                ) from error
            return new

        episodes = [self._episodes[lane] for lane in lanes]
        self.obs = map_tree(updated, self.obs, *(episode.obs for episode in episodes))
        if isinstance(self._action_space, gym.spaces.Box):
            return
        if self.mask is None and any(episode.mask is not None for episode in episodes):
            self.mask = np.ones((*self.shape, gym.spaces.flatdim(self._action_space)), bool)
        if self.mask is not None:
            masks = (mask_array(self._action_space, e.mask).reshape(-1) for e in episodes)
            self.mask = updated(self.mask, *masks)

    def _step(self, actions: np.ndarray, live: np.ndarray) -> Step:
        lanes = np.flatnonzero(live).tolist()
        own = actions.reshape(live.size, *actions.shape[2:])[lanes]  # a copy, for envs that write
        results = [self._episodes[lane].step(a) for lane, a in zip(lanes, own, strict=True)]
        signals = np.zeros((3, live.size))
        for signal, values in zip(signals, zip(*results, strict=True), strict=True):
            signal[lanes] = _numbers(values)
        reward, terminated, truncated = signals.reshape(3, *self.shape)
        self._observe(lanes)
        step = Step(self.obs, self.mask, reward, terminated != 0, truncated != 0, live)
        ended = np.flatnonzero(step.terminated | step.truncated).tolist()
        for lane in ended:
            if self._restart:
                self._episodes[lane].restart()
            else:
                self._episodes[lane].mask = None
        if ended:
            self._observe(ended)
        return step


def _numbers(values: tuple[Any, ...]) -> np.ndarray:
    try:
        return np.array(values, float).reshape(len(values))
    except ValueError:  # some are arrays of one element
        return np.array([np.asarray(value).item() for value in values], float)


class PrivatePool:
    kind = "private"

    def __init__(self, recipe: Recipe, members: int, seed: int, original: Any = None) -> None:
        """`original` is the script's vector environment, which gets the normalisers' statistics."""
        self._original = original
        self.description = f"each member has {recipe.num_envs} environments of its own"
        self._recipe, self._made = recipe, list[gym.Env]()
        self._evaluation: list[_Episode] = []
        self._returns = np.zeros((members, recipe.num_envs))
        rng = np.random.default_rng(seed)
        try:
            self._training = [[self._make() for _ in row] for row in self._returns]
            for episode in (episode for own in self._training for episode in own):
                (episode.rng,) = rng.spawn(1)
                episode.restart()
        except BaseException:
            self.close()
            raise
        if any(name == "obs_rms" for _, name in normalisers.running_statistics(self._made[0])):
            self.description += ". Checkpoints do not hold NormalizeObservation's statistics"

    def _make(self) -> _Episode:
        self._made.append(self._recipe.make())
        # One set for the whole population, so a child sees what its parent saw.
        normalisers.share_statistics(self._made[-1], self._made[0])
        return _Episode(self._made[-1])

    @contextmanager
    def training(self, slots: list[int]) -> Iterator[Lanes]:
        lanes = _PrivateLanes([self._training[slot] for slot in slots], self._returns[slots], True)
        yield lanes
        self._returns[slots] = lanes.returns

    @contextmanager
    def evaluation(self, slots: list[int], num_envs: int, seed: int) -> Iterator[Lanes]:
        while len(self._evaluation) < len(slots) * num_envs:
            self._evaluation.append(self._make())
        episodes = [self._evaluation[i * num_envs : (i + 1) * num_envs] for i in range(len(slots))]
        with normalisers.evaluating(*(episode.env for own in episodes for episode in own)):
            for own in episodes:
                for i, episode in enumerate(own):
                    episode.start(seed + i)
            yield _PrivateLanes(episodes, np.zeros((len(slots), num_envs)), False)

    def state(self) -> dict[str, Any]:
        episodes = [[episode.state() for episode in own] for own in self._training]
        return {"episodes": episodes, "returns": self._returns}

    def restore(self, state: dict[str, Any]) -> bool:
        exact = np.array(
            [
                [episode.restore(saved) for episode, saved in zip(own, states, strict=True)]
                for own, states in zip(self._training, state["episodes"], strict=True)
            ]
        )
        self._returns = np.where(exact, state["returns"], 0)
        return bool(exact.all())

    def close(self) -> None:
        if self._made and self._original is not None and not self._original.closed:
            for wrapper, name in normalisers.running_statistics(self._made[0]):
                copies = [copy.deepcopy(getattr(wrapper, name)) for _ in self._returns[0]]
                self._original.set_attr(name, copies)
        while self._made:
            self._made.pop().close()
