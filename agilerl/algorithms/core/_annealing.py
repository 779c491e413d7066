"""A setting's value as a function of the steps that an agent has taken."""

from collections.abc import Callable

Annealing = Callable[[int], float]


def linear(start: float, end: float, steps: float) -> Annealing:
    """From `start` to `end` in `steps` steps, and `end` from then on."""
    return lambda step: end if step >= steps else start + (end - start) * step / steps
