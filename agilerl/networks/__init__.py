"""Evolvable networks: an encoder that suits the observation space, and a head."""

from agilerl.networks.actors import DeterministicActor, SquashedGaussianActor, StochasticActor
from agilerl.networks.base import EvolvableNetwork
from agilerl.networks.distributional import CategoricalQNetwork, RainbowQNetwork
from agilerl.networks.q_networks import ContinuousQNetwork, QNetwork
from agilerl.networks.value_networks import ValueNetwork

__all__ = [
    "CategoricalQNetwork",
    "ContinuousQNetwork",
    "DeterministicActor",
    "EvolvableNetwork",
    "QNetwork",
    "RainbowQNetwork",
    "SquashedGaussianActor",
    "StochasticActor",
    "ValueNetwork",
]
