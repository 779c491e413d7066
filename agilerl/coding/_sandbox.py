"""What a sandbox must do."""

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path

from agilerl.coding._tasks import Task

#: The programs that run in a sandbox, and where it finds them.
INSIDE, GUEST = Path(__file__).with_name("_inside"), "/agilerl"
#: Where the proxy answers in a sandbox, on its own loopback.
PORT = 47_001
#: How much of a command's output is kept, from its end, and of a reward file, from its start.
KEPT_BYTES = 4_096
REWARD_FILES = ("reward.json", "reward.txt")


@dataclass(frozen=True)
class Limits:
    """For one attempt. A task's own time, memory and storage come first."""

    seconds: float = 600
    memory_mb: int = 2_048
    storage_mb: int = 1_024
    output_mb: float = 10
    processes: int = 256

    def of(self, task: Task) -> "Limits":
        own = task.settings.environment
        return Limits(
            task.settings.agent.timeout_sec or self.seconds,
            own.memory_mb or own.memory or self.memory_mb,
            own.storage_mb or own.storage or self.storage_mb,
            self.output_mb,
            self.processes,
        )


@dataclass(frozen=True)
class Job:
    """A line for bash, to run in the task's working directory."""

    command: str
    seconds: float
    env: Mapping[str, str] = field(default_factory=dict)
    folders: Mapping[str, Path] = field(default_factory=dict)
    """The host's folders that it can read, by their paths in the sandbox."""
    proxy: Path | None = None
    """A Unix socket, which the sandbox's loopback must reach at `PORT`."""
    stop: threading.Event = field(default_factory=threading.Event)
    waited: Callable[[], float] = lambda: 0.0
    """The seconds that it has spent waiting for the model, which are not counted."""

    def timer(self) -> Callable[[], str | None]:
        """Starts the clock. The function says why the job must end now, if it must."""
        started = time.monotonic()

        def reason() -> str | None:
            is_late = time.monotonic() - started - self.waited() > self.seconds
            return "stop" if self.stop.is_set() else "time" if is_late else None

        return reason


@dataclass(frozen=True)
class Ran:
    status: int | None
    output: str
    """The end of it."""
    cut_by: str | None = None
    """"stop", or the limit that it reached: "time", "memory", "storage", "output", "processes"."""


@dataclass(frozen=True)
class Graded:
    ran: Ran
    files: Mapping[str, bytes]
    """Those of `REWARD_FILES` that the tests wrote in /logs/verifier."""


class Workspace(ABC):
    """One attempt's files. Its methods raise `SandboxError` if the sandbox itself fails."""

    @abstractmethod
    def run(self, job: Job) -> Ran:
        """The agent's turn. It must not find the tests, the solution or git's history."""

    @abstractmethod
    def grade(self, job: Job) -> Graded:
        """The tests' turn: with the agent's files, but none of its processes or reward files."""


class Sandbox(ABC):
    """Makes workspaces, for many threads at once."""

    #: Whether it can run the host's programs, which `Job.folders` then holds.
    has_host_tools = False

    @abstractmethod
    def check(self, tasks: Sequence[Task]) -> None:
        """Raise `SandboxError` if it does not work here, or `TaskError` if not for a task."""

    @abstractmethod
    def open(self, task: Task, limits: Limits) -> AbstractContextManager[Workspace]:
        """Leaving the context removes all that the attempt has left."""


def script(path: str) -> str:
    """A line that runs a task's script, which may have lost its mode, as its first line asks."""
    choose = f'read -r first < {path}; [[ $first == "#!"* ]] || first="#!bash"'
    return f"{choose}; exec ${{first:2}} {path}"
