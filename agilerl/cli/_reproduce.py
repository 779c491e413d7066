"""`agilerl reproduce`."""

from dataclasses import asdict

from agilerl.cli._output import print_json, print_table, shown
from agilerl.cli._parser import Parser
from agilerl.cli._shared import add_shared_flags, device
from agilerl.tools._reproduce import reproduce
from agilerl.training._sigterm import saving_first

_DESCRIPTION = """\
Run a run again from its manifest, and compare the versions and every generation's results.
The exit status is 0 if the results are the same, and 1 if they differ."""
_EXAMPLES = """\
examples:
  agilerl reproduce runs/first
  agilerl reproduce runs/first --run-dir runs/again --json"""


def main(argv: list[str]) -> int:
    parser = Parser("reproduce", _DESCRIPTION, _EXAMPLES)
    parser.add_argument("source", metavar="RUN_DIR", help="the run's folder, which is only read")
    parser.add_argument("--run-dir", metavar="DIR", help="a new or empty folder for the new run")
    add_shared_flags(parser)
    arguments = parser.parse(argv)
    with saving_first():
        found = reproduce(arguments.source, run_dir=arguments.run_dir, device=device(arguments))
    if arguments.json:
        print_json(asdict(found))
        return int(not found.is_same)
    rows = {"best fitness": found.best_fitness} | found.differences
    print_table(("", "then", "now"), ([name, *pair] for name, pair in rows.items()))
    if not found.differences:
        print("The versions, the platform and the device are the same.")
    if found.is_same:
        print(f"The results are the same in all {found.generations:,} generations.")
    else:
        where = found.first_difference
        print(
            f"The results differ {f'from generation {where:,} on' if where else 'in the winner'}."
        )
    print(f"The new run: {shown(found.run_dir)}")
    return int(not found.is_same)
