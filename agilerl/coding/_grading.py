"""A task's tests, and the reward that they leave."""

import json
import math
import threading
from typing import Any

from agilerl.coding._sandbox import Graded, Job, Workspace, script
from agilerl.coding._tasks import Task
from agilerl.errors import TaskError


def run_tests(space: Workspace, task: Task, stop: threading.Event) -> Graded:
    own, folders = task.settings.verifier, {"/tests": task.path / "tests"}
    return space.grade(Job(script("/tests/test.sh"), own.timeout_sec, own.env, folders, stop=stop))


def reward_of(graded: Graded, task: Task) -> float:
    """As in Harbor, `reward.json` comes first. Of several numbers, "reward" counts."""

    def problem(text: str) -> TaskError:
        said = graded.ran.output.strip()[-300:]
        tail = f" Its output ends: {said}" * bool(said)
        return TaskError(f"{task.path / 'tests' / 'test.sh'} {text}.{tail}")

    if graded.ran.cut_by is not None:
        raise problem(f"was ended at its limit of {graded.ran.cut_by}")
    if not graded.files:
        early = ". With `set -e`, a failing test ends it too early" * bool(graded.ran.status)
        raise problem(f"wrote neither reward.txt nor reward.json in /logs/verifier{early}")
    name = min(graded.files)
    text = graded.files[name].decode("utf-8-sig", errors="replace")
    try:
        value: Any = json.loads(text) if name == "reward.json" else float(text)
    except (ValueError, RecursionError):
        value = None
    if isinstance(value, dict):
        if len(value) > 1 and "reward" not in value:
            raise problem(f"wrote several numbers to {name}, and none is named 'reward'")
        value = value.get("reward", next(iter(value.values()), None))
    if not (isinstance(value, int | float) and abs(value) < 1e30 and math.isfinite(value)):
        raise problem(f"wrote {text.strip()!r:.60} to {name}, which is no finite number")
    return float(value)
