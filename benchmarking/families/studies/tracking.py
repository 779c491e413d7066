"""What a run folder and the trackers add to the time of `ppo-cartpole`."""

import statistics
import tempfile
from pathlib import Path

from benchmarking.families.measure import Measure, Result, verdict
from benchmarking.libraries import OURS
from benchmarking.pages import markdown_table

PAGE = Path(__file__).parents[3] / "docs" / "watching.md"
#: Each way of running, and the loop's arguments beside a run folder.
WAYS = {
    "The run folder": {},
    "With TensorBoard": {"tensorboard": True},
    "With TensorBoard and W&B, offline": {"tensorboard": True, "wb": True},
}


def side_by_side(rounds: int) -> Result:
    """Each way in turn, from one seed, so that all do the same work. Imports are not timed."""
    from benchmarking.speed.jobs.populations import train

    def seconds(scale: float, extra: dict[str, bool] | None) -> float:
        with tempfile.TemporaryDirectory() as folder:
            own = {} if extra is None else extra | {"run_dir": folder}
            run = train("ppo-cartpole", scale, 1, lambda arguments, _: arguments.update(own))
        return run["seconds"]

    ways = {"plain": None} | WAYS
    for extra in ways.values():
        seconds(0.01, extra)
    times = [{name: seconds(1, extra) for name, extra in ways.items()} for _ in range(rounds)]
    return {name: round(statistics.median(own[name] for own in times), 3) for name in ways}


def table(measure: Measure) -> str:
    run = measure(OURS, side_by_side, True, rounds=5)
    rows = [["Nothing recorded", f"{run['plain']:.2f}", "", ""]]
    for name in WAYS:
        added = run[name] / run["plain"] - 1
        rows.append([name, f"{run[name]:.2f}", f"{added:+.1%}", verdict(added < 0.05, run)])
    return markdown_table(["On one core", "Seconds, median of 5", "Added", "Under 5%"], rows)
