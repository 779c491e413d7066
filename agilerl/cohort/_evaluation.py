"""Scores members on whole episodes."""

import warnings
from collections.abc import Callable

import numpy as np

from agilerl import work
from agilerl.vector._lanes import Lanes

#: Where an evaluation episode is cut if no limit was given, so that an endless one ends.
ENDLESS_STEPS = 100_000
_LONG_STEPS = 5_000


def mean_returns(
    act: Callable[[Lanes, np.ndarray], np.ndarray], lanes: Lanes, max_steps: int | None
) -> np.ndarray:  # [member]
    """The mean return of each lane's first episode, so short episodes count no more than long ones.

    `act` is given the lanes, and which of them are still in that episode.
    """
    live, returns = np.ones(lanes.shape, bool), np.zeros(lanes.shape)
    work.counters["eval_episodes"] += live.size
    for number in range(max_steps or ENDLESS_STEPS):
        if number == _LONG_STEPS and not max_steps:
            warnings.warn(
                f"An evaluation episode is still running after {number:,} steps, and may take up "
                f"to {ENDLESS_STEPS:,}. To end it sooner, add a TimeLimit or set eval_steps.",
                stacklevel=2,
            )
        step = lanes.step(act(lanes, live), live)
        work.counters["eval_steps"] += int(np.count_nonzero(live))
        returns += step.reward
        live = live & ~(step.terminated | step.truncated)
        if not live.any():
            break
    else:
        if not max_steps:
            warnings.warn(
                f"An evaluation episode had not ended after {ENDLESS_STEPS:,} steps, and was cut "
                "there. Give the environment a time limit, or set eval_steps.",
                stacklevel=2,
            )
    return returns.mean(1)
