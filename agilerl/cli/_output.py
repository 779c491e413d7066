"""Facts on standard output: as JSON, or as a table in which a user's text stays text."""

import json
import sys
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, redirect_stdout
from typing import Any

from agilerl.runs._history import plain


def aside() -> AbstractContextManager[object]:
    """Inside, what a user's environment prints goes to standard error, and spoils no facts."""
    return redirect_stdout(sys.stderr)


def print_json(facts: Any) -> None:
    print(json.dumps(plain(facts)))


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    cells = [list(header), *([shown(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def shown(value: Any) -> str:
    """A control character is spelt out, so that it cannot steer the terminal."""
    if value is None or value == "":
        return "-"
    if isinstance(value, int | float) and not isinstance(value, bool):
        return f"{value:,}" if isinstance(value, int) else f"{value:.5g}"
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(value))


def say(message: str) -> None:
    """Progress, which stays out of the way of `--json`."""
    print(shown(message), file=sys.stderr, flush=True)


def size(count: float) -> str:
    return f"{count / 2**30:,.1f} GiB" if count >= 2**30 else f"{max(count / 2**20, 0.1):,.1f} MiB"
