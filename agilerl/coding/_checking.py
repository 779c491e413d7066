"""Whether tasks can be trusted: the solution must score 1, and doing nothing 0."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from agilerl.coding._grading import reward_of, run_tests
from agilerl.coding._sandbox import Job, Limits, Sandbox, script
from agilerl.coding._sandboxes import make_sandbox
from agilerl.coding._tasks import Task, find_tasks, read_task
from agilerl.errors import SandboxError, TaskError


@dataclass(frozen=True)
class TaskReport:
    name: str
    solution: float | None = None
    """The reward for its solution, as `nothing` is that for doing nothing."""
    nothing: float | None = None
    problem: str | None = None


def check_tasks(
    folder: str | os.PathLike[str], sandbox: Sandbox | str = "bubblewrap", workers: int = 4
) -> list[TaskReport]:
    """Try each task in a folder. One that is malformed is reported, and the others still run."""
    paths, stop = find_tasks(folder), threading.Event()
    own = make_sandbox(sandbox) if isinstance(sandbox, str) else sandbox
    own.check([])

    def report(name: str, path: Path) -> TaskReport:
        try:
            return _report(read_task(name, path), own, stop)
        except (TaskError, SandboxError) as error:
            return TaskReport(name, problem=str(error))

    pool = ThreadPoolExecutor(workers)
    try:
        return list(pool.map(report, paths, paths.values()))
    finally:
        stop.set()
        pool.shutdown(cancel_futures=True)


def _report(task: Task, sandbox: Sandbox, stop: threading.Event) -> TaskReport:
    limits = Limits().of(task)
    with sandbox.open(task, limits) as space:
        nothing = reward_of(run_tests(space, task, stop), task)
    problems = [f"Doing nothing scores {nothing:g}, not 0."] * (nothing != 0)
    if task.solution is None:
        return TaskReport(
            task.name, None, nothing, " ".join([*problems, "It has no solution/solve.sh."])
        )
    env, folders = task.settings.solution.env, {"/solution": task.solution.parent}
    with sandbox.open(task, limits) as space:
        ran = space.run(Job(script("/solution/solve.sh"), limits.seconds, env, folders, stop=stop))
        graded = run_tests(space, task, stop)
    if abs((reward := reward_of(graded, task)) - 1) > 1e-6 or ran.cut_by:
        problems += [f"The solution scores {reward:.8g}, not 1."] * (abs(reward - 1) > 1e-6)
        problems += [f"The solution reached its limit of {ran.cut_by}."] * bool(ran.cut_by)
        if said := (ran.output + graded.ran.output).strip():
            problems.append(f"The output ends: {said[-300:]}")
    return TaskReport(task.name, reward, nothing, " ".join(problems) or None)
