"""Parts of a JSON Lines file whose rows are in order of generation, found without reading it all.

The time taken does not grow with the file. A last line that is not finished is left out.
"""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO

from agilerl.errors import CheckpointError

Row = dict[str, Any]
#: The longest line, in bytes. One of 1,000 members takes about 500,000.
LONGEST_LINE = 16 * 2**20
_BLOCK = 2**14


@contextmanager
def opened(path: Path) -> Iterator["Lines"]:
    """A file that is missing has no rows."""
    with open(path, "rb") if path.exists() else BytesIO() as file:
        yield Lines(file, path)


class Lines:
    def __init__(self, file: BinaryIO, path: Path) -> None:
        self._file, self._path = file, path
        self._end = self._line_start(file.seek(0, os.SEEK_END))

    def last(self, count: int) -> list[Row]:
        start = self._end
        for _ in range(count):
            start = self._line_start(max(start - 1, 0))
        return list(self._from(start))

    def spread(self, count: int) -> list[Row]:
        """Every row of a short file. Of a longer one, about `count`, with the first and last."""
        if not self._end:
            return []
        if self._end <= count * (self._end - self._line_start(self._end - 1)):
            return list(self._from(0))
        places = ((self._end - 1) * n // (count - 1) for n in range(count))
        return [next(self._from(start)) for start in dict.fromkeys(map(self._line_start, places))]

    def since(self, generation: int) -> Iterator[Row]:
        low, high = 0, self._end
        while low < high:
            middle = self._line_start((low + high) // 2)
            if next(self._from(middle))["generation"] < generation:
                low = self._file.tell()
            else:
                high = middle
        return self._from(low)

    def at(self, start: int) -> Row | None:
        """The row that begins at this byte, if one does."""
        is_start = start < self._end and self._line_start(start) == start
        return next(self._from(start)) if is_start else None

    def _from(self, start: int) -> Iterator[Row]:
        while start < self._end:
            self._file.seek(start)
            line = self._file.readline(LONGEST_LINE)
            try:
                row = json.loads(line)
            except (ValueError, RecursionError):
                row = None
            if not isinstance(row, dict) or not isinstance(row.get("generation"), int):
                raise self._damaged(start)
            start += len(line)
            yield row

    def _line_start(self, place: int) -> int:
        """Where the line begins that holds the byte at `place`."""
        for end in range(place, max(place - LONGEST_LINE, 0), -_BLOCK):
            start = self._file.seek(max(end - _BLOCK, 0))
            if (found := self._file.read(end - start).rfind(b"\n")) >= 0:
                return start + found + 1
        if place > LONGEST_LINE:
            raise self._damaged(place)
        return 0

    def _damaged(self, place: int) -> CheckpointError:
        return CheckpointError(f"{self._path} is damaged: the line at byte {place} is no record.")
