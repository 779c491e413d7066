"""The algorithms. Each is one file: its settings, its networks and its update."""

from agilerl.algorithms.dqn import DQN
from agilerl.algorithms.ppo import PPO

__all__ = ["DQN", "PPO"]
