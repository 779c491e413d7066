"""Replay on disk, as files that each hold the rows that one buffer gained between two saves.

Only rank 0 has the folder. Writing and reading are collectives.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from agilerl.components._pieces import Piece, append_piece, count_piece, episodes_of, latest_piece
from agilerl.components.replay_buffer import PrioritizedReplayBuffer, ReplayBuffer
from agilerl.errors import CheckpointError
from agilerl.ranks._world import World
from agilerl.storage._archive import read_archive, write_archive

_KIND = "replay"


class SavedBuffers:
    """A rank's buffers: the one that its members share, or with `private` one for each."""

    def __init__(self, memories: Sequence[ReplayBuffer], private: bool, world: World) -> None:
        self._private, self._world = private, world
        self._saved = [
            _SavedBuffer(memory, f"slot{slot}-" if private else "", world)
            for slot, memory in enumerate(memories)
        ]

    def write(self, folder: Path | None) -> dict[str, Any]:
        """Write the new rows, and return the entries of the run state that `read` needs."""
        states = [saved.write(folder) for saved in self._saved]
        return {"private_replay": states} if self._private else {"replay": states[0]}

    def prune(self, folder: Path) -> None:
        for file in set(folder.glob("*.safetensors")).difference(*(s.needed for s in self._saved)):
            file.unlink()

    def read(self, states: list[dict[str, Any]], folder: Path | None) -> None:
        """`states` has one entry for each rank that saved."""
        if self._private != ("private_replay" in states[0]):
            kind = "shared one replay buffer" if self._private else "had private replay buffers"
            raise CheckpointError(f"The run's members {kind}. Resume it in the same way.")
        if not self._private:
            self._saved[0].read([state["replay"] for state in states], folder)
            return
        if len(states) != self._world.size:
            raise CheckpointError(
                f"The run had {len(states)} ranks, and its private replay buffers cannot be dealt "
                f"to {self._world.size}. Resume it with as many as it had."
            )
        for slot, saved in enumerate(self._saved):
            saved.read([state["private_replay"][slot] for state in states], folder)


class _SavedBuffer:
    def __init__(self, memory: ReplayBuffer, prefix: str, world: World) -> None:
        self._memory, self._prefix, self._world = memory, prefix, world
        self._segments: list[list[int]] = []  # each file's [first, end), counted as `counter` is
        self._deal = 0  # how often the rows have been dealt again, which renumbers them
        self.needed: set[Path] = set()

    def write(self, folder: Path | None) -> dict[str, Any]:
        memory, new = self._memory, None
        oldest = memory.counter - len(memory)
        self._segments = [segment for segment in self._segments if segment[1] > oldest]
        first = self._segments[-1][1] if self._segments else oldest
        if first < memory.counter:
            new = latest_piece(memory, memory.counter - first)
            self._segments.append([first, memory.counter])
        self.needed = set()
        for rank, (segments, piece) in enumerate(self._world.gather((self._segments, new))):
            assert folder is not None
            files = [folder / self._name(rank, *segment) for segment in segments]
            self.needed.update(files)
            if piece is not None:
                write_archive(files[-1], _KIND, piece)
        state = {
            "segments": self._segments,
            "deal": self._deal,
            "max_size": memory.max_size,
            "counter": memory.counter,
            "cleared_at": memory._cleared_at,
            "rng": None if memory._rng is None else memory._rng.bit_generator.state,
        }
        if isinstance(memory, PrioritizedReplayBuffer):  # an old row's priority changes too
            state["odds"] = memory.sum_tree[memory._latest(len(memory))]
        return state

    def read(self, states: list[dict[str, Any]], folder: Path | None) -> None:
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
        if isinstance(memory, PrioritizedReplayBuffer):
            memory._lower_max_priority()

    def _take_own(self, states: list[dict[str, Any]], folder: Path | None) -> None:
        memory, own = self._memory, states[self._world.rank]
        memory._cleared_at, self._segments = own["cleared_at"], own["segments"]
        for rank, first, stale, piece in self._pieces(states, folder):
            for mine in self._world.exchange({rank: piece} if piece else {}).values():
                memory.counter = first + stale
                self._append(mine, np.arange(stale, count_piece(mine)), own, first)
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
        for rank, first, stale, piece in self._pieces(states, folder):
            piece = self._world.exchange(dict.fromkeys(range(size if piece else 0), piece))[0]
            turns = dealt + episodes_of(piece, stale)  # linked rows stay together
            mine = stale + np.flatnonzero(turns % size == self._world.rank)
            self._append(piece, mine, states[rank], first)
            dealt = int(turns.max()) + 1
        self._segments, self._deal = [], self._deal + 1

    def _pieces(
        self, states: list[dict[str, Any]], folder: Path | None
    ) -> Iterator[tuple[int, int, int, Piece]]:
        """Each file's rank, its first row, how many rows are overwritten, and on rank 0 itself."""
        files = [(*s, rank) for rank, state in enumerate(states) for s in state["segments"]]
        for first, end, rank in sorted(files):
            stale = max(0, states[rank]["counter"] - states[rank]["max_size"] - first)
            piece = {}
            if folder is not None:
                if not (file := folder / self._name(rank, first, end)).is_file():
                    raise CheckpointError(f"{file} is missing, and the run's replay needs it.")
                piece = read_archive(file, _KIND)
            yield rank, first, stale, piece

    def _append(self, piece: Piece, rows: np.ndarray, state: dict[str, Any], first: int) -> None:
        """Add some `rows` of a piece that begins at row `first` of the buffer with this state."""
        memory = self._memory
        append_piece(memory, piece, rows)
        if isinstance(memory, PrioritizedReplayBuffer) and "odds" in state:
            odds = state["odds"][first + rows - state["counter"]]  # counted from the end
            memory._set_odds(memory._latest(len(rows)), odds)

    def _name(self, rank: int, first: int, end: int) -> str:
        shard = f"{self._deal}.{rank}-" if self._deal or rank else ""
        return f"{self._prefix}{shard}{first:012d}-{end:012d}.safetensors"
