"""A run's records as JSON Lines: a line per generation in one file, a line per birth in another."""

import dataclasses
import json
import math
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from agilerl.errors import CheckpointError
from agilerl.runs.records import Birth, GenerationRecord, MemberRecord

METRICS = "metrics.jsonl"
LINEAGE = "lineage.jsonl"
#: What a record raises if it lacks a key, or holds a wrong kind of value.
DAMAGE = (LookupError, TypeError, AttributeError, ValueError, OverflowError)


def append(folder: Path, record: GenerationRecord) -> None:
    """Add a generation. Its metrics go last, so a reader that sees them sees its births too."""
    row = dataclasses.asdict(record)
    births = row.pop("births")
    append_rows(folder / LINEAGE, ({"generation": record.generation, **birth} for birth in births))
    append_rows(folder / METRICS, [row])


def rewind(path: Path, generation: int) -> None:
    """Drop whatever follows `generation` in a file."""
    if path.exists():
        kept = (end for row, end in _rows(path) if row["generation"] <= generation)
        os.truncate(path, max(kept, default=0))


def read(folder: Path) -> list[GenerationRecord]:
    """Every whole record. Needs no lock, so it also serves a run that is being written."""
    rows = [[row for row, _ in _rows(folder / name)] for name in (METRICS, LINEAGE)]
    try:
        return joined(*rows)
    except DAMAGE as error:
        raise CheckpointError(f"The records in {folder} are damaged: {error!r}.") from error


def joined(metrics: list[dict[str, Any]], lineage: list[dict[str, Any]]) -> list[GenerationRecord]:
    births = defaultdict(list)
    for row in lineage:
        births[row["generation"]].append(Birth(row["index"], row["parent"], row["mutation"]))
    return [_record(row, births[row["generation"]]) for row in metrics]


def from_dict(row: dict[str, Any]) -> GenerationRecord:
    """The reverse of `dataclasses.asdict`."""
    births = [Birth(**birth) for birth in row.pop("births")]
    return _record(row, births)


def plain(value: Any) -> Any:
    """`value` as strict JSON holds it: NaN and infinity become None."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, str | int) else str(value)


def append_rows(path: Path, rows: Iterable[dict[str, Any]]) -> None:
    try:
        with open(path, "ab") as file:
            file.write("".join(json.dumps(plain(row)) + "\n" for row in rows).encode())
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error


def _rows(path: Path) -> Iterator[tuple[dict[str, Any], int]]:
    """Each finished line, with the offset at which it ends."""
    if not path.exists():
        return
    end = 0
    with open(path, "rb") as file:
        for number, line in enumerate(file, start=1):
            if not line.endswith(b"\n"):
                return
            try:
                row = json.loads(line)
            except ValueError:
                row = None
            if not isinstance(row, dict) or not isinstance(row.get("generation"), int):
                raise CheckpointError(
                    f"{path} is damaged: line {number} is not a record. The run can go on once "
                    "that line is deleted."
                )
            end += len(line)
            yield row, end


def _record(row: dict[str, Any], births: list[Birth]) -> GenerationRecord:
    row["members"] = [_member(member) for member in row["members"]]
    for name in ("best_fitness", "steps_per_second"):
        row[name] = _number(row[name])
    return GenerationRecord(**row, births=births)


def _member(row: dict[str, Any]) -> MemberRecord:
    row["fitness"] = _number(row["fitness"])
    row["losses"] = {name: _number(loss) for name, loss in row["losses"].items()}
    if by_agent := row.get("agent_fitness"):
        row["agent_fitness"] = {agent: _number(fitness) for agent, fitness in by_agent.items()}
    return MemberRecord(**row)


def _number(value: float | None) -> float:
    return math.nan if value is None else value
