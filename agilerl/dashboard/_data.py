"""What the page asks for, as plain data whose size does not grow with a run's length."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from agilerl.runs import _attempts
from agilerl.runs._curves import member_numbers, population_numbers
from agilerl.runs._view import RunView
from agilerl.runs.status import status_of
from agilerl.runs.winner import WINNER

#: A longer run's curves pass through this many generations, evenly spread.
POINTS = 400
#: The generations of the family tree that are shown at once.
TREE = 30
#: The places in the population that get a line of their own.
MEMBERS = 32


def listing(runs: dict[str, Path]) -> list[dict[str, Any]]:
    rows = [asdict(status_of(path)) | {"name": name} for name, path in runs.items()]
    return sorted(rows, key=lambda row: row["created"], reverse=True)


def curves(run: RunView, by_member: bool) -> dict[str, Any]:
    """A member's line follows its place in the population, so that it outlives selection."""
    records = run.spread(POINTS)
    places = min(max((len(record.members) for record in records), default=0), MEMBERS)
    members = [
        [member_numbers(r.members[slot]) if slot < len(r.members) else {} for r in records]
        for slot in range(places * by_member)
    ]
    return {
        "steps": [record.steps for record in records],
        "population": _columns(list(map(population_numbers, records))),
        "members": list(map(_columns, members)),
        "manifest": run.manifest,
    }


def detail(run: RunView) -> dict[str, Any]:
    return curves(run, by_member=True) | {
        "latest": [asdict(member) for record in run.last(1) for member in record.members],
        "winner": run.json(WINNER) or None,
        "notes": run.header["info"].get("path", []),
        "videos": run.videos(),
        "samples": run.samples(3),
    }


def solves(run: RunView) -> dict[str, Any]:
    return {"tasks": _attempts.grid(run.attempts(_attempts.DRAWN))}


def tree(run: RunView, until: int | None) -> dict[str, Any]:
    newest = max((record.generation for record in run.last(1)), default=0)
    last = newest if until is None else min(until, newest)
    generations = [
        {
            "generation": record.generation,
            "members": list(map(asdict, record.members)),
            "births": list(map(asdict, record.births)),
        }
        for record in run.between(last - TREE + 1, last)
    ]
    return {"newest": newest, "span": TREE, "generations": generations}


def _columns(rows: list[dict[str, Any]]) -> dict[str, list[Any]]:
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: [row.get(name) for row in rows] for name in names}
