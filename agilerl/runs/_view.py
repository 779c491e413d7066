"""A run folder as a reader sees it: without a lock, and while it may be being written."""

import json
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Any

import yaml

from agilerl.errors import CheckpointError
from agilerl.runs import _history
from agilerl.runs._attempts import ATTEMPTS, TRANSCRIPTS
from agilerl.runs._folder import MANIFEST, SAMPLES, VIDEOS, RunFolder, absolute, read_header
from agilerl.runs._lines import Lines, Row, opened
from agilerl.runs.records import GenerationRecord

#: How many folders deep runs are looked for.
DEPTH = 4
_LARGEST_FILE = 16 * 2**20
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def find_runs(*places: str | os.PathLike[str]) -> dict[str, Path]:
    """The runs that are at or under these folders, by names that tell them apart.

    Hidden folders and links are not entered.
    """
    roots = list(dict.fromkeys(map(absolute, places)))
    for root in roots:
        if not root.is_dir():
            problem = "is a file, not a folder of runs" if root.exists() else "does not exist"
            raise CheckpointError(f"{root} {problem}.")
    top = os.path.commonpath([root.parent if RunFolder.is_run(root) else root for root in roots])
    paths = sorted({path for root in roots for path in _under(root, DEPTH)})
    return {path.relative_to(top).as_posix(): path for path in paths}


def _under(folder: Path, depth: int) -> Iterator[Path]:
    try:
        if RunFolder.is_run(folder) or (folder / _history.METRICS).exists():
            yield folder
            return
        entries = list(os.scandir(folder)) if depth else []
    except OSError:
        return
    for entry in entries:
        if entry.is_dir(follow_symlinks=False) and not entry.name.startswith("."):
            yield from _under(Path(entry.path), depth - 1)


class RunView:
    """Whatever it cannot read is a CheckpointError. It follows no link out of the folder."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = absolute(path)
        self.file("run.json")
        self.header = read_header(self.path)

    def file(self, name: str) -> Path:
        if not Path(os.path.realpath(path := self.path / name)).is_relative_to(self.path.resolve()):
            raise CheckpointError(f"{path} is a link that leads out of the run folder.")
        return path

    @cached_property
    def manifest(self) -> dict[str, Any]:
        """Its sections, not validated. A run of a classic loop has none."""
        sections = self._mapping(MANIFEST, lambda data: yaml.load(data, _Loader))
        return {name: own for name, own in sections.items() if isinstance(own, dict)}

    def setting(self, key: str) -> Any:
        section, name = key.split(".")
        return self.manifest.get(section, {}).get(name)

    @property
    def algorithm(self) -> str:
        return str(self.setting("algorithm.name") or self.header["info"].get("algorithm", ""))

    @property
    def task(self) -> str:
        name = self.setting("environment.entrypoint") or self.setting("environment.name")
        data = os.path.basename(
            str(self.setting("data.source") or self.setting("tasks.source") or "")
        )
        return str(name or data or self.header["info"].get("task", ""))

    def json(self, name: str) -> dict[str, Any]:
        """Empty if there is no such file."""
        return self._mapping(name, json.loads)

    def last(self, count: int) -> list[GenerationRecord]:
        """Without their births, as are those of `spread` and `every`."""
        with self._lines(_history.METRICS) as lines:
            return list(_records(lines.last(count)))

    def spread(self, count: int) -> list[GenerationRecord]:
        with self._lines(_history.METRICS) as lines:
            return list(_records(lines.spread(count)))

    def every(self) -> Iterator[GenerationRecord]:
        with self._lines(_history.METRICS) as lines:
            yield from _records(lines.since(0))

    def between(self, first: int, last: int) -> list[GenerationRecord]:
        """These generations, with their births."""

        def rows(lines: Lines) -> list[Row]:
            return list(takewhile(lambda row: row["generation"] <= last, lines.since(first)))

        with self._lines(_history.METRICS) as metrics, self._lines(_history.LINEAGE) as lineage:
            return _history.joined(rows(metrics), rows(lineage))

    def samples(self, count: int) -> list[Row]:
        """A language model's answers, in the latest generations."""
        with self._lines(SAMPLES) as lines:
            return lines.last(count)

    def attempts(self, count: int) -> list[Row]:
        """A coding agent's latest."""
        with self._lines(ATTEMPTS) as lines:
            return lines.last(count)

    def transcript(self, place: int) -> Row | None:
        with self._lines(TRANSCRIPTS) as lines:
            return lines.at(place)

    def videos(self) -> list[str]:
        """Their file names, the earliest first."""
        files = self.file(VIDEOS).glob("[!.]*.mp4")
        return sorted(file.name for file in files if file.is_file() and not file.is_symlink())

    @contextmanager
    def _lines(self, name: str) -> Iterator[Lines]:
        with self._reading(name) as path, opened(path) as lines:
            yield lines

    def _mapping(self, name: str, parse: Callable[[bytes], Any]) -> dict[str, Any]:
        with self._reading(name) as path:
            if not path.exists():
                return {}
            if path.stat().st_size > _LARGEST_FILE:
                raise ValueError(f"it is over {_LARGEST_FILE // 2**20} MiB")
            if not isinstance(content := parse(path.read_bytes()), dict):
                raise ValueError("it does not hold keys and values")
            return content

    @contextmanager
    def _reading(self, name: str) -> Iterator[Path]:
        path = self.file(name)
        try:
            yield path
        except CheckpointError:
            raise
        except OSError as error:
            raise CheckpointError(f"Cannot read {path}: {error.strerror}.") from error
        except (*_history.DAMAGE, RecursionError, yaml.YAMLError) as error:
            cause = " ".join(str(error).split())
            raise CheckpointError(f"{path} is damaged: {cause:.200}.") from error


def _records(rows: Iterable[Row]) -> Iterator[GenerationRecord]:
    return (_history.from_dict(row | {"births": []}) for row in rows)
