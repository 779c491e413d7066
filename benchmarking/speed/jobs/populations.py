"""The evolving populations of `workloads.py`, timed and watched from outside that file."""

import functools
import importlib
import inspect
import time
from collections.abc import Callable
from statistics import mean
from typing import Any
from unittest import mock

from benchmarking import workloads
from benchmarking.speed.jobs.meters import (
    before_each_call,
    population_parameter_count,
    resident_megabytes,
)
from benchmarking.workloads import WORKLOADS


def train(
    name: str,
    scale: float,
    seed: int,
    prepare: Callable[[dict[str, Any], inspect.Signature], object],
    members: int | None = None,
) -> dict[str, Any]:
    """Run a workload. Just before the clock starts, `prepare` may change the loop's arguments."""
    loop_name = "train_on_policy" if WORKLOADS[name][0] == "PPO" else "train_off_policy"
    module = importlib.import_module(f"agilerl.training.{loop_name}")
    loop = getattr(module, loop_name)
    measurement = {"imports_megabytes": resident_megabytes()}

    @functools.wraps(loop)
    def timed_loop(**arguments: Any) -> tuple[list[Any], list[Any]]:
        measurement["first_parameters"] = population_parameter_count(arguments["pop"])
        prepare(arguments, inspect.signature(loop))
        start = time.perf_counter()
        population, fitnesses = loop(**arguments)
        measurement["seconds"] = time.perf_counter() - start
        measurement["last_parameters"] = population_parameter_count(population)
        return population, fitnesses

    with mock.patch.object(module, loop_name, timed_loop):
        return workloads.run(name, members, scale, seed) | measurement


def evolve(
    name: str,
    scale: float,
    seed: int,
    *,
    members: int | None = None,
    observer: Callable[[list[Any]], object] = lambda population: None,
    **overrides: Any,
) -> dict[str, Any]:
    """Run a workload with some of the loop's arguments replaced, and watch its generations."""
    parameters, megabytes = [], []

    def observe(population: list[Any]) -> None:
        parameters.append(population_parameter_count(population))
        megabytes.append(resident_megabytes())
        observer(population)

    def prepare(arguments: dict[str, Any], signature: inspect.Signature) -> None:
        if "callback" in signature.parameters:
            arguments["callback"] = lambda generation: observe(generation.population)
        else:
            before_each_call(arguments["tournament"], "select", observe)
        arguments.update(overrides)

    measurement = train(name, scale, seed, prepare, members)
    history = {"megabytes": megabytes, "parameters": parameters}
    return measurement | history | {"mean_parameters": mean(parameters)}
