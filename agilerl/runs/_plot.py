"""`agilerl.plot`: curves over runs and seeds."""

import io
import os
import warnings
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np

from agilerl.errors import CheckpointError, require, unknown_name
from agilerl.runs import _history
from agilerl.runs._curves import population_numbers
from agilerl.runs._tables import mean_and_margin
from agilerl.runs._view import RunView, find_runs
from agilerl.runs.records import GenerationRecord

X_AXES = {
    "steps": "steps per member",
    "total_steps": "steps of all members",
    "generation": "generation",
    "seconds": "seconds",
}
_POINTS = 1000
#: Runs that differ only in these are seeds of one experiment.
_INCIDENTAL = (
    *("training.seed", "mutation.rand_seed", "environment.path", "environment.workers"),
    *("training.save_model", "tracking."),
)


@dataclass
class Curve:
    """The mean over the seeds of one experiment, for as far as all of them have come."""

    task: str
    label: str
    runs: list[str]
    x: list[float]
    mean: list[float]
    margin: list[float | None]


@dataclass
class _Line:
    name: str
    run: RunView
    records: list[GenerationRecord]
    x: list[float]
    y: list[float]


def plot(*runs: str | os.PathLike[str], metric: str = "fitness", x: str = "steps") -> Any:
    """A Matplotlib figure, with a panel for each task and a curve for each experiment.

    Runs that differ only in their seed share a curve: their mean, with its 95% interval.

    Args:
        *runs: Run folders, or folders that hold runs. By default, `runs`.
        metric: "fitness" (of each generation's best member), "best_fitness" (so far),
            "mean_fitness", "score", "parameters", "settings/NAME" or "losses/NAME".
        x: "steps", "total_steps", "generation" or "seconds".
    """
    return drawn(*curves_of(runs or ["runs"], metric, x), metric, x)


def curves_of(places: Any, metric: str, x: str) -> tuple[list[Curve], list[tuple[float, float]]]:
    """With the fitness of every member as points, if that is the metric of a single run."""
    if x not in X_AXES:
        raise unknown_name("x axis", x, X_AXES)
    metric = metric.replace("learning_rate", "lr")
    lines, names = _read(find_runs(*places), metric, x)
    if not names:
        raise CheckpointError(f"No run in {', '.join(map(str, places))} has a generation yet.")
    if not (lines := [line for line in lines if np.isfinite(line.y).any()]):
        raise unknown_name("metric", metric, names)
    by_task: dict[str, list[_Line]] = defaultdict(list)
    for line in lines:
        by_task[line.run.task].append(line)
    curves = [curve for own in by_task.values() for curve in _experiments(own)]
    pairs = zip(lines[0].x, lines[0].records, strict=True)
    points = [(at, member.fitness) for at, record in pairs for member in record.members]
    return curves, points if len(lines) == 1 and metric == "fitness" else []


def drawn(curves: list[Curve], points: list[tuple[float, float]], metric: str, x: str) -> Any:
    matplotlib = require("matplotlib", "plot")
    from matplotlib.figure import Figure

    class Shown(Figure):
        def _repr_png_(self) -> bytes:  # for a notebook that has not imported pyplot
            self.savefig(image := io.BytesIO(), format="png")
            return image.getvalue()

    tasks = list(dict.fromkeys(curve.task for curve in curves))
    labels = list(dict.fromkeys(curve.label for curve in curves))
    columns = min(len(tasks), 3)
    rows = -(-len(tasks) // columns)
    with matplotlib.rc_context({"text.parse_math": False, "text.usetex": False}):
        figure = Shown(figsize=(5.5 * columns, 3.8 * rows), layout="constrained")
        for number, task in enumerate(tasks, start=1):
            panel, handles = figure.add_subplot(rows, columns, number), dict[Any, str]()
            for curve in (own for own in curves if own.task == task):
                colour, count = f"C{labels.index(curve.label)}", len(curve.runs)
                mean, margin = np.array(curve.mean), np.array(curve.margin, float)
                marker = "o" if len(mean) == 1 else None
                (line,) = panel.plot(curve.x, mean, color=colour, marker=marker)
                panel.fill_between(curve.x, mean - margin, mean + margin, color=colour, alpha=0.15)
                handles[line] = curve.label + f" ({count} seeds)" * (count > 1)
            if points:
                handles[panel.plot(*np.array(points).T, ".", color="0.6", zorder=1)[0]] = "members"
            panel.set(title=task, xlabel=X_AXES[x], ylabel=metric)
            panel.grid(alpha=0.3)
            panel.legend(handles, handles.values(), fontsize="small")
    return figure


def _read(paths: dict[str, Any], metric: str, x: str) -> tuple[list[_Line], set[str]]:
    """Each run's line, and the names of all their metrics. A damaged run is left out."""
    lines, names = [], set[str]()
    for name, path in paths.items():
        try:
            run = RunView(path)
            records = list(run.every()) if x == "seconds" else run.spread(_POINTS)
            at = [float(getattr(record, x)) for record in records]
            numbers = list(map(population_numbers, records))
            y = np.array([own.get(metric) for own in numbers], float).tolist()
            run.manifest  # noqa: B018
        except _history.DAMAGE as error:
            if len(paths) == 1:
                raise CheckpointError(str(error)) from error
            warnings.warn(f"{name} is left out. {error}", stacklevel=4)
            continue
        names.update(*numbers)
        lines.append(_Line(name, run, records, list(accumulate(at)) if x == "seconds" else at, y))
    return lines, names


def _experiments(lines: list[_Line]) -> Iterator[Curve]:
    """A curve's label has the settings in which it differs from the algorithm's other curves."""
    groups: dict[str, dict[str, _Line]] = defaultdict(dict)
    for line in sorted(lines, key=lambda line: line.records[-1].generation):
        key = repr(_flat(line.run.manifest) or line.name)
        groups[key][str(line.run.setting("training.seed"))] = line  # a seed counts once
    for seeds in sorted((list(own.values()) for own in groups.values()), key=lambda s: s[0].name):
        run = seeds[0].run
        own = _flat(run.manifest)
        others = [_flat(line.run.manifest) for line in lines if line.run.algorithm == run.algorithm]
        keys = [key for key in own if any(other.get(key) != own[key] for other in others if other)]
        shown = ", ".join(f"{key.rpartition('.')[2]}={_short(own[key])}" for key in keys[:3])
        name = f" ({seeds[0].name.partition('/')[0]})" if len(keys) > 3 else ""
        label = f"{run.setting('training.exp_name') or run.algorithm} {shown}{name}".strip()
        label = label if own else f"{run.algorithm} {seeds[0].name}".strip()
        yield Curve(run.task, label, [line.name for line in seeds], *_mean(seeds))


def _short(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else f"{value!s:.30}"


def _mean(seeds: list[_Line]) -> tuple[list[float], list[float], list[float | None]]:
    first, last = max(line.x[0] for line in seeds), min(line.x[-1] for line in seeds)
    grid = sorted({at for line in seeds for at in line.x if first <= at <= last}) or [first]
    grid = [*grid[: -1 : -(-len(grid) // _POINTS)], grid[-1]]
    columns = np.array([np.interp(grid, line.x, line.y) for line in seeds]).T
    known = (column[np.isfinite(column)].tolist() for column in columns)
    means = [mean_and_margin(own) if own else (np.nan, None) for own in known]
    return grid, [mean for mean, _ in means], [margin for _, margin in means]


def _flat(sections: dict[str, Any]) -> dict[str, Any]:
    keys = ((f"{name}.{key}", own) for name, part in sections.items() for key, own in part.items())
    return {key: own for key, own in keys if not key.startswith(_INCIDENTAL)}
