"""Train each algorithm without evolution, and write the table and curves of docs/returns.md."""

import argparse
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatch

from benchmarking.libraries import ROOT
from benchmarking.pages import write_section
from benchmarking.returns import report, runs
from benchmarking.returns.cases import CASES, Case

PAGE = ROOT / "docs" / "returns.md"


def succeeds(case: Case) -> bool:
    try:
        runs.measure(case)
    except subprocess.CalledProcessError as error:
        print(f"{case.name} failed with status {error.returncode}.", file=sys.stderr)
        return False
    return True


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarking.returns", description=__doc__)
    parser.add_argument("--only", nargs="+", default=["*"], help="case names or patterns")
    parser.add_argument("--jobs", type=int, default=1, help="cases to run at once")
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--fresh", action="store_true", help="discard these cases' results")
    source.add_argument("--stored", action="store_true", help="train nothing; write the page")
    options = parser.parse_args(arguments)
    if options.jobs < 1:
        parser.error("--jobs must be positive.")
    for pattern in options.only:
        if not any(fnmatch(case.name, pattern) for case in CASES):
            parser.error(f"No case matches {pattern!r}. Cases: {' '.join(c.name for c in CASES)}")
    chosen = [c for c in CASES if any(fnmatch(c.name, pattern) for pattern in options.only)]
    for case in chosen if options.fresh else ():
        runs.forget(case)
    due = [case for case in chosen if not (options.stored or runs.stored(case))]
    with ThreadPoolExecutor(options.jobs) as pool:
        outcomes = list(pool.map(succeeds, [case for case in due if case.teacher is None]))
    outcomes += [succeeds(case) for case in due if case.teacher is not None]

    results = {case.name: result for case in CASES if (result := runs.stored(case))}
    print(table := report.table(CASES, results))
    write_section(PAGE, "returns", table)
    write_section(PAGE, "commands", report.commands(CASES))
    if results:
        report.draw(CASES, results, PAGE.with_suffix(".png"))
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
