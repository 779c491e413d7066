"""MiniGrid's observations without the mission, which is text."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import FilterObservation

from agilerl.errors import require


def without_mission(env: gym.Env) -> gym.Env:
    """The standard view becomes one vector. A view that a wrapper has changed stays as it is."""
    space: Any = env.observation_space
    if not (isinstance(space, spaces.Dict) and _is_text(space.get("mission"))):
        return env
    original: Any = env.unwrapped.observation_space
    if space.keys() == {"image", "direction", "mission"} and space["image"] is original["image"]:
        return _OneHot(env)
    return FilterObservation(env, [key for key in space if key != "mission"])


def _is_text(space: gym.Space | None) -> bool:
    return isinstance(space, require("minigrid.core.mission", "minigrid").MissionSpace)


class _OneHot(gym.ObservationWrapper):
    """Each cell's object, colour and state, and then the agent's direction."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        names = require("minigrid.core.constants", "minigrid")
        cell = [len(names.OBJECT_TO_IDX), len(names.COLOR_TO_IDX), len(names.STATE_TO_IDX)]
        width, height, _ = env.observation_space["image"].shape
        sizes = np.array([*cell * (width * height), env.observation_space["direction"].n])
        self._starts, self._size = sizes.cumsum() - sizes, sizes.sum()
        self.observation_space = spaces.Box(0, 1, (self._size,), np.uint8)

    def observation(self, observation: dict[str, Any]) -> np.ndarray:
        bits = np.zeros(self._size, np.uint8)
        bits[self._starts + np.append(observation["image"], observation["direction"])] = 1
        return bits
