"""How a run is doing, from its folder alone."""

import functools
import json
import math
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any

import safetensors

from agilerl.errors import CheckpointError
from agilerl.runs import _attempts, _history
from agilerl.runs._folder import BEST, BEST_ADAPTERS, STATE, STATUS, RunFolder, absolute
from agilerl.runs._view import RunView
from agilerl.runs.records import GenerationRecord
from agilerl.runs.winner import WINNER

__all__ = ["Status", "status_of"]

#: The generations over which a run's health is judged.
_RECENT = 20
#: A population has collapsed once it has looked so for this many generations.
_COLLAPSE = 3
#: A run is silent for too long after this many seconds, or three of its generations if longer.
_SILENCE = 300
#: The share of attempts without a reward, and the sampler's gap, that are worth a warning.
_LEFT_OUT, _WIDEST_GAP = 0.1, 0.1


@dataclass(frozen=True)
class Status:
    path: Path
    state: str
    """"running", "finished", "failed", "dead" (stopped from outside), or "damaged"."""
    reason: str | None = None
    algorithm: str = ""
    task: str = ""
    created: str = ""
    generations: int = 0
    steps: int = 0
    """Per member, as is `max_steps`."""
    max_steps: int | None = None
    seconds_left: float | None = None
    best_fitness: float | None = None
    """The winner's once the run has ended, which may have been confirmed."""
    warnings: list[str] = field(default_factory=list)
    endings: dict[str, int] = field(default_factory=dict)
    """How a coding agent's latest 1,000 attempts ended."""
    sampler_gap: float | None = None
    """The mean gap between the sampler's and the trainer's log-probabilities, at its widest."""


def status_of(path: str | os.PathLike[str]) -> Status:
    """A folder that cannot be read as a run is "damaged", and `reason` says why."""
    try:
        return _status(RunView(path))
    except (CheckpointError, OSError) as error:
        return Status(absolute(path), "damaged", str(error))
    except _history.DAMAGE as error:
        return Status(absolute(path), "damaged", f"{path} holds a wrong kind of value: {error}.")


def _status(run: RunView) -> Status:
    is_live = RunFolder.is_in_use(run.path)  # first, or a run that ends just now would seem dead
    pulse, recent, winner = run.json(STATUS), run.last(_RECENT), run.json(WINNER)
    max_steps = run.setting("training.max_steps") or pulse.get("max_steps")
    max_steps = None if max_steps is None else int(max_steps)
    steps = int(recent[-1].steps) if recent else 0
    state, reason = ("running", None) if is_live else _ending(pulse, winner, steps, max_steps)
    if not is_live:
        _check_files(run, has_records=bool(recent))
    best = float(recent[-1].best_fitness) if recent else math.nan
    if state == "finished" and winner.get("fitness") is not None:
        best = float(winner["fitness"])
    warnings, left = list(_troubles(next(run.every()), recent, is_live)) if recent else [], None
    if is_live and pulse and not pulse.keys() & {"stopped_by", "interrupted", "error"}:
        steps = max(steps, int(pulse["steps"]))
        left = _seconds_left(pulse, recent, steps, int(pulse["max_steps"]))
        silence, usual = time.time() - pulse["updated"], recent[-1].seconds if recent else 0
        if silence > max(_SILENCE, 3 * usual):
            warnings.append(f"Stalled: it has not taken a step for {duration(silence)}.")
    attempts = run.attempts(_attempts.COUNTED)
    gaps = [m.losses.get("sampler_gap") for record in recent[-1:] for m in record.members]
    gap = max((own for own in gaps if own is not None and math.isfinite(own)), default=None)
    warnings += _troubles_of_attempts(attempts, gap)
    return Status(
        path=run.path,
        state=state,
        reason=reason,
        algorithm=run.algorithm,
        task=run.task,
        created=str(run.header.get("created", "")),
        generations=recent[-1].generation if recent else 0,
        steps=steps,
        max_steps=max_steps,
        seconds_left=left,
        best_fitness=best if math.isfinite(best) else None,
        warnings=warnings,
        endings=_attempts.endings(attempts),
        sampler_gap=gap,
    )


def _check_files(run: RunView, has_records: bool) -> None:
    """As far as is quick: that they are there, and are not cut short."""
    if not run.file(STATE).exists():
        return
    if not has_records:
        raise CheckpointError(f"{run.file(_history.METRICS)} has lost its records.")
    newest = run.last(1)[0].generation
    run.between(newest, newest)
    for name in [STATE] if run.file(BEST_ADAPTERS).is_dir() else [STATE, BEST]:
        path = run.file(name)
        if not (path.exists() and _is_whole(path, path.stat().st_mtime_ns, path.stat().st_size)):
            advice = " `agilerl resume` writes it again." * (name == BEST)
            raise CheckpointError(f"{path} is missing, cut short or damaged.{advice}")


@functools.lru_cache(maxsize=4096)
def _is_whole(path: Path, *version: int) -> bool:
    try:
        with safetensors.safe_open(path, "numpy"):
            return True
    except safetensors.SafetensorError:
        return False


def _ending(
    pulse: dict[str, Any], winner: dict[str, Any], steps: int, max_steps: int | None
) -> tuple[str, str | None]:
    if "error" in pulse:
        return "failed", str(pulse["error"])
    if "interrupted" in pulse:
        return "dead", f"It was stopped by {pulse['interrupted']}."
    match pulse.get("stopped_by", "max_steps" if winner and not pulse else None):
        case "divergence":
            return "failed", "Every member diverged to NaN."
        case "target":
            return "finished", "It reached its target."
        case "callback":
            return "finished", "A callback stopped it."
        case "max_steps" if steps >= (max_steps or 0):
            return "finished", None
    if not pulse and steps and steps >= (max_steps or 0):
        return "finished", None
    return "dead", "Its process has gone without a word, as when it is killed."


def _seconds_left(
    pulse: dict[str, Any], recent: list[GenerationRecord], steps: int, max_steps: int
) -> float | None:
    if len(latest := recent[-4:]) > 1:
        taken, seconds = latest[-1].steps - latest[0].steps, sum(r.seconds for r in latest[1:])
    else:
        taken, seconds = steps - pulse["first_steps"], pulse["updated"] - pulse["started"]
    return round(max(max_steps - steps, 0) * seconds / taken, 1) if taken > 0 else None


def _troubles(
    first: GenerationRecord, recent: list[GenerationRecord], is_live: bool
) -> Iterator[str]:
    if diverged := [str(m.index) for m in recent[-1].members if math.isnan(m.fitness)]:
        who = f"member{'s' * (len(diverged) > 1)} {', '.join(diverged)}"
        yield f"Diverged: {who} had a fitness of NaN in generation {recent[-1].generation}."
    latest = recent[-_COLLAPSE:]
    if len(latest) == _COLLAPSE and all(map(_are_copies, latest)):
        yield "Collapsed: the members have the same settings, size and fitness."
    elif len(latest) == _COLLAPSE and (peak := _fallen_from(recent)) is not None:
        now = _top(recent[-1])
        yield f"Collapsed: the best member has fallen from {peak:.4g} to {now:.4g}."
    # One that has solved its task scores the same each time, as does one that has never begun to.
    is_steady = len({_top(record) for record in recent}) == 1
    is_flat = all(a.best_fitness >= b.best_fitness for a, b in pairwise(recent))
    has_never_risen = first.best_fitness >= recent[-1].best_fitness
    if len(recent) == _RECENT and is_flat and (has_never_risen or (is_live and not is_steady)):
        yield f"Stalled: the best fitness has not risen for {_RECENT - 1} generations."


def _troubles_of_attempts(attempts: list[dict[str, Any]], gap: float | None) -> Iterator[str]:
    rewards = [own["reward"] for own in attempts if own["reward"] is not None]
    if (left_out := len(attempts) - len(rewards)) > _LEFT_OUT * len(attempts):
        yield f"Left out: {left_out:,} of the latest {len(attempts):,} tries had no reward."
    if broken := sorted({own["task"] for own in attempts if own["ending"] == "no_reward"}):
        names = ", ".join(broken[:5]) + " and others" * (len(broken) > 5)
        yield f"Broken: the tests gave no reward in {names}."
    if len(set(rewards)) == 1 and rewards[0] < _attempts.SOLVED:
        yield f"Nothing to learn from: each of the latest rewards is {rewards[0]:g}."
    if attempts and gap is not None and gap > _WIDEST_GAP:
        yield "Apart: sampler and trainer disagree. Lower the staleness or the learning rate."


def _are_copies(record: GenerationRecord) -> bool:
    kinds = {json.dumps([m.hyperparameters, m.parameters, m.fitness]) for m in record.members}
    return len(record.members) > 1 and len(kinds) == 1


def _fallen_from(recent: list[GenerationRecord]) -> float | None:
    """The peak, if even the best members have since given back most of the way up to it."""
    earlier = recent[:-_COLLAPSE]
    known = [m.fitness for record in earlier for m in record.members if math.isfinite(m.fitness)]
    if not known:
        return None
    floor, peak = min(known), max(known)
    has_fallen = max(map(_top, recent[-_COLLAPSE:])) < floor + (peak - floor) / 4
    return peak if has_fallen and peak > floor and math.isfinite(_top(recent[-1])) else None


def _top(record: GenerationRecord) -> float:
    return max((m.fitness for m in record.members if not math.isnan(m.fitness)), default=-math.inf)


def duration(seconds: float) -> str:
    if seconds < 1:
        return "under 1 s"
    for unit, size, most in ("s", 1, 120), ("min", 60, 120), ("h", 3600, 48):
        if seconds < size * most:
            return f"{seconds / size:.{int(unit == 'h')}f} {unit}"
    return f"{seconds / 86400:,.1f} days"
