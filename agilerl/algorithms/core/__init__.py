"""What every algorithm shares."""

from agilerl.algorithms.core.base import EvolvableAlgorithm, RLAlgorithm, SingleAgentAlgorithm
from agilerl.algorithms.core.optimizer_wrapper import OptimizerWrapper
from agilerl.algorithms.core.stacked import StackedAlgorithm

__all__ = [
    "EvolvableAlgorithm",
    "OptimizerWrapper",
    "RLAlgorithm",
    "SingleAgentAlgorithm",
    "StackedAlgorithm",
]
