"""The study's curves, against steps and against time."""

import numpy as np
from matplotlib.figure import Figure

from benchmarking.search.report import LABELS, PAGE, methods_of
from benchmarking.search.runs import COMPARED, Results
from benchmarking.search.statistics import SECONDS, STEPS, estimate, scores_at
from benchmarking.search.tasks import PARTS, tasks_of

_AXES = {STEPS: ("share of the budget's steps", 1.15), SECONDS: ("share of Optuna's time", 1.6)}


def draw(results: Results) -> None:
    for part in PARTS:
        tasks = tasks_of(part)
        figure, lines = Figure(figsize=(6 + 2.3 * len(tasks), 6.5), layout="constrained"), {}
        panels = figure.subplots(2, len(tasks) + 1, sharey="col")
        for row, (column, (label, most)) in zip(panels, _AXES.items(), strict=True):
            shares = np.linspace(0, most, 100)
            for panel, own in zip(row, [tasks, *([task] for task in tasks)], strict=True):
                for method in (name for name in COMPARED if name in methods_of(results, own)):
                    scores = scores_at(results, own, method, column, shares)
                    value, low, high = estimate(scores, resamples=1000)
                    colour, width = f"C{COMPARED.index(method)}", 1.2 + 1.3 * (method == "default")
                    (line,) = panel.plot(shares, value, color=colour, linewidth=width)
                    panel.fill_between(shares, low, high, color=colour, alpha=0.1, linewidth=0)
                    lines[LABELS[method].replace("`", "")] = line
                panel.set(title=own[0] if len(own) == 1 else f"all {part} tasks", xlabel=label)
                panel.grid(alpha=0.3)
            row[0].set_ylabel("IQM of the normalised return")
        figure.legend(lines.values(), lines, loc="outside lower center", ncols=4)
        figure.savefig(PAGE.with_name(f"evolution-{part}.png"), dpi=80)
