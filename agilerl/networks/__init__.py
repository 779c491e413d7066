"""Evolvable networks: an encoder that suits the observation space, and a head."""

from agilerl.networks.actors import StochasticActor
from agilerl.networks.base import EvolvableNetwork
from agilerl.networks.q_networks import QNetwork
from agilerl.networks.value_networks import ValueNetwork

__all__ = ["EvolvableNetwork", "QNetwork", "StochasticActor", "ValueNetwork"]
