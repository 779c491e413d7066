"""Replay on disk, as files that each hold the rows that one rank added between two saves.

Only rank 0 has the folder. Writing and reading are collectives.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from agilerl.components.replay_buffer import Fields, ReplayBuffer
from agilerl.errors import CheckpointError
from agilerl.ranks._world import World
from agilerl.storage._archive import read_archive, write_archive

_KIND = "replay"


class SavedReplay:
    def __init__(self, memory: ReplayBuffer, world: World) -> None:
        self._memory, self._world = memory, world
        self._segments: list[list[int]] = []  # each file's [first, end), counted as `counter` is
        self._deal = 0  # how often the rows have been dealt again, which renumbers them
        self._needed: set[Path] = set()

    def write(self, folder: Path | None) -> dict[str, Any]:
        """Write the new rows, and return what `read` needs."""
        memory, new = self._memory, None
        oldest = memory.counter - len(memory)
        self._segments = [segment for segment in self._segments if segment[1] > oldest]
        first = self._segments[-1][1] if self._segments else oldest
        if first < memory.counter:
            rows = (torch.arange(first, memory.counter) - memory._cleared_at) % memory.max_size
            new = {key: stored[rows] for key, stored in memory._fields.items()}
            self._segments.append([first, memory.counter])
        self._needed = set()
        for rank, (segments, fields) in enumerate(self._world.gather((self._segments, new))):
            assert folder is not None
            files = [folder / _name(self._deal, rank, *segment) for segment in segments]
            self._needed.update(files)
            if fields is not None:
                write_archive(files[-1], _KIND, fields)
        return {
            "segments": self._segments,
            "deal": self._deal,
            "max_size": memory.max_size,
            "counter": memory.counter,
            "cleared_at": memory._cleared_at,
            "rng": None if memory._rng is None else memory._rng.bit_generator.state,
        }

    def prune(self, folder: Path) -> None:
        for file in set(folder.glob("*.safetensors")) - self._needed:
            file.unlink()

    def read(self, states: list[dict[str, Any]], folder: Path | None) -> None:
        """`states` has one entry for each rank that saved."""
        memory = self._memory
        if states[0]["max_size"] != memory.max_size:
            raise CheckpointError(
                f"The run's replay buffer holds {states[0]['max_size']:,} rows, and the one given "
                f"{memory.max_size:,}."
            )
        memory.clear()
        memory._rng, self._deal = None, states[0].get("deal", 0)
        if len(states) == self._world.size:
            self._take_own(states, folder)
        else:
            self._deal_again(states, folder)

    def _take_own(self, states: list[dict[str, Any]], folder: Path | None) -> None:
        memory, own = self._memory, states[self._world.rank]
        memory._cleared_at, self._segments = own["cleared_at"], own["segments"]
        for rank, first, fields in self._pieces(states, folder):
            for rows in self._world.exchange({rank: fields} if fields else {}).values():
                memory.counter = first
                self._append(rows)
        memory.counter = own["counter"]
        if own["rng"] is not None:
            memory._rng = np.random.default_rng()
            memory._rng.bit_generator.state = own["rng"]

    def _deal_again(self, states: list[dict[str, Any]], folder: Path | None) -> None:
        """The rows go round the ranks, oldest first, so the newest stay if not all fit."""
        memory, size, dealt = self._memory, self._world.size, 0
        # No rank counts fewer rows than before, or it might wait out `learning_delay` again.
        rows = sum(min(s["counter"] - s["cleared_at"], s["max_size"]) for s in states)
        memory.counter = memory._cleared_at = max(0, states[0]["counter"] - rows // size)
        for _, _, fields in self._pieces(states, folder):
            hands = {
                rank: {key: part[(rank - dealt) % size :: size] for key, part in fields.items()}
                for rank in range(size if fields else 0)
            }
            dealt += len(next(iter(fields.values()), ()))
            self._append(self._world.exchange(hands)[0])
        self._segments, self._deal = [], self._deal + 1

    def _pieces(
        self, states: list[dict[str, Any]], folder: Path | None
    ) -> Iterator[tuple[int, int, Fields]]:
        """Each file's rank, its first row that is not overwritten, and on rank 0 those rows."""
        files = [(*s, rank) for rank, state in enumerate(states) for s in state["segments"]]
        for first, end, rank in sorted(files):
            stale = max(0, states[rank]["counter"] - states[rank]["max_size"] - first)
            fields = {}
            if folder is not None:
                if not (file := folder / _name(self._deal, rank, first, end)).is_file():
                    raise CheckpointError(f"{file} is missing, and the run's replay needs it.")
                fields = {key: rows[stale:] for key, rows in read_archive(file, _KIND).items()}
            yield rank, first + stale, fields

    def _append(self, fields: Fields) -> None:
        fields = {key: rows.to(self._memory.device) for key, rows in fields.items()}
        self._memory._make_room(fields)
        self._memory._write(fields)


def _name(deal: int, rank: int, first: int, end: int) -> str:
    shard = f"{deal}.{rank}-" if deal or rank else ""
    return f"{shard}{first:012d}-{end:012d}.safetensors"
