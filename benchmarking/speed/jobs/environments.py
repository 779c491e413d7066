"""The time that a run's environments need by themselves, with no library around them."""

import copy
import functools
import math
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import gymnasium as gym
import numpy as np


class Recording:
    """Every reset and step of the environments of one kind.

    What a step costs may depend on the policy: a lander on the ground is dearer than one in the
    air, and each crash costs a reset. So the floor replays the run's own seeds and actions.
    """

    def __init__(self, name: str) -> None:
        self.name, self.steps, self._rewards = name, 0, 0.0
        # For each environment, its episodes: the arguments of the reset, and the actions.
        self._episodes: dict[gym.Env, list[tuple[dict[str, Any], list[Any]]]] = defaultdict(list)

    @contextmanager
    def running(self) -> Iterator[None]:
        kind = type(self._bare())
        reset, step = kind.reset, kind.step
        resetting = False

        @functools.wraps(reset)
        def recorded_reset(env: gym.Env, **arguments: Any) -> tuple[Any, ...]:
            nonlocal resetting
            self._episodes[env].append((arguments, []))
            resetting = True  # LunarLander's reset takes a step of its own.
            result = reset(env, **arguments)
            resetting = False
            return result

        def recorded_step(env: gym.Env, action: Any) -> tuple[Any, ...]:
            result = step(env, action)
            if not resetting:
                self._episodes[env][-1][1].append(copy.copy(action))
                self.steps += 1
                self._rewards += float(result[1])
            return result

        with mock.patch.multiple(kind, reset=recorded_reset, step=recorded_step):
            yield

    def replay(self) -> float:
        """The seconds for the same episodes, one after another, with no wrappers."""
        seconds = rewards = 0.0
        for episodes in self._episodes.values():
            env, start = self._bare(), time.perf_counter()
            for arguments, actions in episodes:
                env.reset(**arguments)
                for action in actions:
                    rewards += float(env.step(action)[1])
            seconds += time.perf_counter() - start
        if not math.isclose(rewards, self._rewards, rel_tol=1e-9):
            raise RuntimeError(f"{self.name} did not repeat its episodes from their seeds.")
        return seconds

    def _bare(self) -> gym.Env:
        return gym.make(self.name).unwrapped


def native_seconds(name: str, lanes: int, steps: int) -> float:
    """The seconds for `steps` of Gymnasium's native vector version, with no lane ever idle."""
    env = gym.make_vec(name, lanes, "vector_entry_point")
    env.action_space.seed(0)
    actions = np.array([env.action_space.sample() for _ in range(64)])
    start = time.perf_counter()
    env.reset(seed=0)
    for number in range(steps // lanes):
        env.step(actions[number % len(actions)])
    return time.perf_counter() - start
