"""What every algorithm shares."""

from agilerl.algorithms.core.base import EvolvableAlgorithm, RLAlgorithm
from agilerl.algorithms.core.optimizer_wrapper import OptimizerWrapper
from agilerl.algorithms.core.stacked import StackedAlgorithm

__all__ = [
    "EvolvableAlgorithm",
    "OptimizerWrapper",
    "RLAlgorithm",
    "SingleAgentAlgorithm",
    "StackedAlgorithm",
]

SingleAgentAlgorithm = RLAlgorithm  # its name in AgileRL 2.58
