"""Run one job and print its measurement: `LIBRARY MODULE.FUNCTION [ARGUMENTS] SCALE SEED`."""

import importlib
import json
import sys
import time
from collections.abc import Callable
from typing import Any

from benchmarking.speed.jobs.meters import resident_megabytes, seconds_by_phase, start_counting


def find(job: str) -> Callable[..., dict[str, Any]]:
    module, function = job.split(".")
    return getattr(importlib.import_module(f"benchmarking.speed.jobs.{module}"), function)


if __name__ == "__main__":
    library, job, *arguments, scale, seed = sys.argv[1:]
    counts = start_counting(library)
    wall, cpu = time.perf_counter(), time.process_time()
    result = find(job)(*arguments, float(scale), int(seed))
    result["core_share"] = (time.process_time() - cpu) / (time.perf_counter() - wall)
    result["phases"] = seconds_by_phase(library)
    print(json.dumps({**counts, **result, "peak_megabytes": resident_megabytes(peak=True)}))
