"""Interquartile means with stratified bootstrap intervals (Agarwal et al., arXiv 2108.13264)."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from benchmarking.search.runs import Results
from benchmarking.search.tasks import TASKS

STEPS, SECONDS, RETURN = range(3)  # the columns of a curve
_RESAMPLES = 10_000


class Estimate(NamedTuple):
    value: Any
    low: Any
    high: Any


def iqm(scores: np.ndarray) -> np.ndarray:
    """The mean of the middle half along the last axis. A score on its edge counts in part."""
    edges = np.clip(np.linspace(0, 1, scores.shape[-1] + 1), 0.25, 0.75)
    return np.sort(scores) @ (2 * np.diff(edges))


def estimate(
    scores: np.ndarray, minus: np.ndarray | None = None, resamples: int = _RESAMPLES
) -> Estimate:
    """Of scores [..., task, seed], or of their lead over others. Seeds are drawn within a task."""
    rng = np.random.default_rng(0)

    def whole_and_drawn(own: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        *leading, tasks, seeds = own.shape
        index = rng.integers(seeds, size=(resamples, tasks, seeds))
        drawn = own[..., np.arange(tasks)[:, None], index].reshape(*leading, resamples, -1)
        return iqm(own.reshape(*leading, -1)), iqm(drawn)

    value, drawn = whole_and_drawn(scores)
    if minus is not None:
        other, others = whole_and_drawn(minus)
        value, drawn = value - other, drawn - others
    return Estimate(value, *np.quantile(drawn, [0.025, 0.975], axis=-1))


def curves(results: Results, task: str, method: str) -> list[np.ndarray]:
    """One for each seed, with the return normalised."""
    own = [
        np.array(results[run]["curve"], float)
        for run in sorted(results)
        if run[:2] == (task, method)
    ]
    for curve in own:
        curve[:, RETURN] = TASKS[task].normalised(curve[:, RETURN])
    return own


def finals(results: Results, tasks: Sequence[str], method: str, column: int = RETURN) -> np.ndarray:
    """[task, seed]."""
    return np.array([[own[-1, column] for own in curves(results, task, method)] for task in tasks])


def scores_at(
    results: Results,
    tasks: Sequence[str],
    method: str,
    column: int,
    shares: np.ndarray,
    of: str = "optuna",
) -> np.ndarray:
    """[share, task, seed]: the latest score at each share of the budget, or of a method's time.

    Before its first score, a run counts as 0.
    """
    rows = []
    for task in tasks:
        whole = (
            TASKS[task].budget if column == STEPS else finals(results, [task], of, SECONDS).mean()
        )
        rows.append(
            [
                np.append(0, own[:, RETURN])[
                    np.searchsorted(own[:, column], shares * whole, "right")
                ]
                for own in curves(results, task, method)
            ]
        )
    return np.moveaxis(np.array(rows), -1, 0)


def time_to_match(results: Results, tasks: Sequence[str], rival: str) -> float | None:
    """The share of the rival's time from which the default stays at or above its final score."""
    shares = np.arange(1, 301) / 100
    own = iqm(scores_at(results, tasks, "default", SECONDS, shares, rival).reshape(len(shares), -1))
    below = np.flatnonzero(own < iqm(finals(results, tasks, rival).ravel()))
    first = below[-1] + 1 if len(below) else 0
    return float(shares[first]) if first < len(shares) else None
