"""Variations on the workloads: wide and convolutional networks, a user's environment, long runs."""

from typing import Any
from unittest import mock

import gymnasium as gym

from benchmarking.speed.jobs import populations
from benchmarking.tasks.pixels import CATCH
from benchmarking.workloads import DQN, GENERATIONS, NET, NUM_ENVS, PPO, SMALL_NET, WORKLOADS

WIDE = {
    "latent_dim": 256,
    "max_latent_dim": 512,
    "encoder_config": {"hidden_size": [256]},
    "head_config": {"hidden_size": [256]},
}
CNN = {
    "latent_dim": 64,
    "encoder_config": {"channel_size": [16, 32], "kernel_size": [4, 3], "stride_size": [2, 2]},
    "head_config": {"hidden_size": [64]},
}
SHAPES = ["lr", "batch_size", "learn_step"]

# Rows like those of `WORKLOADS`, with shorter generations.
VARIANTS = {
    "ppo-cartpole-wide": ("PPO", "CartPole-v1", PPO, WIDE, 8, 2048, ["lr"]),
    "ppo-mixed-wide": ("PPO", "CartPole-v1", PPO, WIDE, 8, 2048, SHAPES),
    "dqn-lander-wide": ("DQN", "LunarLander-v3", DQN, WIDE, 6, 128, ["lr"]),
    "ppo-cnn": ("PPO", CATCH, PPO, CNN, 4, 3072, ["lr"]),
    "dqn-cnn": ("DQN", CATCH, {**DQN, "BATCH_SIZE": 64, "LEARN_STEP": 4}, CNN, 4, 1024, ["lr"]),
    "ppo-long": ("PPO", "CartPole-v1", PPO, NET, 8, 1024, ["lr"]),
    # Not LunarLander: the process grows with each of its resets, whoever calls them.
    "dqn-long": ("DQN", "CartPole-v1", DQN, SMALL_NET, 6, 32, ["lr"]),
}
LONG_GENERATIONS = 200


def capped(net: dict[str, Any]) -> dict[str, Any]:
    """`net`, free to shrink and grow back, but never past the size that it starts with."""
    (width,) = net["head_config"]["hidden_size"]
    limits = {"min_mlp_nodes": 16, "max_mlp_nodes": width, "max_hidden_layers": 1}
    blocks = {block: net[block] | limits for block in ("encoder_config", "head_config")}
    return net | blocks | {"max_latent_dim": net["latent_dim"]}


VARIANTS |= {
    f"{name}-capped": (*row[:3], capped(row[3]), *row[4:])
    for name, row in VARIANTS.items()
    if name.endswith("-long")
}


def evolve(name: str, scale: float, seed: int, **overrides: Any) -> dict[str, Any]:
    with mock.patch.dict(WORKLOADS, VARIANTS):
        return populations.evolve(name, scale, seed, **overrides)


def evolve_on_own_env(name: str, scale: float, seed: int) -> dict[str, Any]:
    """Run a workload on a vector environment that the library did not make and cannot copy."""
    env = gym.vector.SyncVectorEnv([lambda: gym.make(WORKLOADS[name][1])] * NUM_ENVS)
    return evolve(name, scale, seed, env=env)


def evolve_for_long(name: str, scale: float, seed: int) -> dict[str, Any]:
    """Run many short generations, to see whether memory grows."""
    from agilerl.components.replay_buffer import ReplayBuffer

    overrides = {"eval_steps": 16, "memory": ReplayBuffer(1024)} if "dqn" in name else {}
    return evolve(name, max(1, scale * LONG_GENERATIONS / GENERATIONS), seed, **overrides)
