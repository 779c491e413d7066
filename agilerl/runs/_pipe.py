"""Output that outlives its reader, as in `agilerl train ... | head -1`."""

import os
from typing import Any, TextIO, cast


def forgiving(stream: TextIO) -> TextIO:
    """`stream`, except that once its pipe is closed, what is written goes nowhere."""
    return cast(TextIO, _Forgiving(stream))


class _Forgiving:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
        except BrokenPipeError:
            self._silence()
        return len(text)

    def flush(self) -> None:
        try:
            self._stream.flush()
        except BrokenPipeError:
            self._silence()

    def _silence(self) -> None:
        # Replacing the descriptor also covers other writers, and Python's own flush at exit.
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), self._stream.fileno())
