"""What a run folder and the trackers add to the time of `ppo-cartpole`."""

import tempfile
from collections import deque
from pathlib import Path

import numpy as np

from benchmarking.families.measure import Measure, Result, verdict
from benchmarking.libraries import OURS
from benchmarking.pages import markdown_table

PAGE = Path(__file__).parents[3] / "docs" / "watching.md"
ROUNDS = 20
#: Each way of running, and the loop's arguments beside a run folder.
WAYS = {
    "The run folder": {},
    "With TensorBoard": {"tensorboard": True},
    "With TensorBoard and W&B, offline": {"tensorboard": True, "wb": True},
}


def side_by_side(rounds: int) -> Result:
    """Each way's seconds in each round. One seed gives all the same work. Imports are not timed."""
    from benchmarking.speed.jobs.populations import train

    def seconds(scale: float, extra: dict[str, bool] | None) -> float:
        with tempfile.TemporaryDirectory() as folder:
            own = {} if extra is None else extra | {"run_dir": folder}
            run = train("ppo-cartpole", scale, 1, lambda arguments, _: arguments.update(own))
        return run["seconds"]

    ways = {"plain": None} | WAYS
    for extra in ways.values():
        seconds(0.01, extra)
    times: dict[str, list[float]] = {name: [] for name in ways}
    order = deque(ways)
    for _ in range(rounds):
        for name in order:
            times[name].append(round(seconds(1, ways[name]), 3))
        order.rotate()  # so that none always follows the same one
    return times


def table(measure: Measure) -> str:
    run = measure(OURS, side_by_side, True, rounds=ROUNDS)
    rows = [["Nothing recorded", f"{np.median(run['plain']):.2f}", "", ""]]
    for name in WAYS:
        low, added, high = np.percentile(np.divide(run[name], run["plain"]) - 1, [25, 50, 75])
        share = f"{added:+.1%} ({low:+.1%} to {high:+.1%})"
        rows.append([name, f"{np.median(run[name]):.2f}", share, verdict(added < 0.05, run)])
    headings = [f"Seconds, median of {ROUNDS}", "Added within a round (quartiles)", "Under 5%"]
    return markdown_table(["On one core", *headings], rows)
