"""`status.json`: how far a run is within a generation, and how it ended."""

import contextlib
import json
import os
import time
from pathlib import Path
from typing import Any, Self

from agilerl.errors import Terminated
from agilerl.runs._folder import STATUS
from agilerl.runs.records import GenerationRecord
from agilerl.storage._atomic import PARTIAL_SUFFIX

_SECONDS_BETWEEN = 2.0
_SECRETS = ("TOKEN", "KEY", "SECRET", "PASSWORD")


class Pulse:
    """A reporter. Nothing depends on its file, so it neither syncs it nor fails over it."""

    def __init__(self, folder: Path | None) -> None:
        self._folder, self._written = folder, 0.0
        self._facts: dict[str, Any] = {}

    def start(self, steps: int, max_steps: int) -> None:
        self._facts = {"started": time.time(), "first_steps": steps, "max_steps": max_steps}
        self._write(steps=steps)

    def advance(self, steps: int) -> None:
        self._facts["steps"] = steps
        if time.monotonic() - self._written > _SECONDS_BETWEEN:
            self._write()

    def note(self, message: str) -> None:
        pass

    def generation(self, record: GenerationRecord) -> None:
        self.advance(record.steps)

    def ended(self, stopped_by: str) -> None:
        self._write(stopped_by=stopped_by)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        """A run that was refused before it started stays as it was."""
        if self._facts and isinstance(error, KeyboardInterrupt):
            self._write(interrupted="SIGTERM" if isinstance(error, Terminated) else "Ctrl-C")
        elif self._facts and error is not None:
            self._write(error=_without_secrets(f"{type(error).__name__}: {error}")[:2000])

    def close(self) -> None:
        pass

    def _write(self, **facts: Any) -> None:
        self._facts |= facts | {"updated": time.time()}
        self._written = time.monotonic()
        if self._folder is not None:
            aside = self._folder / f".status{PARTIAL_SUFFIX}"
            with contextlib.suppress(OSError):
                aside.write_text(json.dumps(self._facts) + "\n")
                aside.replace(self._folder / STATUS)


def _without_secrets(text: str) -> str:
    for name, value in os.environ.items():
        if len(value) >= 8 and any(word in name.upper() for word in _SECRETS):
            text = text.replace(value, f"<{name}>")
    return text
