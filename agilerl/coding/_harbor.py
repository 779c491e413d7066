"""Harbor's environments as sandboxes: Docker, Kubernetes and the others that it has.

A container gets no network. The harness's requests wait in it as files, which are fetched and
answered through Harbor. The tests get a new container, with the agent's working directory in it.
"""

import asyncio
import contextlib
import os
import secrets
import shlex
import socket
import sys
import tempfile
from collections.abc import Coroutine, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from agilerl.coding._sandbox import (
    GUEST,
    KEPT_BYTES,
    PORT,
    REWARD_FILES,
    Graded,
    Job,
    Limits,
    Ran,
    Sandbox,
    Workspace,
)
from agilerl.coding._task_file import read_text
from agilerl.coding._tasks import Task
from agilerl.errors import MissingExtraError, SandboxError, TaskError, require, unknown_name

_T = TypeVar("_T")
_MAILBOX, _OUTPUT, _WORK = "/tmp/.agilerl-mail", "/tmp/.agilerl-output", "/tmp/.agilerl-work.tar"
_LARGEST_REQUEST = 2**25
_NEXT_REQUEST = (
    f"cd {_MAILBOX}; for n in $(seq 20); do for file in *.request; do "
    '[ -f "$file" ] && echo "$file" && exit; done; sleep 0.05; done'
)
_PREPARE = f"mkdir -p -m 777 /logs/agent /logs/artifacts /logs/verifier {_MAILBOX}"
_HIDE = "rm -rf /tests /solution && find . -name .git -prune -exec rm -rf {} +"
_CLEAR = "find . -name .git -prune -o ! -type d -exec rm -f {} +"


class Harbor(Sandbox):
    """`kind` is an environment's name in Harbor, or its module:Class."""

    def __init__(self, kind: str, options: Mapping[str, Any]) -> None:
        if sys.hexversion < 0x030C0000:
            raise MissingExtraError(
                f"The sandbox {kind!r} would be Harbor's, which needs Python 3.12 or later."
            )
        os.environ.setdefault("HARBOR_TELEMETRY", "0")
        self.factory = require("harbor.environments.factory", "harbor").EnvironmentFactory
        if ":" not in kind and kind not in self.factory.registered_names():
            raise unknown_name("sandbox", kind, ["bubblewrap", *self.factory.registered_names()])
        self.kind, chosen = kind, {"import_path" if ":" in kind else "type": kind}
        trials = require("harbor.models.trial.config", "harbor")
        self.config = trials.EnvironmentConfig(**chosen, kwargs=dict(options))

    def check(self, tasks: Sequence[Task]) -> None:
        try:
            self.factory.run_preflight(
                self.config.type, self.config.import_path, self.config.kwargs
            )
        except (Exception, SystemExit) as error:
            raise SandboxError(f"Harbor cannot use {self.kind} here: {error}") from error
        with tempfile.TemporaryDirectory() as folder:
            for task in tasks:
                self.container(task, Limits().of(task), Path(folder))

    @contextlib.contextmanager
    def open(self, task: Task, limits: Limits) -> Iterator[Workspace]:
        with tempfile.TemporaryDirectory(prefix="agilerl-") as folder, asyncio.Runner() as runner:
            space = _Workspace(self, task, limits, Path(folder), runner)
            try:
                yield space
            finally:
                space.complete(space.stop())

    def container(self, task: Task, limits: Limits, folder: Path) -> Any:
        """Harbor refuses here if it could not keep this one off the network."""
        tasks = require("harbor.models.task.config", "harbor")
        paths = require("harbor.models.trial.paths", "harbor").TrialPaths(trial_dir=folder)
        paths.mkdir()
        own = {"env": task.settings.environment.env, "memory_mb": limits.memory_mb}
        try:
            settings = tasks.TaskConfig.model_validate_toml(read_text(task.path / "task.toml"))
            return self.factory.create_environment_from_config(
                config=self.config,
                environment_dir=task.path / "environment",
                environment_name=task.path.name,
                session_id=f"agilerl-{secrets.token_hex(6)}",
                trial_paths=paths,
                task_env_config=settings.environment.model_copy(update=own),
                network_policy=tasks.NetworkPolicy(network_mode="no-network"),
            )
        except (ValueError, RuntimeError, OSError) as error:
            raise TaskError(f"Harbor cannot run {task.path} on {self.kind}: {error}") from error


class _Workspace(Workspace):
    def __init__(
        self, harbor: Harbor, task: Task, limits: Limits, folder: Path, runner: asyncio.Runner
    ) -> None:
        self.harbor, self.task, self.limits = harbor, task, limits
        self.folder, self.runner = folder, runner
        self.container: Any = None

    def run(self, job: Job) -> Ran:
        return self.complete(self._attempt(job))

    def grade(self, job: Job) -> Graded:
        return self.complete(self._grade(job))

    def complete(self, work: Coroutine[Any, Any, _T]) -> _T:
        try:
            return self.runner.run(work)
        except (SandboxError, TaskError):
            raise
        except Exception as error:  # each of Harbor's providers has errors of its own
            raise SandboxError(f"Harbor's {self.harbor.kind} failed: {error!r}") from error

    async def stop(self) -> None:
        container, self.container = self.container, None
        if container is not None:
            await container.stop(delete=True)

    async def _start(self) -> None:
        self.container = self.harbor.container(self.task, self.limits, self.folder)
        async with asyncio.timeout(self.task.settings.environment.build_timeout_sec):
            await self.container.start(force_build=False)
        await self.container.run_healthcheck()
        await self._shell(f'{_PREPARE} && [ "$PWD" != / ] || {{ echo It has no WORKDIR.; false; }}')

    async def _attempt(self, job: Job) -> Ran:
        await self._start()
        await self._shell(_HIDE)
        return await self._carry_out(job, self.task.settings.agent.user)

    async def _grade(self, job: Job) -> Graded:
        work, has_run = self.folder / "work.tar", self.container is not None
        if has_run:  # tar's status is 1 if a file changes meanwhile
            await self._shell(f"tar --exclude=.git -cf {_WORK} . || [ $? = 1 ]")
            await self.container.download_file(_WORK, work)
            await self.stop()
        await self._start()
        if has_run:
            await self.container.upload_file(work, _WORK)
            await self._shell(f"{_CLEAR} && tar -xf {_WORK} && rm -f /logs/verifier/reward.*")
        ran, files = (
            await self._carry_out(job, self.task.settings.verifier.user),
            dict[str, bytes](),
        )
        for name in REWARD_FILES:
            own = await self.container.exec(f"head -c {KEPT_BYTES} /logs/verifier/{name}")
            files |= {} if own.return_code else {name: (own.stdout or "").encode()}
        return Graded(ran, files)

    async def _carry_out(self, job: Job, user: str | int | None) -> Ran:
        for place, path in job.folders.items():
            await self._shell(f"mkdir -p {shlex.quote(place)}")
            await self.container.upload_dir(path, place)
        relay = f"python3 -IS {GUEST}/relay.py {PORT} mailbox {_MAILBOX} " * bool(job.proxy)
        most = int(self.limits.output_mb * 2**20)
        line = f"{relay}bash -c {shlex.quote(job.command)} </dev/null 2>&1"
        line = f"set -o pipefail; {line} | head -c {most + 1} > {_OUTPUT}"
        is_due, cut_by = job.timer(), None
        running = asyncio.ensure_future(
            self.container.exec(f"bash -c {shlex.quote(line)}", env=dict(job.env), user=user)
        )
        try:
            while not running.done() and (cut_by := is_due()) is None:
                await asyncio.wait([running], timeout=0.05)
                if job.proxy is not None and not running.done():
                    await self._deliver(job.proxy)
        finally:
            running.cancel()
        said = await self._shell(
            f"touch {_OUTPUT}; wc -c < {_OUTPUT}; tail -c {KEPT_BYTES} {_OUTPUT}"
        )
        size, _, output = said.partition("\n")
        cut_by = "output" if int(size) > most else cut_by
        return Ran(None if cut_by else running.result().return_code, output, cut_by)

    async def _deliver(self, proxy: Path) -> None:
        """Answer the next request, if one comes within a second."""
        if name := (await self._shell(_NEXT_REQUEST)).strip().removesuffix(".request"):
            if not name.isalnum():
                raise SandboxError(f"The agent has written to {_MAILBOX}.")
            place, file = f"{_MAILBOX}/{name}", self.folder / "message"
            await self._shell(f"head -c {_LARGEST_REQUEST} {place}.request > {place}.taken")
            await self.container.download_file(f"{place}.taken", file)
            file.write_bytes(await asyncio.to_thread(_exchange, proxy, file.read_bytes()))
            await self.container.upload_file(file, place)
            await self._shell(f"rm {place}.*; chmod a+r {place}; mv {place} {place}.answer")

    async def _shell(self, line: str) -> str:
        done = await self.container.exec(line, user="root", timeout_sec=600)
        if done.return_code:
            raise SandboxError(f"In the container, `{line}` failed: {done.stderr or done.stdout}")
        return done.stdout or ""


def _exchange(proxy: Path, request: bytes) -> bytes:
    with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as answer:
        connection.connect(str(proxy))
        with contextlib.suppress(BrokenPipeError):  # it was refused before it was all read
            connection.sendall(request)
        connection.shutdown(socket.SHUT_WR)
        return answer.read()
