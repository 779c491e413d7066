"""What every algorithm shares."""

from agilerl.algorithms.core.base import EvolvableAlgorithm, RLAlgorithm
from agilerl.algorithms.core.optimizer_wrapper import OptimizerWrapper

__all__ = ["EvolvableAlgorithm", "OptimizerWrapper", "RLAlgorithm"]
