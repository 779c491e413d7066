"""`agilerl reproduce`: a run again from its manifest, and how the two differ."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agilerl.errors import CheckpointError
from agilerl.runs._folder import MANIFEST
from agilerl.runs._history import plain
from agilerl.runs._view import RunView
from agilerl.runs.records import GenerationRecord
from agilerl.runs.status import status_of
from agilerl.training._manifest_file import read_manifest
from agilerl.training.evolve import evolve


@dataclass(frozen=True)
class Comparison:
    run_dir: Path
    is_same: bool
    generations: int
    first_difference: int | None  # the generation
    best_fitness: tuple[float | None, float | None]  # then and now, as are the values below
    differences: dict[str, tuple[Any, Any]]  # in versions and circumstances


def reproduce(source: str | os.PathLike[str], **arguments: Any) -> Comparison:
    """A run that has not ended is repeated for as far as it came. No tracker is told."""
    before = RunView(source)
    if not before.manifest:
        raise CheckpointError(f"{before.path} has no manifest, since a train_* function made it.")
    if not (old := list(before.every())):
        raise CheckpointError(f"{before.path} has nothing to compare: no generation has finished.")
    status, sections = status_of(before.path), read_manifest(before.file(MANIFEST))
    sections.pop("tracking", None)
    has_ended = status.state == "finished" and status.reason != "A callback stopped it."

    def stop_there(generation: Any) -> None:
        if generation.number == len(old):
            generation.stop()

    result = evolve(sections, callback=None if has_ended else stop_there, **arguments)
    after = RunView(result.run_dir)
    new = list(after.every())
    pairs = zip(map(_outcome, old), map(_outcome, new), strict=False)
    first = next((n for n, (a, b) in enumerate(pairs, start=1) if a != b), None)
    first = first or (min(len(old), len(new)) + 1 if len(old) != len(new) else None)
    best = plain([old[-1].best_fitness, new[-1].best_fitness])
    if has_ended:
        best = [status.best_fitness, status_of(after.path).best_fitness]
    then, now = _circumstances(before), _circumstances(after)
    differences = {k: (own, now.get(k)) for k, own in then.items() if own != now.get(k)}
    is_same = first is None and best[0] == best[1]
    return Comparison(after.path, is_same, len(old), first, (best[0], best[1]), differences)


def _outcome(record: GenerationRecord) -> Any:
    return plain([(m.index, m.fitness, m.score, m.steps, m.losses) for m in record.members])


def _circumstances(run: RunView) -> dict[str, Any]:
    info = run.header["info"]
    facts = {key: info[key] for key in ("device", "ranks", "threads") if key in info}
    facts |= {
        "exact_resume": info.get("exact_resume", True),
        "platform": run.header.get("platform"),
    }
    return dict(run.header.get("versions") or {}) | facts
