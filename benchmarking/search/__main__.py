"""Run what the study still lacks, and write its tables and its plots into the docs."""

import argparse
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor, as_completed
from fnmatch import fnmatch

from benchmarking.libraries import ONE_THREAD
from benchmarking.search import runs


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarking.search", description=__doc__)
    parser.add_argument("--only", default="*", metavar="PATTERN", help="as '*lander default *'")
    parser.add_argument("--fresh", action="store_true", help="run those again that have results")
    parser.add_argument("--workers", type=int, default=1, help="runs at once, each on one thread")
    options = parser.parse_args()
    results, chosen = runs.stored(), [r for r in runs.all_runs() if fnmatch(str(r), options.only)]
    results = {run: own for run, own in results.items() if not (options.fresh and run in chosen)}
    os.environ.update(ONE_THREAD)
    pool = ProcessPoolExecutor(options.workers, multiprocessing.get_context("spawn"), runs.warm_up)
    try:
        started = {pool.submit(runs.perform, run): run for run in chosen if run not in results}
        for done in as_completed(started):
            if error := done.exception():
                print(f"{started[done]} failed: {error!r}", file=sys.stderr, flush=True)
                continue
            results[started[done]] = done.result()
            runs.store(results)
            print(started[done], *done.result()["curve"][-1], flush=True)
    finally:
        pool.shutdown(cancel_futures=True)
    if lacking := set(runs.all_runs()) - results.keys():
        print(f"{len(lacking)} runs are still to do, so the docs stay as they are.")
        return 1

    from benchmarking.search import plots, report

    report.write(results)
    plots.draw(results)
    return 0


if __name__ == "__main__":
    sys.exit(main())
