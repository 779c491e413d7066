"""Tasks in Harbor's folder format."""

import hashlib
import os
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from agilerl.coding._task_file import TaskFile, read_task_file, read_text
from agilerl.errors import TaskError

#: How many folders deep tasks are looked for.
DEPTH = 3
#: In bytes. A harness gets it in a variable, for which Linux allows 128 KiB.
LONGEST_INSTRUCTION = 100_000
_CANARY = re.compile(r"\A([ \t]*(<!--.*canary.*-->|#.*canary.*)[ \t]*(\n|\Z))*\s*", re.IGNORECASE)


@dataclass(frozen=True)
class Task:
    """One folder, with `instruction.md`, `task.toml`, `environment/` and `tests/test.sh`."""

    name: str
    path: Path
    instruction: str = field(repr=False)
    settings: TaskFile = field(repr=False, compare=False)

    @property
    def solution(self) -> Path | None:
        script = self.path / "solution" / "solve.sh"
        return script if script.is_file() else None


def read_tasks(folder: str | os.PathLike[str]) -> list[Task]:
    """The tasks at or under a folder, in the order of their names."""
    return [read_task(name, path) for name, path in find_tasks(folder).items()]


def find_tasks(folder: str | os.PathLike[str]) -> dict[str, Path]:
    root = Path(os.path.abspath(os.path.expanduser(folder)))
    if not root.is_dir():
        raise TaskError(f"{root} {'is not a folder' if root.exists() else 'does not exist'}.")
    if not (paths := sorted(_under(root, DEPTH))):
        raise TaskError(f"{root} holds no task: no folder in it has a task.toml.")
    return {
        (path.relative_to(root).as_posix() if path != root else root.name): path for path in paths
    }


def _under(folder: Path, depth: int) -> Iterator[Path]:
    if any((folder / name).exists() for name in ("task.toml", "instruction.md")):
        yield folder
        return
    inner = [entry for entry in folder.iterdir() if entry.is_dir() and entry.name[0] != "."]
    if inner and not depth:
        warnings.warn(f"The folders in {folder} lie too deep to be searched.", stacklevel=2)
    for entry in inner if depth else ():
        yield from _under(entry, depth - 1)


def read_task(name: str, path: Path) -> Task:
    settings, prompt = read_task_file(path / "task.toml"), path / "instruction.md"
    if not (instruction := _CANARY.sub("", read_text(prompt)).rstrip()):
        raise TaskError(f"{prompt} is empty.")
    if len(instruction.encode()) > LONGEST_INSTRUCTION:
        raise TaskError(f"{prompt} is over {LONGEST_INSTRUCTION:,} bytes.")
    if not ((path / "environment").is_dir() or settings.environment.docker_image):
        raise TaskError(
            f"{path / 'environment'} is missing, and task.toml has no environment.docker_image."
        )
    task = Task(name, path, instruction, settings)
    for script in filter(None, (path / "tests" / "test.sh", task.solution)):
        if not script.is_file():
            raise TaskError(f"{script} is missing.")
        with script.open("rb") as file:
            line = file.readline(4096)
        if line.endswith(b"\r\n") or line.startswith((b"\xef\xbb\xbf", b"\xff\xfe")):
            raise TaskError(
                f"{script} was saved for Windows, so bash cannot run it. Save it as UTF-8 with "
                "LF line ends, and no byte order mark."
            )
    return task


def digest(task: Task) -> bytes:
    return hashlib.sha256(os.fsencode(task.name) + task.instruction.encode()).digest()


def digest_of_tests(task: Task) -> bytes:
    files = sorted(path for path in (task.path / "tests").rglob("*") if path.is_file())
    return b"".join(hashlib.sha256(path.read_bytes()).digest() for path in files)


def split(tasks: Sequence[Task], share: float) -> tuple[list[Task], list[Task]]:
    """Those to train on, and those held out. No seed changes which."""
    if len(tasks) < 2:
        raise TaskError("One task cannot be both trained on and held out. Give --eval-tasks DIR.")
    count = min(max(round(share * len(tasks)), 1), len(tasks) - 1)
    held = set(sorted(tasks, key=digest)[:count])
    return [task for task in tasks if task not in held], [task for task in tasks if task in held]
