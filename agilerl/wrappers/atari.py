"""The preprocessing that `agilerl.evolve` gives Atari games, for environments that you make."""

from agilerl.vector._atari import Atari

__all__ = ["Atari"]
