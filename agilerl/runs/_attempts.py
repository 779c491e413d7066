"""A coding agent's attempts in a run folder: a short line for each, and its transcript apart."""

import json
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from agilerl.runs import _history
from agilerl.runs._lines import Row, opened

ATTEMPTS, TRANSCRIPTS = "attempts.jsonl", "transcripts.jsonl"
#: The latest attempts that `status` counts, and that the dashboard's grid is drawn from.
COUNTED, DRAWN = 1_000, 10_000
SOLVED = 1 - 1e-6  # the reward from which an attempt counts as a success


def append(folder: Path, generation: int, attempts: Iterable[dict[str, Any]]) -> None:
    """Each line gets the byte at which its `transcript` begins."""
    path, rows, transcripts = folder / TRANSCRIPTS, [], []
    place = os.path.getsize(path) if path.exists() else 0
    for own in attempts:
        transcript = _history.plain({"generation": generation, **own})
        transcripts.append(transcript)
        brief = {
            key: value for key, value in transcript.items() if key not in ("segments", "detail")
        }
        rows.append(brief | {"transcript": place})
        place += len(json.dumps(transcript)) + 1
    _history.append_rows(path, transcripts)
    _history.append_rows(folder / ATTEMPTS, rows)


def successes(folder: Path) -> Iterator[Row]:
    """With their transcripts. Those at held-out tasks are left out."""
    with opened(folder / TRANSCRIPTS) as lines:
        for row in lines.since(0):
            if (row["reward"] or 0) >= SOLVED and row["phase"] != "held-out":
                yield row


def endings(rows: Iterable[Row]) -> dict[str, int]:
    return dict(Counter(str(row["ending"]) for row in rows).most_common())


def listed(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {ending}" for ending, count in counts.items())


def grid(rows: Iterable[Row]) -> list[dict[str, Any]]:
    """Each task's attempts by step, the held-out tasks first."""
    cells: dict[tuple[bool, str], dict[int, list[Any]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        brief = [row[key] for key in ("transcript", "member", "ending", "reward")]
        cells[row["phase"] != "held-out", row["task"]][row["step"]].append(brief)
    return [
        {"task": task, "held_out": not trains, "steps": own}
        for (trains, task), own in sorted(cells.items())
    ]
