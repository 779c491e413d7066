"""Mirror a run to TensorBoard's event files."""

import os
import time
from typing import Any, Self

from agilerl.errors import require
from agilerl.runs._scalars import cleanrl_scalars, scalars
from agilerl.runs._tracker import Tracker
from agilerl.runs.records import GenerationRecord


class TensorBoardReporter(Tracker):
    """Writes each generation to a new event file in `log_dir`, which opens when training starts."""

    title = "TensorBoard"

    def __init__(self, log_dir: str | os.PathLike[str]) -> None:
        require("tensorboard", extra="tensorboard")
        self.log_dir = os.path.expanduser(log_dir)
        self._writer: Any = None

    @classmethod
    def of_experiment(cls, log_dir: str | os.PathLike[str] | None, name: str) -> Self:
        """In a folder of its own under `log_dir`, since TensorBoard reads a folder as one run."""
        name = f"{name.replace('/', '-')}-{time.strftime('%m%d%Y%H%M%S')}"
        return cls(os.path.join(log_dir or "tensorboard_logs", name))

    def _open(self) -> None:
        from tensorboard.summary.writer.event_file_writer import EventFileWriter

        os.makedirs(self.log_dir, exist_ok=True)
        self._writer = EventFileWriter(self.log_dir)

    def _log(self, record: GenerationRecord) -> None:
        from tensorboard.compat.proto.event_pb2 import Event

        event = Event(wall_time=time.time(), step=record.total_steps)
        for tag, value in (scalars(record) | cleanrl_scalars(record)).items():
            event.summary.value.add(tag=tag, simple_value=float(value))
        self._writer.add_event(event)
        self._writer.flush()

    def _finish(self) -> None:
        self._writer.close()
