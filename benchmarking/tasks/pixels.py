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

#: A manifest that solves it, for `agilerl.evolve`. Perfect play scores 1, and random play -0.6.
MANIFEST = {
    "algorithm": {
        "name": "PPO",
        "lr": 3e-3,
        "learn_step": 960,
        "batch_size": 120,
        "update_epochs": 4,
        "gamma": 0.95,
        "gae_lambda": 0.8,
        "ent_coef": 0.005,
        "share_encoders": True,
    },
    "environment": {"name": f"benchmarking.tasks.pixels:{CATCH}", "num_envs": 32},
    "network": {
        "latent_dim": 64,
        "encoder_config": {"channel_size": [16], "kernel_size": [4], "stride_size": [2]},
        "head_config": {"hidden_size": [64]},
    },
    "training": {"max_steps": 57_600, "evo_steps": 9_600, "pop_size": 1, "eval_envs": 200},
}
