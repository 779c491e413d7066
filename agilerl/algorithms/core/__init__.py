"""What every algorithm shares."""

from agilerl.algorithms.core.base import EvolvableAlgorithm, RLAlgorithm

__all__ = ["EvolvableAlgorithm", "RLAlgorithm"]
