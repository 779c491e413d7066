"""Settings that change in the course of a run, such as an annealed learning rate."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from agilerl.algorithms.core.base import RLAlgorithm


@contextmanager
def scheduled(
    members: Sequence[RLAlgorithm], max_steps: int
) -> Iterator[Callable[[Iterable[int]], None]]:
    """Gives a function to call with the steps that each member has taken in this generation.

    A setting gets its own value back at the end, so that is what mutates and what is saved.
    """
    schedules = [member._schedules(max_steps) for member in members]
    originals = [
        (member, name, getattr(member, name))
        for member, own in zip(members, schedules, strict=True)
        for name in own
    ]

    def reach(taken: Iterable[int]) -> None:
        if originals:
            for member, own, steps in zip(members, schedules, taken, strict=False):
                for name, value_at in own.items():
                    setattr(member, name, value_at(member.steps[-1] + steps))

    try:
        yield reach
    finally:
        for member, name, value in originals:
            setattr(member, name, value)
