"""A replay buffer on disk, as files that each hold the rows added between two saves."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from agilerl.components.replay_buffer import ReplayBuffer
from agilerl.errors import CheckpointError
from agilerl.storage._archive import read_archive, write_archive

_KIND = "replay"


class SavedReplay:
    def __init__(self, memory: ReplayBuffer) -> None:
        self._memory = memory
        self._segments: list[list[int]] = []  # each file's [first, end), counted as `counter` is

    def write(self, folder: Path) -> dict[str, Any]:
        """Write the new rows, and return what `read` needs."""
        memory = self._memory
        oldest = memory.counter - len(memory)
        self._segments = [segment for segment in self._segments if segment[1] > oldest]
        first = self._segments[-1][1] if self._segments else oldest
        if first < memory.counter:
            rows = (torch.arange(first, memory.counter) - memory._cleared_at) % memory.max_size
            fields = {key: stored[rows] for key, stored in memory._fields.items()}
            write_archive(_file(folder, first, memory.counter), _KIND, fields)
            self._segments.append([first, memory.counter])
        return {
            "segments": self._segments,
            "max_size": memory.max_size,
            "counter": memory.counter,
            "cleared_at": memory._cleared_at,
            "rng": None if memory._rng is None else memory._rng.bit_generator.state,
        }

    def prune(self, folder: Path) -> None:
        for file in set(folder.glob("*.safetensors")) - {_file(folder, *s) for s in self._segments}:
            file.unlink()

    def read(self, state: dict[str, Any], folder: Path) -> None:
        memory = self._memory
        if state["max_size"] != memory.max_size:
            raise CheckpointError(
                f"The run's replay buffer holds {state['max_size']:,} rows, and the one given "
                f"{memory.max_size:,}."
            )
        memory.clear()
        memory._cleared_at, self._segments = state["cleared_at"], state["segments"]
        for first, end in self._segments:
            if not (file := _file(folder, first, end)).is_file():
                raise CheckpointError(f"{file} is missing, and the run's replay needs it.")
            fields = read_archive(file, _KIND)
            memory.counter = first
            memory._make_room({key: rows.to(memory.device) for key, rows in fields.items()})
            memory._write(fields)
        memory.counter, memory._rng = state["counter"], None
        if state["rng"] is not None:
            memory._rng = np.random.default_rng()
            memory._rng.bit_generator.state = state["rng"]


def _file(folder: Path, first: int, end: int) -> Path:
    return folder / f"{first:012d}-{end:012d}.safetensors"
