"""Collecting experience."""

from agilerl.rollouts.on_policy import collect_rollouts

__all__ = ["collect_rollouts"]
