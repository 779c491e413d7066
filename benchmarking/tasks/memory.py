"""A task that no policy can solve without a memory."""

from typing import Any

import gymnasium as gym
import numpy as np

CUES = 4
DELAYS = range(4, 13)


class Memory(gym.Env):
    """Shows one of four cues, then 4 to 12 random ones, and then pays 1 for naming the first.

    An observation is a one-hot cue, whether it is the first, and whether the answer is due. Without
    a memory, the mean return is 0.25 whatever the policy.
    """

    observation_space = gym.spaces.Box(0, 1, (CUES + 2,), np.float32)
    action_space = gym.spaces.Discrete(CUES)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        delay = self.np_random.integers(DELAYS.start, DELAYS.stop)
        self.cues, self.time = self.np_random.integers(CUES, size=1 + delay).tolist(), 0
        return self._observe(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        answered = self.time == len(self.cues)
        self.time += not answered
        return self._observe(), float(answered and action == self.cues[0]), answered, False, {}

    def _observe(self) -> np.ndarray:
        observation = np.zeros(CUES + 2, np.float32)
        observation[CUES] = self.time == 0
        observation[self.cues[self.time] if self.time < len(self.cues) else -1] = 1
        return observation


MEMORY = "benchmarking/Memory-v0"
gym.register(MEMORY, Memory)
