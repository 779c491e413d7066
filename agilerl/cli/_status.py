"""`agilerl status`."""

import os
import shlex
from dataclasses import asdict

from agilerl.cli._output import print_json, print_table, shown
from agilerl.cli._parser import Parser
from agilerl.errors import CheckpointError
from agilerl.runs._attempts import listed
from agilerl.runs._folder import MANIFEST
from agilerl.runs._view import find_runs
from agilerl.runs.status import Status, duration, status_of

_DESCRIPTION = """\
Say how a run is doing, or each of the runs in a folder.
The exit status is 0 if all are running or finished, and otherwise 1."""
_EXAMPLES = """\
examples:
  agilerl status
  agilerl status runs/first --json"""


def main(argv: list[str]) -> int:
    parser = Parser("status", _DESCRIPTION, _EXAMPLES)
    parser.add_argument(
        "folders", nargs="*", default=["runs"], metavar="DIR", help="by default, runs"
    )
    parser.add_argument(
        "--json", action="store_true", help="print a list with an object for each run"
    )
    arguments = parser.parse(argv)
    if not (runs := find_runs(*arguments.folders)):
        raise CheckpointError(
            f"{', '.join(arguments.folders)} is not a run folder, and holds none."
        )
    statuses = {name: status_of(path) for name, path in runs.items()}
    if arguments.json:
        print_json([{"name": name, **asdict(status)} for name, status in statuses.items()])
    else:
        header = "run", "state", "algorithm", "task", "steps", "left", "best fitness"
        print_table(header, ([name, *_cells(status)] for name, status in statuses.items()))
        for name, status in statuses.items():
            for remark in filter(
                None, [status.reason, _attempts(status), *status.warnings, _advice(status)]
            ):
                print(shown(f"{name}: {remark}"))
    return int(any(status.state not in ("running", "finished") for status in statuses.values()))


def _cells(status: Status) -> list[object]:
    steps = f"{status.steps:,}"
    if most := status.max_steps:
        steps += f"/{most:,} ({min(status.steps / most, 1):.0%})"
    left = None if status.seconds_left is None else duration(status.seconds_left)
    steps = "" if status.state == "damaged" else steps
    return [status.state, status.algorithm, status.task, steps, left, status.best_fitness]


def _attempts(status: Status) -> str | None:
    if not status.endings:
        return None
    ended = f"The latest attempts ended so: {listed(status.endings)}."
    if status.sampler_gap is None:
        return ended
    return f"{ended} Sampler and trainer differ by {status.sampler_gap:.1g} in log-probability."


def _advice(status: Status) -> str | None:
    if status.state != "dead":
        return None
    if not os.path.exists(status.path / MANIFEST):
        return "To continue it, run its script again with resume=True."
    return f"To continue it: agilerl resume {shlex.quote(str(status.path))}"
