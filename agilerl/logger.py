"""Where a hand-written loop's `Population` reports each generation, as in AgileRL 2.9."""

import csv
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from agilerl.errors import require
from agilerl.ranks._launch import own_rank
from agilerl.runs._console import table_text
from agilerl.runs._scalars import scalars
from agilerl.runs._tensorboard import TensorBoardReporter
from agilerl.runs.records import GenerationRecord

__all__ = [
    "CSVLogger",
    "Logger",
    "MetricsReport",
    "StdOutLogger",
    "TensorboardLogger",
    "WandbLogger",
]


@dataclass(frozen=True)
class MetricsReport:
    """One generation, as a logger is given it."""

    record: GenerationRecord

    def to_dict(self) -> dict[str, float]:
        return scalars(self.record)

    def __str__(self) -> str:
        record = self.record
        return (
            f"Generation {record.generation}: {record.total_steps:,} steps in all, "
            f"{record.steps_per_second:,.0f} steps/s\n{table_text(record.members)}"
        )


class Logger(Protocol):
    """What a logger of your own needs."""

    def write(self, report: MetricsReport) -> None:
        """A generation has ended."""

    def close(self) -> None:
        """The run has ended."""


class StdOutLogger(Logger):
    """Prints a table, above `pbar` if a tqdm bar is given."""

    def __init__(self, pbar: Any = None, accelerator: Any = None) -> None:
        self._print = print if pbar is None else pbar.write
        self._writes = _is_main(accelerator)

    def write(self, report: MetricsReport) -> None:
        if self._writes:
            self._print(str(report))

    def close(self) -> None:
        pass


class CSVLogger(Logger):
    """Replaces the file at `path` with a row for each generation. A new metric adds a column."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self._columns: list[str] = []

    def write(self, report: MetricsReport) -> None:
        row = report.to_dict()
        if added := [name for name in row if name not in self._columns]:
            self._add_columns(added)
        with self.path.open("a", newline="") as file:
            csv.DictWriter(file, self._columns).writerow(row)

    def close(self) -> None:
        pass

    def _add_columns(self, names: list[str]) -> None:
        lines = self.path.read_text().splitlines() if self._columns else []
        self._columns += names
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("w", newline="") as file:
            writer = csv.DictWriter(file, self._columns)
            writer.writeheader()
            writer.writerows(csv.DictReader(lines))


class TensorboardLogger(Logger):
    """Writes event files in `<log_dir>/<experiment_name>-<time>`."""

    def __init__(
        self,
        log_dir: str | os.PathLike[str] | None = None,
        experiment_name: str | None = None,
        accelerator: Any = None,
    ) -> None:
        self._reporter = TensorBoardReporter.of_experiment(log_dir, experiment_name or "agilerl")
        self._writes = _is_main(accelerator)
        if self._writes:
            self._reporter.start(0, 0)

    def write(self, report: MetricsReport) -> None:
        if self._writes:
            self._reporter.generation(report.record)

    def close(self) -> None:
        self._reporter.close()


class WandbLogger(Logger):
    """Logs to the open Weights & Biases run, or else to a new one in `project`."""

    def __init__(self, accelerator: Any = None, project: str = "AgileRL") -> None:
        self._wandb, self._project = require("wandb", extra="wandb"), project
        self._writes = _is_main(accelerator)

    def write(self, report: MetricsReport) -> None:
        if self._writes:
            run = self._wandb.run or self._wandb.init(project=self._project)
            run.log(report.to_dict())

    def close(self) -> None:
        if self._writes and self._wandb.run is not None:
            self._wandb.finish()


def _is_main(accelerator: Any) -> bool:
    return accelerator is None or own_rank() == 0
