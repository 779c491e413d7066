"""An evolving population of recurrent PPO agents, on a pendulum whose speed they cannot see."""

from typing import Any
from unittest import mock

import gymnasium as gym
from gymnasium.envs.classic_control import PendulumEnv

from benchmarking.speed.jobs import populations
from benchmarking.workloads import PPO, WORKLOADS


class BlindPendulum(PendulumEnv):
    def __init__(self) -> None:
        super().__init__()
        self.observation_space = gym.spaces.Box(-1, 1, (2,))

    def _get_obs(self) -> Any:
        return super()._get_obs()[:2]


BLIND_PENDULUM = "benchmarking/BlindPendulum-v0"
gym.register(BLIND_PENDULUM, BlindPendulum, max_episode_steps=200)

# A batch is 8 sequences of 16 steps: the 128 rows of the other PPO workloads.
SETTINGS = PPO | {"BATCH_SIZE": 8, "MAX_SEQ_LEN": 16, "RECURRENT": True, "USE_ROLLOUT_BUFFER": True}
NET = {
    "latent_dim": 64,
    "encoder_config": {"hidden_state_size": 64},
    "head_config": {"hidden_size": [64]},
}
WORKLOAD = {"ppo-recurrent": ("PPO", BLIND_PENDULUM, SETTINGS, NET, 8, 4096, ["lr"])}


def evolve(scale: float, seed: int) -> dict[str, Any]:
    with mock.patch.dict(WORKLOADS, WORKLOAD):
        return populations.evolve(*WORKLOAD, scale, seed)
