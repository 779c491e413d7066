"""The study's tables, which go into its page of the docs."""

from collections.abc import Sequence
from pathlib import Path

from benchmarking.pages import markdown_table, write_section
from benchmarking.search.runs import COMPARED, SB3_TASK, Results
from benchmarking.search.statistics import (
    SECONDS,
    STEPS,
    Estimate,
    estimate,
    finals,
    iqm,
    time_to_match,
)
from benchmarking.search.tasks import DEVELOPMENT, HELD_OUT, RECOVERY, TASKS, tasks_of

PAGE = Path(__file__).parents[2] / "docs" / "evolution.md"
LABELS = {
    "default": "The default (`funnel`)",
    "pbt": "`pbt`, as with `--population 8`",
    "random": "Random search",
    "tournament": "The classic tournament",
    "optuna": "Optuna",
    "one-run": "One run, one member's steps",
    "one-long-run": "One run, the whole budget",
    "bad-start": "The default, from a bad start",
    "optuna-sb3": "Optuna with Stable-Baselines3",
}


def write(results: Results) -> None:
    for name, text in sections(results).items():
        write_section(PAGE, name, text)


def sections(results: Results) -> dict[str, str]:
    return {
        "targets": _targets(results),
        "held-out": _scores(results, tasks_of(HELD_OUT)),
        "leads": _leads(results, tasks_of(HELD_OUT)),
        "development": _scores(results, tasks_of(DEVELOPMENT)),
        "recovery": _scores(results, tasks_of(RECOVERY)),
        "tasks": _tasks(),
        "costs": _costs(results, tasks_of(HELD_OUT)),
    }


def methods_of(results: Results, tasks: Sequence[str]) -> list[str]:
    """Those that ran on all of these tasks."""
    ran = {run[:2] for run in results}
    return [method for method in LABELS if all((task, method) in ran for task in tasks)]


def _targets(results: Results) -> str:
    tasks, rows = tasks_of(HELD_OUT), []

    def add(what: str, target: str, measured: str, is_met: bool) -> None:
        rows.append([what, target, measured, "met" if is_met else "**missed**"])

    for rival in "random", "tournament":
        lead = _lead(results, tasks, rival)
        add(
            f"Lead over: {LABELS[rival].lower()}",
            "interval above 0",
            _shown(lead, "+"),
            lead.low > 0,
        )
    lead = _lead(results, tasks, "optuna")
    add("Lead over: Optuna", "at least 0", _shown(lead, "+"), lead.value >= 0)
    for rival, own, most in ("optuna", tasks, 0.5), ("optuna-sb3", [SB3_TASK], 0.1):
        share, where = time_to_match(results, own, rival), f", on {own[0]}" * (len(own) == 1)
        measured = "never" if share is None else f"{share:.2f} of its time"
        what = f"Time to the final score of {LABELS[rival]}{where}"
        add(what, f"at most {most}", measured, share is not None and share <= most)
    task, lead = min(((t, _lead(results, [t], "one-run")) for t in tasks), key=lambda p: p[1].high)
    what = "Lead over one run of one member's steps, where it is least"
    add(what, "interval not below 0", f"{_shown(lead, '+')}, on {task}", lead.high >= 0)
    for part in RECOVERY, HELD_OUT:
        bad, usual = (
            iqm(finals(results, tasks_of(part), own).ravel()) for own in ("bad-start", "default")
        )
        what = f"From a bad start, on the {part} tasks"
        add(what, "90% of the usual score", f"{bad / usual:.0%}", bad >= 0.9 * usual)
    return markdown_table(["On the held-out tasks", "Target", "Measured", ""], rows)


def _scores(results: Results, tasks: list[str]) -> str:
    def cell(own: list[str], method: str) -> str:
        has_run = method in methods_of(results, own)
        return _shown(estimate(finals(results, own, method))) if has_run else ""

    columns = [tasks, *([task] for task in tasks)]
    rows = [[label, *(cell(own, method) for own in columns)] for method, label in LABELS.items()]
    return markdown_table(["", "All", *tasks], [row for row in rows if any(row[1:])])


def _leads(results: Results, tasks: list[str]) -> str:
    def cell(own: list[str], rival: str) -> str:
        lead = _lead(results, own, rival)
        return f"**{_shown(lead, '+')}**" if lead.value < 0 else _shown(lead, "+")

    columns, rivals = [tasks, *([task] for task in tasks)], COMPARED[1:]
    rows = [[LABELS[rival], *(cell(own, rival) for own in columns)] for rival in rivals]
    return markdown_table(["The default's lead over", "All", *tasks], rows)


def _tasks() -> str:
    rows = [
        [own.name, own.part, own.env, f"{own.budget:,}", f"{own.floor:,}", f"{own.good:,}"]
        for own in TASKS.values()
    ]
    return markdown_table(
        ["Task", "Part", "Environment", "Budget", "Counts as 0", "Counts as 1"], rows
    )


def _costs(results: Results, tasks: list[str]) -> str:
    def cell(task: str, method: str) -> str:
        if method not in methods_of(results, [task]):
            return ""
        steps, seconds = (finals(results, [task], method, own).mean() for own in (STEPS, SECONDS))
        return f"{steps / TASKS[task].budget:.0%}, {seconds:.0f} s"

    rows = [[label, *(cell(task, method) for task in tasks)] for method, label in LABELS.items()]
    return markdown_table(["Share of the budget, and time", *tasks], rows)


def _lead(results: Results, tasks: list[str], rival: str) -> Estimate:
    return estimate(finals(results, tasks, "default"), finals(results, tasks, rival))


def _shown(own: Estimate, sign: str = "") -> str:
    return f"{own.value:{sign}.2f} ({own.low:{sign}.2f} to {own.high:{sign}.2f})"
