"""Another spelling of `optimizer_wrapper`."""

from agilerl.algorithms.core.optimizer_wrapper import OptimizerWrapper

__all__ = ["OptimizerWrapper"]
