"""Measure this library beside its peers, and write the tables in docs/performance.md."""

import argparse
import os
import sys
from fnmatch import fnmatch

from benchmarking.libraries import OURS, ROOT, RunError
from benchmarking.pages import write_section
from benchmarking.speed.cases import CASES, Case, Run
from benchmarking.speed.comparison import Comparison
from benchmarking.speed.report import report
from benchmarking.speed.results import Measurement, Results, fingerprint

PAGE = ROOT / "docs" / "performance.md"


def parse_options(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarking.speed", description=__doc__)
    parser.add_argument("--only", nargs="+", default=["*"], help="case names or patterns")
    parser.add_argument("--seeds", type=int, default=1, help="seeds for each headline workload")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the training length")
    parser.add_argument("--core", type=int, default=max(os.sched_getaffinity(0)))
    parser.add_argument("--fresh", action="store_true", help="discard these cases' stored results")
    options = parser.parse_args(arguments)
    if options.seeds < 1 or options.scale <= 0:
        parser.error("--seeds and --scale must be positive.")
    for pattern in options.only:
        if not any(fnmatch(case.name, pattern) for case in CASES):
            parser.error(f"No case matches {pattern!r}. Cases: {' '.join(c.name for c in CASES)}")
    options.cases = [c for c in CASES if any(fnmatch(c.name, pattern) for pattern in options.only)]
    return options


def compare(case: Case, seeds: range, results: Results) -> Comparison:
    """Measure the sides in turn for each seed, so that both meet the same machine."""

    def measure(run: Run, seed: int) -> Measurement:
        stored = " (stored)" if results.path(run, seed).exists() else ""
        print(f"{case.name}, seed {seed}, {run.library.label}{stored}:", end=" ", flush=True)
        measurement = results.get(run, seed)
        print(f"{measurement['seconds']:.1f} s")
        return measurement

    sides = Comparison([], [])
    for seed in seeds:
        if case.peer:
            sides.peer.append(measure(case.peer, seed))
        sides.ours.append(measure(case.ours, seed))
    return sides


def main(arguments: list[str] | None = None) -> int:
    options = parse_options(arguments)
    results = Results(options.scale, options.core)
    plan = {case: range(options.seeds if case.headline else 1) for case in options.cases}
    for library in dict.fromkeys(run.library for case in plan for run in case.runs):
        library.install()
    if options.fresh:
        for run, seed in {(run, s) for case in plan for run in case.runs for s in plan[case]}:
            results.path(run, seed).unlink(missing_ok=True)

    code = fingerprint(OURS)
    measured = {}
    for case, seeds in plan.items():
        try:
            measured[case] = compare(case, seeds, results)
        except RunError as error:
            print(f"failed\n{error}")
    text = report(measured) if measured else "Nothing was measured."
    print(f"\n{text}\n")

    faults = [f"{case.name} failed" for case in plan if case not in measured]
    if fingerprint(OURS) != code:
        faults.append("the code changed during the run")
    if faults or options.scale != 1 or options.cases != CASES:
        print(
            f"{PAGE.name} is unchanged: {'; '.join(faults) or 'this was not the full benchmark'}."
        )
    else:
        write_section(PAGE, "results", text)
        print(f"Wrote {PAGE}.")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
