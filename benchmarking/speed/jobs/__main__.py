"""Run one job in this process and print its measurement: `LIBRARY JOB SCALE SEED`."""

import json
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from benchmarking.speed.jobs import baselines, handwritten, populations
from benchmarking.speed.jobs.meters import resident_megabytes, start_counting

HEADLINE = ("ppo-cartpole", "ppo-mixed", "ppo-diverse", "dqn-lander")

# A job takes the scale and the seed, and returns at least `seconds` and `best_fitness`.
JOBS: dict[str, Callable[[float, int], dict[str, Any]]] = {
    **{name: partial(populations.evolve, name) for name in HEADLINE},
    **{name: partial(populations.evolve, name) for name in populations.VARIANTS},
    **{f"{name}-own-env": partial(populations.evolve_on_own_env, name) for name in HEADLINE},
    **{
        name: partial(populations.evolve_for_long, name)
        for name in populations.VARIANTS
        if "-long" in name
    },
    "ppo-handwritten": handwritten.ppo,
    "dqn-handwritten": handwritten.dqn,
    "ppo-sb3": baselines.ppo,
}

if __name__ == "__main__":
    library, job, scale, seed = sys.argv[1:]
    counts = start_counting(library)
    wall, cpu = time.perf_counter(), time.process_time()
    result = JOBS[job](float(scale), int(seed))
    result["core_share"] = (time.process_time() - cpu) / (time.perf_counter() - wall)
    print(json.dumps({**counts, **result, "peak_megabytes": resident_megabytes(peak=True)}))
