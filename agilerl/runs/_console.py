"""Progress on the console: a bar and tables on a terminal, plain lines anywhere else."""

import io
import math
import sys
from typing import Any, TextIO

from rich import box, progress
from rich.console import Console
from rich.table import Table
from rich.text import Text

from agilerl.runs._pipe import forgiving
from agilerl.runs.records import GenerationRecord, MemberRecord

_MAX_HYPERPARAMETER_COLUMNS = 3


class ConsoleReporter:
    """Reports a run to `stream`, by default standard output."""

    def __init__(self, stream: TextIO | None = None) -> None:
        self._stream = forgiving(sys.stdout if stream is None else stream)
        self._console = Console(file=self._stream, markup=False, emoji=False, highlight=False)
        self._interactive = self._stream.isatty() and not self._console.is_dumb_terminal
        self._bar: progress.Progress | None = None
        self._max_steps = 0
        self._shown: list[str] = []

    def start(self, steps: int, max_steps: int) -> None:
        self._max_steps = max_steps
        if self._interactive:
            self._bar = progress.Progress(
                progress.BarColumn(),
                progress.TextColumn("{task.completed:,}/{task.total:,} steps per member"),
                progress.TimeElapsedColumn(),
                progress.TimeRemainingColumn(),
                console=self._console,
                refresh_per_second=4,
            )
            self._task = self._bar.add_task("", total=max_steps, completed=steps)
            self._bar.start()

    def advance(self, steps: int) -> None:
        if self._bar is not None:
            self._bar.update(self._task, completed=min(steps, self._max_steps))

    def note(self, message: str) -> None:
        if self._interactive:
            self._console.print(Text(message, style="dim"), soft_wrap=True)
        else:
            print(message, file=self._stream, flush=True)

    def generation(self, record: GenerationRecord) -> None:
        self.advance(record.steps)
        speed = f"{record.steps_per_second:,.{2 if record.steps_per_second < 10 else 0}f}"
        headline = (
            f"Generation {record.generation}: {record.steps:,}/{self._max_steps:,} steps, "
            f"{speed} steps/s, best so far {_cell(record.best_fitness)}"
        )
        if self._interactive:
            if len(record.members) > 1 or not self._shown:  # a survivor keeps its columns
                self._shown = _most_varied(record.members)
            self._console.print(Text(headline, style="bold"), _table(record.members, self._shown))
        else:
            fitness = " ".join(_cell(member.fitness) for member in record.members)
            regret = " ".join(_cell(m.regret) for m in record.members if m.regret is not None)
            regret = regret and f", regret {regret}"
            print(f"{headline}, fitness {fitness}{regret}", file=self._stream, flush=True)
        if record.births and len(record.births) < len(record.members):
            self.note(f"The population narrows from {len(record.members)} to {len(record.births)}.")

    def close(self) -> None:
        if self._bar is not None:
            self._bar.stop()
            self._bar = None


def table_text(members: list[MemberRecord]) -> str:
    """The table that a terminal shows, without colours."""
    text, table = io.StringIO(), _table(members, _most_varied(members))
    Console(file=text, width=100, force_jupyter=False, color_system=None).print(table)
    return text.getvalue().rstrip()


def _table(members: list[MemberRecord], shown: list[str]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    results = ["fitness", "score", *["regret"] * any(m.regret is not None for m in members)]
    for heading in ("id", *results, *shown, "weights"):
        table.add_column(Text(heading), justify="right", no_wrap=True)
    table.add_column("mutation", overflow="fold")
    best = max((m.fitness for m in members if not math.isnan(m.fitness)), default=None)
    for member in members:
        settings = (member.hyperparameters.get(name) for name in shown)
        row = (member.index, *(getattr(member, r) for r in results), *settings, member.parameters)
        table.add_row(
            *(Text(_cell(value)) for value in (*row, member.mutation)),
            style="green" if member.fitness == best else None,
        )
    return table


def _most_varied(members: list[MemberRecord]) -> list[str]:
    """The hyperparameters that there is room for, preferring those that tell members apart."""
    names = list(dict.fromkeys(name for member in members for name in member.hyperparameters))
    ranked = sorted(
        names, key=lambda name: len({repr(m.hyperparameters.get(name)) for m in members}) == 1
    )
    return sorted(ranked[:_MAX_HYPERPARAMETER_COLUMNS], key=names.index)


def _cell(value: Any) -> str:
    if value is None or value == "None":
        return "-"
    if isinstance(value, float):
        return f"{value:.1f}" if abs(value) >= 10 else f"{value:.3g}"
    return str(value)
