"""Reinforcement learning with evolutionary hyperparameter and architecture search."""

__version__ = "0.1.0"
