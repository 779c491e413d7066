"""Environments, all behind one contract: see `_lanes.Lanes`."""

from agilerl.vector._dummy import DummyVecEnv

__all__ = ["DummyVecEnv"]
