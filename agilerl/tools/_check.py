"""`agilerl check`: try a manifest briefly, and estimate its run. Nothing is written."""

import math
import sys
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from agilerl import work
from agilerl.components._room import free_bytes
from agilerl.errors import SettingError
from agilerl.hpo._plan import Member, Round
from agilerl.hpo.schedulers._narrowing import Narrowing
from agilerl.ranks._world import ALONE
from agilerl.runs import _attempts
from agilerl.storage._codec import encode
from agilerl.training._environment import Given
from agilerl.training._families import family_for
from agilerl.training._loop import _Loop
from agilerl.training._manifest import Manifest
from agilerl.training._run import build, reporters_for
from agilerl.training._templates import pack
from agilerl.training._video import filmable

#: Updates are timed for at least this many seconds, after the first.
_SECONDS = 1.0
_RECORD_BYTES = 600  # of one member in one generation
#: Settings that put much work before a run's first update.
_WITHOUT_PRELUDE = {"teacher_steps": 0, "offline_steps": 0, "teacher_eval_episodes": 1}


@dataclass(frozen=True)
class Estimate:
    manifest: dict[str, Any]
    notes: list[str]
    steps_tried: int
    generations: int
    seconds: float
    memory_bytes: int
    gpu_bytes: int | None
    disk_bytes: int
    free_memory_bytes: int | None


def estimate(manifest: Manifest, task: Any) -> Estimate:
    notes: list[str] = []
    training, tracking = manifest.training, manifest.tracking
    reporters_for(manifest, Path(), verbose=False)  # which open nothing until they start
    if tracking.capture_video:
        filmable(manifest, task)
    manifest, search, agents, trainer, device = build(manifest, task, Given(), notes.append)
    for agent in agents:
        vars(agent).update({k: own for k, own in _WITHOUT_PRELUDE.items() if k in vars(agent)})
    trainer.max_steps, trainer.learning_delay, trainer.is_trial = training.max_steps, 0, True
    family = family_for(manifest)
    with closing(trainer):
        run = _Loop(trainer, training.evo_steps, search, (), None, None, ALONE).begin(agents)
        groups = trainer.groups(run.population.for_training())
        notes += trainer.describe(), *dict.fromkeys(trainer.paths(groups))
        trainer.begin_generation()

        def train(steps: int) -> int:
            for group in groups:
                group.set_training(True)
                trained = trainer.train(group, steps, lambda _: None)
            return trained[0].steps

        is_llm = manifest.llm is not None
        shortest = family.shortest_generation(manifest.model_dump())

        def generation() -> tuple[int, float, Any]:
            """The steps tried, the seconds that a generation would take, and some fitnesses."""
            tried, pace = _pace(train, shortest, training.max_steps, counts_updates=not is_llm)
            started = time.perf_counter()
            for group in groups:
                with group.evaluating():
                    fitness = trainer.evaluate(group)
            return tried, training.evo_steps * pace + time.perf_counter() - started, fitness

        tried, seconds, fitness = generation()
        if np.isnan(np.asarray(fitness, float)).all():
            notes.append("Every fitness was NaN: check the rewards and the observations.")
        if endings := _attempts.endings(trainer.attempts()):
            notes.append(f"The attempts ended so: {_attempts.listed(endings)}.")
        state = sum(_size(pack(agent)) for agent in agents)
        generations = math.ceil(training.max_steps / training.evo_steps)
        sizes = _sizes(search.selection, len(agents), generations)
        replay = _replay_bytes(trainer, int(training.max_steps * np.mean(sizes)))
        if sizes[-1] < len(agents):  # Stacked members share their costs, so time both ends.
            groups = trainer.groups(run.population.for_training()[: sizes[-1]])
            ends = [sizes[-1], len(agents)], [generation()[1], seconds]
            seconds = float(np.interp(np.mean(sizes), *ends))
            notes.append(f"The population narrows from {len(agents)} to {sizes[-1]}.")
    on_gpu = device != "cpu"
    return Estimate(
        manifest=manifest.model_dump(),
        notes=notes,
        steps_tried=tried,
        generations=generations,
        seconds=round(generations * seconds, 1),
        memory_bytes=_peak_memory() + 2 * state + replay * (not on_gpu),
        gpu_bytes=torch.cuda.max_memory_allocated(device) + replay if on_gpu else None,
        disk_bytes=state
        + 2 * state // len(agents)
        + replay
        + int(generations * np.mean(sizes)) * _RECORD_BYTES,
        free_memory_bytes=free_bytes(torch.device("cpu")),
    )


def _sizes(scheduler: Any, members: int, generations: int) -> list[int]:
    """How many members train, at evenly spaced points of the run."""
    if not isinstance(scheduler, Narrowing):
        return [members]
    sizes, points = [members], min(generations, 256)
    for number in range(1, points):
        present = [Member(slot, slot, ()) for slot in range(sizes[-1])]
        sizes.append(min(scheduler._places(Round(present, number, number / points)), sizes[-1]))
    return sizes


def _pace(
    train: Callable[[int], int], shortest: int, most: int, counts_updates: bool
) -> tuple[int, float]:
    """The steps taken, and the seconds that one takes once the members are learning."""
    before, taken, steps = work.counters["updates"], train(shortest), shortest
    while counts_updates and work.counters["updates"] == before:
        if taken >= most:
            raise SettingError(f"The run would end after {most:,} steps, before its first update.")
        taken += train(steps := min(2 * steps, most))
    while True:
        started = time.perf_counter()
        taken += (own := train(steps))
        if (seconds := time.perf_counter() - started) > _SECONDS or taken >= most:
            return taken, seconds / own
        steps *= 2


def _size(packed: Any) -> int:
    encode(packed, arrays := dict[str, np.ndarray]())
    return sum(array.nbytes for array in arrays.values())


def _replay_bytes(trainer: Any, rows: int) -> int:
    """When the run ends. A frame counts once, though several rows may show it."""
    buffers = getattr(trainer, "_buffers", ())
    return sum(min(own.max_size, rows // len(buffers)) * own._row_bytes for own in buffers)


def _peak_memory() -> int:
    if sys.platform == "win32":
        return 0
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )
