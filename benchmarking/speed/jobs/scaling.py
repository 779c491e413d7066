"""One workload with more members, or on more cores."""

from contextlib import closing
from statistics import mean
from typing import Any

from benchmarking.speed.jobs import group, populations
from benchmarking.speed.jobs.arithmetic import Tally
from benchmarking.workloads import NUM_ENVS, WORKLOADS


def members(count: str, scale: float, seed: int) -> dict[str, Any]:
    """A population of any size, with its arithmetic as the measure of its work."""
    tally = Tally()
    measurement = populations.evolve(
        "ppo-cartpole", scale, seed, members=int(count), observer=tally.add
    )
    return measurement | {"multiply_adds": tally.multiply_adds}


def cores(count: str, scale: float, seed: int) -> dict[str, Any]:
    """A population on whatever threads or ranks this process was given.

    No callback watches it, since one would bring every member to every rank in each generation.
    """
    with group.joined() as ranks:
        measurement = populations.train(
            "ppo-cartpole", scale, seed, lambda *_: group.start_together(), int(count)
        )
    ends = measurement["first_parameters"], measurement["last_parameters"]
    return measurement | {"ranks": ranks, "mean_parameters": mean(ends)}


def workers(name: str, choice: str, scale: float, seed: int) -> dict[str, Any]:
    """A workload with this many environment workers, or with "auto" the library's choice."""
    from agilerl.utils.utils import make_vect_envs

    env_workers = None if choice == "auto" else int(choice)
    # The workload's own environment asks to stay in this process.
    with closing(make_vect_envs(WORKLOADS[name][1], NUM_ENVS)) as env:
        return populations.evolve(name, scale, seed, env=env, env_workers=env_workers)
