"""Mirror a run to TensorBoard's event files."""

import os
import time
from typing import Any, Self

from agilerl.errors import SettingError, require
from agilerl.runs._scalars import scalars
from agilerl.runs.records import GenerationRecord


class TensorBoardReporter:
    """Writes each generation to a new event file in `folder`, which opens when training starts."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        require("tensorboard", extra="tensorboard")
        self.folder = os.path.expanduser(folder)
        self._writer: Any = None

    @classmethod
    def of_experiment(cls, log_dir: str | os.PathLike[str] | None, name: str) -> Self:
        """In a folder of its own under `log_dir`, since TensorBoard reads a folder as one run."""
        name = f"{name.replace('/', '-')}-{time.strftime('%m%d%Y%H%M%S')}"
        return cls(os.path.join(log_dir or "tensorboard_logs", name))

    def start(self, steps: int, max_steps: int) -> None:
        from tensorboard.summary.writer.event_file_writer import EventFileWriter

        try:
            os.makedirs(self.folder, exist_ok=True)
            self._writer = EventFileWriter(self.folder)
        except OSError as error:
            raise SettingError(
                f"Cannot write TensorBoard's files in {self.folder}: {error.strerror}."
            ) from error

    def advance(self, steps: int) -> None:
        pass

    def note(self, message: str) -> None:
        pass

    def generation(self, record: GenerationRecord) -> None:
        from tensorboard.compat.proto.event_pb2 import Event

        event = Event(wall_time=time.time(), step=record.total_steps)
        for tag, value in scalars(record).items():
            event.summary.value.add(tag=tag, simple_value=float(value))
        self._writer.add_event(event)
        self._writer.flush()

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()
            self._writer = None
