"""Decides whether members' environments step in this process or in workers, and in how many."""

import multiprocessing
import os
from dataclasses import dataclass

from agilerl.errors import SettingError
from agilerl.vector._probe import probe
from agilerl.vector._recipe import Recipe
from agilerl.vector._user_code import callables, is_installed, may_share_state

#: What each worker adds to a vector step: a command, a wake-up and a reply.
ROUND_TRIP_SECONDS = 150e-6
#: Workers are chosen if they would bring a vector step down to this share of its time.
_WORTHWHILE = 0.8

SHARED_STATISTICS = "all copies share the statistics of a normalising wrapper"
_NO_CHILDREN = "a daemon process cannot start others"


@dataclass(frozen=True)
class Placement:
    workers: int
    reason: str

    def __str__(self) -> str:
        where = {0: "this process", 1: "1 worker process"}
        place = where.get(self.workers, f"{self.workers} worker processes")
        return f"stepped in {place} because {self.reason}"


def usable_cores() -> int:
    """This process's share of the cores that it may run on."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, (cores or 1) // int(os.environ.get("LOCAL_WORLD_SIZE") or 1))


def requested(workers: int, lanes: int) -> Placement:
    if workers > lanes:
        raise SettingError(f"env_workers is {workers}, but there are only {lanes} environments.")
    if workers and multiprocessing.current_process().daemon:
        raise SettingError(f"env_workers must be 0, because {_NO_CHILDREN}.")
    return Placement(workers, f"env_workers is {workers}")


def automatic(recipe: Recipe, lanes: int) -> Placement:
    """Workers where they are faster, and nothing suggests that they would change a result."""
    most = min(usable_cores(), lanes)
    if most < 2:
        return Placement(0, "there is only one" + (" of them" if lanes < 2 else " core to use"))
    if reason := _reason_to_stay(recipe):
        return Placement(0, reason)
    try:
        found = probe(recipe)
    except Exception:  # a real fault shows again, with its own traceback, when the run meets it
        return Placement(0, "a trial of the environment failed")
    if found.normalised:
        return Placement(0, SHARED_STATISTICS)
    if found.draws_globally:
        return Placement(0, "they draw on a global random generator")
    if found.changed_variable:
        return Placement(0, f"they share the variable {found.changed_variable}")
    alone = found.step_seconds * lanes
    seconds, workers = min((alone / n + n * ROUND_TRIP_SECONDS, n) for n in range(2, most + 1))
    if seconds > _WORTHWHILE * alone:
        return Placement(0, "they are too quick to gain from workers")
    return Placement(workers, f"a step of them all takes {alone * 1e3:,.1f} ms in one")


def _reason_to_stay(recipe: Recipe) -> str | None:
    if multiprocessing.current_process().daemon:
        return _NO_CHILDREN
    if recipe.in_processes is not None:  # the script has said whether its environments may leave
        return None if recipe.in_processes else "should_async_vector is False"
    if may_share_state(recipe):
        return "they may share an object with the script (env_workers overrides this)"
    if recipe.watched and not all(map(is_installed, callables(recipe))):
        return "the callback may change them (env_workers overrides this)"
    return None
