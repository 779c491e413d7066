"""A task whose only reward lies further off than random actions ever get."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

_MOVES = {0: (0, 1), 1: (1, 0), 2: (0, -1), 3: (-1, 0)}
_PLAN = """
###########
#S........#
#.........#
########..#
#.........#
#.........#
#..########
#.........#
#........G#
###########
"""


class Rooms(gym.Env):
    """Three rooms, with doors at opposite ends. Reaching the far corner pays 1 and ends it.

    The observation is the cell, one-hot. The shortest way takes 27 of the 60 steps.
    """

    _cells = np.array([list(row) for row in _PLAN.split()])
    observation_space = spaces.Box(0, 1, (_cells.size,), np.float32)
    action_space = spaces.Discrete(4)

    def __init__(self, max_steps: int = 60) -> None:
        self.max_steps = max_steps

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.place, self.steps = (1, 1), 0
        return self._observe(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        (row, column), (down, right) = self.place, _MOVES[int(action)]
        if self._cells[row + down, column + right] != "#":
            self.place = row + down, column + right
        self.steps += 1
        arrived = bool(self._cells[self.place] == "G")
        return self._observe(), float(arrived), arrived, self.steps == self.max_steps, {}

    def _observe(self) -> np.ndarray:
        observation = np.zeros(self._cells.shape, np.float32)
        observation[self.place] = 1
        return observation.ravel()


ROOMS = "benchmarking/Rooms-v0"
gym.register(ROOMS, Rooms)
