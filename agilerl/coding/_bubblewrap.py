"""A sandbox in Linux's namespaces, through Bubblewrap. It needs no daemon, image or privilege."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from agilerl.coding._dockerfile import Layout, layout_of
from agilerl.coding._mounts import RESERVED, Root, shown
from agilerl.coding._sandbox import (
    GUEST,
    PORT,
    REWARD_FILES,
    Graded,
    Job,
    Limits,
    Ran,
    Sandbox,
    Workspace,
)
from agilerl.coding._scratch import HOME, Scratch, remove, start_of, writable_places
from agilerl.coding._tasks import Task
from agilerl.coding._watch import Watch
from agilerl.errors import SandboxError, TaskError

_SOCKET = "/run/proxy.sock"
_ISOLATION = (
    *("--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL"),
    *("--uid", "0", "--gid", "0", "--hostname", "sandbox"),
    *("--as-pid-1", "--die-with-parent", "--new-session", "--clearenv"),
)


class Bubblewrap(Sandbox):
    """With `rootfs`, a folder that holds a root file system, the host's tools are not used."""

    def __init__(self, rootfs: str | os.PathLike[str] | None = None) -> None:
        if not (program := shutil.which("bwrap")):
            remedy = "is missing. Install it, as with `apt-get install bubblewrap`, or use"
            remedy = remedy if sys.platform == "linux" else "needs Linux. Use"
            raise SandboxError(
                "There is no sandbox, and a model's commands never run without one. The default, "
                f"Bubblewrap, {remedy} --sandbox docker."
            )
        folder = None if rootfs is None else Path(rootfs).expanduser().resolve()
        if folder is not None and (folder == Path("/") or not (folder / "usr").is_dir()):
            raise SandboxError(f"{folder} is no root file system, as `docker export` writes one.")
        self.program, self.root, self.has_host_tools = program, Root(folder), folder is None
        self.hidden = {Path.home().resolve(), *self.root.histories}
        self._layouts: dict[Task, Layout] = {}

    def check(self, tasks: Sequence[Task]) -> None:
        for task in tasks:
            self._layout(task)
            path = task.path.resolve()
            self.hidden |= {path, *filter(Path.exists, (own / ".git" for own in path.parents))}
        with self._workspace(Layout(), Limits()) as space:
            ran = space.run(Job("python3 -V", 60))
        if ran.status:
            raise SandboxError(f"A sandbox needs bash and python3, in /usr. It says: {ran.output}")

    def open(self, task: Task, limits: Limits) -> contextlib.AbstractContextManager[Workspace]:
        return self._workspace(self._layout(task), limits)

    def _layout(self, task: Task) -> Layout:
        if task not in self._layouts:
            _refuse_unsupported(task)
            layout = layout_of(task)
            for place in PurePosixPath(layout.workdir), *(own for _, own in layout.copies):
                if place.parts[1] in RESERVED:
                    raise TaskError(f"{task.path} puts files at {place}, which is the sandbox's.")
            self._layouts[task] = layout
        return self._layouts[task]

    @contextlib.contextmanager
    def _workspace(self, layout: Layout, limits: Limits) -> Iterator[Workspace]:
        scratch, places = Scratch(), writable_places(layout, self.root)
        try:
            scratch.fill(layout, self.root, places)
            yield _Workspace(self, layout, limits, scratch, places)
        finally:
            remove(scratch.path)


def _refuse_unsupported(task: Task) -> None:
    own = task.settings
    used = {f"environment.{k}": getattr(own.environment, k) for k in ("gpus", "tpu", "healthcheck")}
    used |= {
        f"{k}.user": getattr(own, k).user not in (None, "root", 0) for k in ("agent", "verifier")
    }
    for key in filter(used.get, used):
        raise TaskError(
            f"{task.path / 'task.toml'}: {key} needs a container: use --sandbox docker."
        )


@dataclass
class _Workspace(Workspace):
    sandbox: Bubblewrap
    layout: Layout
    limits: Limits
    scratch: Scratch
    places: list[PurePosixPath]

    def run(self, job: Job) -> Ran:
        return self._start(job, HOME, {"/logs/verifier": self.scratch.new_folder()})

    def grade(self, job: Job) -> Graded:
        """In a home of its own, since Python and bash run what they find in the agent's."""
        self.scratch.restore_history()
        room = self.limits.storage_mb + self.scratch.size() // 2**20
        self.limits = replace(self.limits, storage_mb=room)  # whatever the agent has filled
        logs, home = self.scratch.new_folder(), "/run/home"
        ran = self._start(job, home, {"/logs/verifier": logs, home: self.scratch.new_folder()})
        files = {name: start_of(logs / name) for name in REWARD_FILES}
        return Graded(ran, {name: data for name, data in files.items() if data is not None})

    def _arguments(self, job: Job, home: str, fresh: dict[str, Path]) -> Iterator[str]:
        root, scratch = self.sandbox.root, self.scratch
        yield from _ISOLATION
        folders = {PurePosixPath(place): path for place, path in job.folders.items()}
        for place, path in root.parts.items():
            yield from shown(path, place, self.sandbox.hidden, self.places)
        for own in self.places:
            yield from ("--bind", str(scratch.at(own)), str(own))
        for place, path in folders.items():
            if not (self.sandbox.has_host_tools and root.file_at(place) == path):
                yield from shown(path.resolve(), place, self.sandbox.hidden, ())
        for name, path in fresh.items():
            yield from ("--bind", str(path), name)
        for name in ("passwd", "group", "hosts") if self.sandbox.has_host_tools else ():
            yield from ("--ro-bind", str(scratch.path / name), f"/etc/{name}")
        if job.proxy is not None:
            yield from ("--ro-bind", str(job.proxy), _SOCKET)
        yield from ("--proc", "/proc", "--dev", "/dev", "--size", str(2**26), "--tmpfs", "/dev/shm")
        yield from ("--remount-ro", "/dev", "--remount-ro", "/")
        usual = {"HOME": home, "USER": "root", "LANG": "C.UTF-8"}
        for name, value in {**usual, **self.layout.env, **job.env}.items():
            yield from ("--setenv", name, value)

    def _line(self, job: Job) -> str:
        """The sandbox's first process. Without memory, Linux is to end it before the trainer."""
        relay = f"python3 -IS {GUEST}/relay.py {PORT} socket {_SOCKET} " * (job.proxy is not None)
        limit = f"ulimit -c 0 -f {self.limits.storage_mb * 1024} 2>&-"
        limit += "; echo 1000 > /proc/self/oom_score_adj"
        return f'printf "\\1"; {limit}; mkdir -p "$1"; cd "$1"; {relay}bash -c "$2"; exit $?'

    def _start(self, job: Job, home: str, fresh: dict[str, Path]) -> Ran:
        """The sandbox can read Bubblewrap's variables and command line, so those are bare."""
        with tempfile.TemporaryFile() as arguments, tempfile.TemporaryFile() as info:
            words = self._arguments(job, home, fresh)
            arguments.write(b"".join(os.fsencode(word) + b"\0" for word in words))
            arguments.seek(0)
            files = arguments.fileno(), info.fileno()
            options = "--args", str(files[0]), "--info-fd", str(files[1])
            command = "bash", "-c", self._line(job), "bash", self.layout.workdir, job.command
            with subprocess.Popen(
                ["bwrap", *options, *command],
                executable=self.sandbox.program,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env={},
                pass_fds=files,
                start_new_session=True,
            ) as process:
                return Watch(process, info.fileno(), self.limits, self.scratch).until_done(job)
