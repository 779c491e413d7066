"""The trainer of each family of algorithms."""

from agilerl.training.off_policy import OffPolicyTrainer
from agilerl.training.on_policy import OnPolicyTrainer

__all__ = ["OffPolicyTrainer", "OnPolicyTrainer"]
