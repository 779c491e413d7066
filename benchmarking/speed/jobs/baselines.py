"""One Stable-Baselines3 agent with the network, steps and updates of one `ppo-cartpole` member."""

import time
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import nn

from benchmarking.speed.jobs.meters import parameter_count
from benchmarking.workloads import GENERATIONS, NUM_ENVS, WORKLOADS

_, ENV_NAME, SETTINGS, NET, _, EVO_STEPS, _ = WORKLOADS["ppo-cartpole"]
WIDTH = NET["latent_dim"]


def layer(inputs: int, affine: bool = True) -> nn.Module:
    norm = nn.LayerNorm(WIDTH, elementwise_affine=affine)
    return nn.Sequential(nn.Linear(inputs, WIDTH), norm, nn.ReLU())


class Trunk(nn.Module):
    """The shared encoder and both heads' hidden layers, in the shape of SB3's `MlpExtractor`."""

    latent_dim_pi = latent_dim_vf = WIDTH

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.encoder = nn.Sequential(layer(inputs), layer(WIDTH, affine=False))
        self.actor, self.critic = layer(WIDTH), layer(WIDTH)

    def forward(self, obs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        latent = self.encoder(obs)
        return self.actor(latent), self.critic(latent)

    def forward_actor(self, obs: torch.Tensor) -> torch.Tensor:
        return self.actor(self.encoder(obs))

    def forward_critic(self, obs: torch.Tensor) -> torch.Tensor:
        return self.critic(self.encoder(obs))


def ppo(scale: float, seed: int) -> dict[str, Any]:
    from stable_baselines3 import PPO
    from stable_baselines3.common.monitor import Monitor
    from stable_baselines3.common.policies import ActorCriticPolicy
    from stable_baselines3.common.vec_env import DummyVecEnv

    class Policy(ActorCriticPolicy):
        def _build_mlp_extractor(self) -> None:
            self.mlp_extractor = Trunk(self.features_dim)

    model = PPO(
        Policy,
        DummyVecEnv([lambda: Monitor(gym.make(ENV_NAME))] * NUM_ENVS),
        learning_rate=SETTINGS["LR"],
        n_steps=SETTINGS["LEARN_STEP"] // NUM_ENVS,
        batch_size=SETTINGS["BATCH_SIZE"],
        n_epochs=SETTINGS["UPDATE_EPOCHS"],
        ent_coef=0.01,
        stats_window_size=NUM_ENVS,
        seed=seed,
        device="cpu",
    )
    start = time.perf_counter()
    model.learn(int(EVO_STEPS * GENERATIONS * scale))
    seconds = time.perf_counter() - start
    parameters = parameter_count([model.policy])
    return {
        "seconds": seconds,
        "best_fitness": float(np.mean([episode["r"] for episode in model.ep_info_buffer])),
        "first_parameters": parameters,
        "mean_parameters": parameters,
    }
