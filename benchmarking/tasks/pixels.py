"""A game of catch, as a task for CNN policies. Stepping it costs next to nothing."""

from typing import Any

import gymnasium as gym
import numpy as np

SIZE = 16


class Catch(gym.Env):
    """Move a paddle under a falling ball: +1 for a catch, -1 for a miss, after `SIZE - 1` steps."""

    observation_space = gym.spaces.Box(0, 255, (3, SIZE, SIZE), np.uint8)
    action_space = gym.spaces.Discrete(3)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.row, self.column, self.paddle = 0, int(self.np_random.integers(SIZE)), SIZE // 2
        return self._frame(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self.row += 1
        self.paddle = min(max(self.paddle + int(action) - 1, 1), SIZE - 2)
        landed = self.row == SIZE - 1
        reward = (1.0 if abs(self.paddle - self.column) <= 1 else -1.0) if landed else 0.0
        return self._frame(), reward, landed, False, {}

    def _frame(self) -> np.ndarray:
        frame = np.zeros((3, SIZE, SIZE), np.uint8)
        frame[0, self.row, self.column] = 255
        frame[1, -1, self.paddle - 1 : self.paddle + 2] = 255
        return frame


CATCH = "benchmarking/Catch-v0"
gym.register(CATCH, Catch)
