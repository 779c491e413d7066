"""A matrix of runs, each in a process of its own: on this machine, or on Slurm."""

import contextlib
import hashlib
import os
import re
import shlex
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agilerl.errors import SettingError, Terminated, require
from agilerl.runs._tables import mean_and_margin
from agilerl.runs.status import Status, status_of
from agilerl.training._sigterm import stop_if_asked

MOST_JOBS = 10_000
_POLL = 0.2


@dataclass(frozen=True)
class Job:
    """One `agilerl train`, which goes on with its run if that exists."""

    source: str
    env: str | None
    seed: int
    flags: tuple[str, ...]
    sweep_dir: Path

    @property
    def name(self) -> str:
        source = re.sub(r"\.ya?ml$", "", self.source)
        return "_".join([*map(file_name, filter(None, (self.env, source))), f"seed{self.seed}"])

    @property
    def run_dir(self) -> Path:
        return self.sweep_dir / self.name

    @property
    def log(self) -> Path:
        return self.sweep_dir / "logs" / f"{self.name}.log"

    @property
    def arguments(self) -> list[str]:
        env = [f"--env-id={self.env}"] if self.env else []
        where = f"--seed={self.seed}", f"--run-dir={self.run_dir}", "--resume"
        return [self.source, *env, *self.flags, *where]

    def __str__(self) -> str:
        return shlex.join(["agilerl", "train", *self.arguments])

    def start(self, threads: int | None = None) -> subprocess.Popen[bytes]:
        self.log.parent.mkdir(parents=True, exist_ok=True)
        share = {"OMP_NUM_THREADS": str(threads)} if threads else {}
        with open(self.log, "ab") as log:
            return subprocess.Popen(
                [sys.executable, "-m", "agilerl", "train", *self.arguments],
                env=share | dict(os.environ),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def status(self) -> Status:
        """One that was refused has no folder, and the end of its log says why."""
        if self.run_dir.exists():
            return status_of(self.run_dir)
        lines = self.log.read_text(errors="replace").splitlines() if self.log.exists() else []
        errors = [line for line in lines if line.startswith("Error: ")] or lines
        return Status(self.run_dir, "failed", errors[-1] if errors else "It did not start.")


def file_name(text: str) -> str:
    """Different texts get different names."""
    safe = re.sub(r"[^A-Za-z0-9-]+", "-", text).strip("-")[-48:]
    return safe if safe == text else f"{safe}-{hashlib.sha256(os.fsencode(text)).hexdigest()[:6]}"


def run_here(jobs: Sequence[Job], workers: int, ended: Callable[[Job], None]) -> None:
    """If this process is stopped, so are the jobs, and it waits until they have saved."""
    waiting, running = list(jobs), dict[Job, subprocess.Popen[bytes]]()
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    try:
        while waiting or running:
            stop_if_asked()
            while waiting and len(running) < workers:
                running[waiting[0]] = waiting[0].start(max(cores // workers, 1))
                del waiting[0]
            time.sleep(_POLL)
            for job in [job for job, process in running.items() if process.poll() is not None]:
                del running[job]
                ended(job)
    finally:
        try:
            for process in running.values():
                process.terminate()
            for process in running.values():
                process.wait()
        finally:
            for process in running.values():
                process.kill()


def run_on_slurm(
    jobs: Sequence[Job],
    options: dict[str, Any],
    say: Callable[[str], None],
    ended: Callable[[Job], None],
) -> None:
    """One job array. What the user typed travels in submitit's pickle, and not in the script."""
    submitit = require("submitit", "slurm")
    try:
        executor = submitit.SlurmExecutor(jobs[0].sweep_dir / "slurm", max_num_timeout=20)
        executor.update_parameters(**{"job_name": "agilerl"} | options)
        submitted = dict(zip(jobs, executor.map_array(_OnNode(), jobs), strict=True))
    except (RuntimeError, ValueError, TypeError) as error:
        raise SettingError(f"Slurm did not take the jobs: {error}") from error
    array = submitted[jobs[0]].job_id.partition("_")[0]
    say(f"Submitted as Slurm job {array}.")
    try:
        while submitted:
            stop_if_asked()
            time.sleep(5 * _POLL)
            for job in [job for job, own in submitted.items() if own.done()]:
                del submitted[job]
                ended(job)
    except KeyboardInterrupt as error:
        error.add_note(f"The jobs go on. To stop them: scancel {array}")
        raise


class _OnNode:
    """Submitit calls `checkpoint` before a time limit or a pre-emption, and queues it again."""

    _process: subprocess.Popen[bytes] | None = None

    def __call__(self, job: Job) -> int:
        self._process = job.start()
        while self._process.poll() is None:
            time.sleep(_POLL)
        if self._process.returncode == Terminated.STATUS:
            time.sleep(60)  # Slurm has signalled the whole job, and submitit's turn may be to come
        return self._process.returncode

    def checkpoint(self, job: Job) -> Any:
        """The job is queued again even if its generation does not end in time."""
        if self._process is not None:
            self._process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(20)
        return require("submitit", "slurm").helpers.DelayedSubmission(_OnNode(), job)


def summary(results: Iterable[tuple[Job, Status]]) -> Iterator[dict[str, Any]]:
    """For each algorithm and environment, the mean of its finished runs' best fitness."""
    cells = defaultdict(list)
    for job, status in results:
        cells[job.source, job.env].append(status)
    for (source, env), own in cells.items():
        scores = [
            s.best_fitness for s in own if s.state == "finished" and s.best_fitness is not None
        ]
        mean, margin = mean_and_margin(scores) if scores else (None, None)
        yield {
            "algorithm": source,
            "environment": env or next((status.task for status in own if status.task), ""),
            "finished": len(scores),
            "runs": len(own),
            "mean": mean,
            "low": None if mean is None or margin is None else mean - margin,
            "high": None if mean is None or margin is None else mean + margin,
        }
