"""The least time that a workload could take here: its environments' own, plus its arithmetic."""

from typing import Any

from benchmarking.speed.jobs import populations
from benchmarking.speed.jobs.arithmetic import Tally
from benchmarking.speed.jobs.environments import Recording, native_seconds
from benchmarking.speed.jobs.matmul import best_rate
from benchmarking.workloads import NUM_ENVS, WORKLOADS

TIMINGS = 3  # The shortest counts, so that noise cannot raise the floor.


def measure(name: str, scale: float, seed: int) -> dict[str, Any]:
    """Run the workload off the clock to see what it does, then time the parts by themselves."""
    from agilerl.work import counters

    env_name = WORKLOADS[name][1]
    recording, tally = Recording(env_name), Tally()
    with recording.running():
        run = populations.evolve(name, scale, seed, observer=tally.add)
    steps = counters["env_steps"] + counters["eval_steps"]
    if recording.steps > steps / 2:  # Or else the run stepped a native vector version.
        # Steps that the library took beyond those it counted were its own choice.
        needed = min(1, steps / recording.steps)
        environment = needed * min(recording.replay() for _ in range(TIMINGS))
    else:
        lanes = run["members"] * NUM_ENVS
        environment = min(native_seconds(env_name, lanes, steps) for _ in range(TIMINGS))
    rate = best_rate()
    return {
        "seconds": environment + tally.multiply_adds / rate,
        "environment_seconds": environment,
        "multiply_adds": tally.multiply_adds,
        "matmul_rate": rate,
    }
