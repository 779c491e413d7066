"""Which rows each member takes in each of a run of updates."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch


@dataclass(frozen=True)
class Schedule:
    index: np.ndarray  # the rows of every batch: member after member, update after update
    counts: np.ndarray  # [member, update], the batches' sizes. With 0, a member sits one out

    @classmethod
    def of(cls, batches: Sequence[np.ndarray]) -> Self:
        """From each member's batches, as [update, row]."""
        counts = np.zeros((len(batches), max(map(len, batches))), np.int64)
        for sizes, own in zip(counts, batches, strict=True):
            sizes[: len(own)] = own.shape[1]
        return cls(np.concatenate([own.ravel() for own in batches]), counts)

    @classmethod
    def passes(
        cls, sizes: Sequence[int], batch_sizes: Sequence[int], epochs: Iterable[int], stride: int
    ) -> Self:
        """Shuffled passes over each member's `sizes` rows, which begin at multiples of `stride`."""
        orders, batches = [], []
        for m, (size, batch, passes) in enumerate(zip(sizes, batch_sizes, epochs, strict=True)):
            orders += [torch.randperm(size).numpy() + m * stride for _ in range(passes)]
            batches.append([min(batch, size - first) for first in range(0, size, batch)] * passes)
        updates = max(map(len, batches))
        counts = np.array([own + [0] * (updates - len(own)) for own in batches], np.int64)
        return cls(np.concatenate(orders), counts)

    def batch_of(self, rows: int) -> np.ndarray:
        """For a single pass: one row of its batch, for each row. A row in no batch has itself."""
        sizes, leaders = self.counts[self.counts > 0], np.arange(rows)
        leaders[self.index] = self.index[sizes.cumsum() - sizes].repeat(sizes)
        return leaders

    def check(self, members: int, rows: int) -> None:
        """For a back end that would read past the data's end without noticing."""
        arrays = self.index, self.counts
        plain = all(array.dtype == np.int64 and array.flags.c_contiguous for array in arrays)
        fits = len(self.counts) == members and self.counts.sum() == len(self.index)
        if not (plain and fits and 0 <= self.index.min() <= self.index.max() < rows):
            raise IndexError(f"The schedule does not fit {members} members and {rows} rows.")

    def padded(self, device: torch.device) -> Iterator[tuple[list[int], torch.Tensor]]:
        """Each update's counts, and its rows as [member, row]."""
        counts, widths = self.counts, self.counts.max(0)
        firsts = counts.cumsum().reshape(counts.shape) - counts
        # Padding repeats a row of the member's own, since another's might be NaN.
        lasts = np.maximum(firsts + counts - 1, 0)
        places = [
            np.minimum(first[:, None] + np.arange(width), last[:, None]).reshape(-1)
            for first, last, width in zip(firsts.T, lasts.T, widths, strict=True)
        ]
        index = torch.from_numpy(self.index[np.concatenate(places)]).to(device)
        for sizes, rows in zip(counts.T, index.split([len(p) for p in places]), strict=True):
            yield sizes.tolist(), rows.view(len(counts), -1)
