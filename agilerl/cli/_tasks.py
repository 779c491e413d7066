"""`agilerl tasks check`."""

from dataclasses import asdict

from agilerl.cli._output import print_json, print_table, shown
from agilerl.cli._parser import Parser, keywords
from agilerl.coding import check_tasks
from agilerl.coding._sandboxes import make_sandbox
from agilerl.errors import SettingError
from agilerl.training._sigterm import stopping_now

_DESCRIPTION = """\
Confirm, for each task in a folder, that its solution scores 1 and that doing nothing scores 0.
The exit status is 1 if any task fails."""
_EXAMPLES = """\
examples:
  agilerl tasks check configs/tasks
  agilerl tasks check my-tasks --sandbox docker --json"""


def main(argv: list[str]) -> int:
    parser = Parser("tasks", _DESCRIPTION, _EXAMPLES)
    parser.add_argument("action", choices=["check"])
    parser.add_argument("folder", metavar="DIR", help="a task in Harbor's format, or many")
    parser.add_argument(
        "--sandbox", default="bubblewrap", metavar="NAME", help="or one of Harbor's"
    )
    parser.add_argument("--sandbox-options", type=keywords, metavar="YAML", help="for Harbor's")
    parser.add_argument(
        "--rootfs", metavar="DIR", help="for Bubblewrap, in place of the host's tools"
    )
    parser.add_argument("--concurrency", type=int, default=4, metavar="N", help="tasks at once")
    parser.add_argument("--json", action="store_true", help="print an object for each task")
    arguments = parser.parse(argv)
    if arguments.concurrency < 1:
        raise SettingError("--concurrency is at least 1.")
    sandbox = make_sandbox(arguments.sandbox, arguments.rootfs, arguments.sandbox_options)
    with stopping_now():
        reports = check_tasks(arguments.folder, sandbox, arguments.concurrency)
    failed = [own for own in reports if own.problem]
    if arguments.json:
        print_json(list(map(asdict, reports)))
    else:
        rows = ([r.name, r.solution, r.nothing, "FAILS" if r.problem else "ok"] for r in reports)
        print_table(("task", "solution", "nothing", "verdict"), rows)
        for own in failed:
            print(*map(shown, filter(None, f"{own.name}: {own.problem}".split("\n"))), sep="\n    ")
        print(f"{len(reports) - len(failed):,} of {len(reports):,} tasks are sound.")
    return int(bool(failed))
