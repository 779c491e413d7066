"""The run folder: everything that a run was asked, did, and needs in order to continue."""

import contextlib
import json
import os
import platform
import re
import secrets
import shutil
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any, Self

import yaml

from agilerl import __version__
from agilerl.errors import AgileRLError, CheckpointError
from agilerl.runs import _attempts, _history
from agilerl.runs._lock import is_locked, try_lock
from agilerl.runs.records import GenerationRecord
from agilerl.storage._atomic import PARTIAL_SUFFIX, write_atomically

_FORMAT = "agilerl-run"
_FORMAT_VERSION = 1
BEST = "best.pt"
BEST_ADAPTERS = "best"  # a language model's, which is a folder
STATE = "state.safetensors"
_HEADER = "run.json"
MANIFEST = "manifest.yaml"
STATUS = "status.json"
SAMPLES = "samples.jsonl"
VIDEOS = "videos"
_LOCK = ".lock"
_RECORDS = _history.METRICS, _history.LINEAGE, SAMPLES, _attempts.ATTEMPTS, _attempts.TRANSCRIPTS
_RECORDED_PACKAGES = (
    *("torch", "numpy", "gymnasium", "llvmlite", "pettingzoo", "transformers", "peft"),
    *("ale-py", "box2d", "envpool", "mujoco"),
)


class RunFolder:
    """A run folder that this process alone may write, until `close` or the end of a `with`.

    Get one from `create` or `open`.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.manifest_path = path / MANIFEST
        self.state_path = path / STATE
        self.best_path = path / BEST
        self.replay_dir = path / "replay"
        self._made: list[Path] = []
        lock = try_lock(path / _LOCK)
        if lock is None:
            raise CheckpointError(f"{path} is in use: a run is still writing to it.")
        self._lock = lock

    @classmethod
    def create(cls, path: str | os.PathLike[str], manifest: Mapping[str, Any] | None) -> Self:
        """Start a run in a new or empty folder. The classic loops have no `manifest`."""
        path = absolute(path)
        missing = [folder for folder in (path, *path.parents) if not folder.exists()]
        if missing:
            _appear_whole(path, manifest)
            folder = cls(path)
            folder._made = missing
            return folder
        refuse_unless_empty(path)
        folder = cls(path)
        with contextlib.ExitStack() as on_error:
            on_error.callback(folder.close)
            refuse_unless_empty(path)  # Another run may have come and gone before the lock.
            _describe(path, manifest)
            on_error.pop_all()
        return folder

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> Self:
        """Take over an existing run."""
        path = absolute(path)
        read_header(path)
        return cls(path)

    @staticmethod
    def is_run(path: str | os.PathLike[str]) -> bool:
        return (absolute(path) / _HEADER).is_file()

    @staticmethod
    def is_in_use(path: str | os.PathLike[str]) -> bool:
        return is_locked(absolute(path) / _LOCK)

    @staticmethod
    def info(path: str | os.PathLike[str]) -> dict[str, Any]:
        """The facts that `write_info` has recorded. Needs no lock."""
        return read_header(absolute(path))["info"]

    def append(self, record: GenerationRecord) -> None:
        """Add a generation to the metrics and the lineage, and sync them."""
        _history.append(self.path, record)

    def add_samples(self, generation: int, index: int, samples: list[dict[str, Any]]) -> None:
        """What a language model said in a generation."""
        row = {"generation": generation, "index": index, "samples": samples}
        _history.append_rows(self.path / SAMPLES, [row])

    def add_attempts(self, generation: int, attempts: list[dict[str, Any]]) -> None:
        _attempts.append(self.path, generation, attempts)

    def records(self) -> list[GenerationRecord]:
        return _history.read(self.path)

    def rewind(self, generation: int) -> None:
        """Drop what a killed run wrote after `generation`: records and unfinished files."""
        for name in _RECORDS:
            _history.rewind(self.path / name, generation)
        for folder in (self.path, self.replay_dir):
            for partial in folder.glob(f".*{PARTIAL_SUFFIX}"):
                partial.unlink()

    def write_info(self, **facts: Any) -> None:
        """Record facts about how the run is carried out, beside those recorded before."""
        header = read_header(self.path)
        header["info"] |= _history.plain(facts)
        _write_header(self.path, header)

    def write_manifest(self, manifest: Mapping[str, Any]) -> None:
        _write_manifest(self.path, manifest)

    @contextlib.contextmanager
    def restored_if_refused(self) -> Iterator[None]:
        """Put the manifest and the header back if bad input ends a run before it saves again."""
        files = (self.manifest_path, self.path / _HEADER)
        before = {file: file.read_bytes() for file in files if file.exists()}
        saved_at = self._saved_at()
        try:
            yield
        except AgileRLError:
            if self._saved_at() == saved_at:
                for file, data in before.items():
                    if file.read_bytes() != data:
                        write_atomically(file, data)
            raise

    def _saved_at(self) -> int | None:
        return self.state_path.stat().st_mtime_ns if self.state_path.exists() else None

    def discard(self) -> None:
        """Undo `create`, for a run that was refused before it trained."""
        self.close()
        shutil.rmtree(self.replay_dir, ignore_errors=True)
        for name in _HEADER, MANIFEST, BEST, STATUS, *_RECORDS, _LOCK:
            (self.path / name).unlink(missing_ok=True)
        with contextlib.suppress(OSError):  # A folder that holds anything else stays.
            for folder in self._made:
                folder.rmdir()

    def close(self) -> None:
        self._lock.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def absolute(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.abspath(os.path.expanduser(path)))


def _appear_whole(path: Path, manifest: Mapping[str, Any] | None) -> None:
    """Make the folder aside and rename it, so that if it exists at all, it can be resumed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    aside = path.with_name(f".{secrets.token_hex(6)}{PARTIAL_SUFFIX}")
    try:
        aside.mkdir()
        _describe(aside, manifest)
        aside.rename(path)
    except OSError as error:
        shutil.rmtree(aside, ignore_errors=True)
        if os.path.exists(path):
            refuse_unless_empty(path)
        raise OSError(error.errno, error.strerror, str(path)) from error


def refuse_unless_empty(path: Path) -> None:
    if RunFolder.is_run(path):
        raise CheckpointError(f"{path} already holds a run. Resume it, or choose another folder.")
    if not path.is_dir():
        raise CheckpointError(f"{path} is a file. A run needs a new or empty folder.")
    if any(name != _LOCK and not name.endswith(PARTIAL_SUFFIX) for name in os.listdir(path)):
        raise CheckpointError(f"{path} is not empty. A run needs a new or empty folder.")


def versions() -> dict[str, str]:
    """Of what is installed and may change a result."""
    found = {"agilerl": __version__, "python": platform.python_version()}
    for package in _RECORDED_PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            found[package] = metadata.version(package)
    return found


def _describe(path: Path, manifest: Mapping[str, Any] | None) -> None:
    header = {
        "format": _FORMAT,
        "format_version": _FORMAT_VERSION,
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "platform": platform.platform(),
        "versions": versions(),
        "info": {},
    }
    if manifest is not None:
        _write_manifest(path, manifest)
    _write_header(path, header)


class _Dumper(yaml.SafeDumper):
    """Quotes text such as "1e5", which YAML 1.1 takes for text but a manifest for a number."""


_Dumper.add_implicit_resolver("!number", re.compile(r"[-+.0-9_eE]+$"), list("-+.0123456789"))


def manifest_text(manifest: Mapping[str, Any]) -> str:
    return yaml.dump(dict(manifest), Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def _write_manifest(path: Path, manifest: Mapping[str, Any], name: str = MANIFEST) -> None:
    write_atomically(path / name, manifest_text(manifest).encode())


def _write_header(path: Path, header: dict[str, Any]) -> None:
    write_atomically(path / _HEADER, (json.dumps(header, indent=2) + "\n").encode())


def read_header(path: Path) -> dict[str, Any]:
    file = path / _HEADER
    if not path.exists():
        raise CheckpointError(f"{path} does not exist, so there is no run to read.")
    if not file.is_file():
        raise CheckpointError(f"{path} is not a run folder: it has no {_HEADER}.")
    try:
        header = json.loads(file.read_bytes())
    except (ValueError, RecursionError) as error:
        raise CheckpointError(f"{file} is damaged: {error}.") from error
    if not isinstance(header, dict) or header.get("format") != _FORMAT:
        raise CheckpointError(f"{path} is not a run folder: agilerl did not write its {_HEADER}.")
    version = header.get("format_version")
    if isinstance(version, int) and version > _FORMAT_VERSION:
        raise CheckpointError(
            f"{path} has run format {version}, but agilerl {__version__} reads formats up to "
            f"{_FORMAT_VERSION}. Upgrade agilerl."
        )
    if not isinstance(version, int) or not isinstance(header.get("info"), dict):
        raise CheckpointError(f"{file} is damaged: its format version or its info is missing.")
    return header
