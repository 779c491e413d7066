"""Compare this library with AgileRL 2.7.1, and fail unless docs/migration.md lists each difference.

It compares the interface in `scope.py`, and what the scripts in `classic_scripts/` observe.
"""

import argparse
import json
import sys
from pathlib import Path

from benchmarking.classic_scripts import script_names
from benchmarking.classic_scripts._observe import parse
from benchmarking.dropin.differences import interface_rows, script_rows
from benchmarking.libraries import AGILERL, OURS, PEERS, ROOT, RunError
from benchmarking.pages import markdown_table, read_section, write_section

PAGE = ROOT / "docs" / "migration.md"


def classic_output(module: str) -> Path:
    """A file holding the last run of `module` on AgileRL, run again if anything has changed."""
    folder = ROOT.joinpath(*module.split(".")).parent
    path = PEERS / "results" / AGILERL.fingerprint(folder.glob("*.py")) / module
    if not path.exists():
        output = AGILERL.run(module)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(output)
    return path


def interface_table() -> str:
    module = "benchmarking.dropin.surface"
    reference = classic_output(module)
    classic, ours = json.loads(reference.read_text()), json.loads(OURS.run(module, reference))
    print(f"Compared {len(classic['imports'])} imports and {len(classic['members'])} names.")
    return markdown_table(["Where", "Here it"], interface_rows(classic, ours))


def scripts_table() -> str:
    rows, failures = [], []
    for name in script_names():
        module = f"benchmarking.classic_scripts.{name}"
        try:
            classic, ours = parse(classic_output(module).read_text()), parse(OURS.run(module))
        except RunError as error:
            failures.append(str(error))
            continue
        print(f"Compared {len(classic)} observations of {name}.", flush=True)
        rows += script_rows(name, classic, ours)
    table = markdown_table(["Script", "Observation", "AgileRL", "Here"], rows)
    if failures:
        raise RunError("\n\n".join([*failures, f"The other scripts' differences:\n{table}"]))
    return table


def complaints(found: str, listed: str) -> list[str]:
    """What stops a table on the page from being true."""
    found_rows, listed_rows = found.splitlines(), listed.splitlines()
    return [
        *(f"Not listed: {row}" for row in found_rows if row not in listed_rows),
        *(f"No longer so: {row}" for row in listed_rows if row not in found_rows),
    ]


def main(arguments: list[str] | None = None) -> int:
    tables = {"interface": interface_table, "scripts": scripts_table}
    parser = argparse.ArgumentParser(prog="python -m benchmarking.dropin", description=__doc__)
    parser.add_argument("--only", choices=tables, help="make one of the two comparisons")
    parser.add_argument("--write", action="store_true", help="list the differences on the page")
    options = parser.parse_args(arguments)
    AGILERL.install()

    problems = []
    for section in [options.only] if options.only else tables:
        try:
            table = tables[section]()
        except RunError as error:
            problems.append(str(error))
            continue
        if options.write:
            write_section(PAGE, section, table)
        if wrong := complaints(table, read_section(PAGE, section)):
            problems += [*wrong, f"Fix the library, or list these in {PAGE.name} with --write."]
    print("\n".join(problems) or f"{PAGE.name} lists every difference.")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
