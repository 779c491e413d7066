"""What W&B and TensorBoard share: they mirror a run, and their failure never stops it."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from agilerl.runs._folder import RunFolder
from agilerl.runs.records import GenerationRecord


class Tracker(ABC):
    """A reporter. One that could not start stays off. After any other failure, it tries again."""

    title: str
    advice = ""  # for a failure to start
    folder: RunFolder | None = None  # the run's, if it has one
    _is_open = _has_warned = False

    def start(self, steps: int, max_steps: int) -> None:
        outcome = f"could not start, so the run goes on without it.{self.advice}"
        self._is_open = self._tried(outcome, self._open)

    def advance(self, steps: int) -> None:  # noqa: B027
        pass

    def note(self, message: str) -> None:  # noqa: B027
        pass

    def generation(self, record: GenerationRecord) -> None:
        if self._is_open:
            self._tried("missed a generation, and the run goes on.", self._log, record)

    def close(self) -> None:
        if self._is_open:
            self._is_open = False
            self._tried("did not close.", self._finish)

    def _tried(self, outcome: str, action: Callable[..., object], *arguments: Any) -> bool:
        try:
            action(*arguments)
        except Exception as error:
            if not self._has_warned:
                warnings.warn(f"{self.title} {outcome} The cause: {error}", stacklevel=3)
            self._has_warned = True
            return False
        return True

    @abstractmethod
    def _open(self) -> None: ...

    @abstractmethod
    def _log(self, record: GenerationRecord) -> None: ...

    @abstractmethod
    def _finish(self) -> None: ...
