"""Passes over each member's own rows, in its own batch size, with all members moving together."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from agilerl.cohort._cohort import Cohort
from agilerl.spaces._observations import first_leaf, map_tree, take_rows


class Minibatches:
    """Gives every member's next minibatch, until each has made its passes or has been stopped.

    `data` is a tree of tensors [member, row, ...], of which `sizes` rows are each member's.
    """

    def __init__(
        self, cohort: Cohort, data: Any, sizes: Sequence[int], epochs: Sequence[int]
    ) -> None:
        self._cohort, self._data = (
            cohort,
            map_tree(lambda t: t.detach().flatten(0, 1).contiguous(), data),
        )
        batches = [max(1, min(m.batch_size, n)) for m, n in zip(cohort.members, sizes, strict=True)]
        self._per_epoch = [-(-size // batch) for size, batch in zip(sizes, batches, strict=True)]
        self._stride = stride = first_leaf(data).shape[1]
        # For each member, its minibatches as arrays of rows in the flattened data.
        self._queues = [
            [
                order[first : first + batch]
                for order in [torch.randperm(size).numpy() + m * stride for _ in range(passes)]
                for first in range(0, size, batch)
            ]
            for m, (size, batch, passes) in enumerate(zip(sizes, batches, epochs, strict=True))
        ]
        self._done = 0

    def __iter__(self) -> Iterator[Any]:
        while any(
            counts := [len(q[self._done]) if self._done < len(q) else 0 for q in self._queues]
        ):
            index = np.empty((len(counts), max(counts)), np.int64)
            for m, queue in enumerate(self._queues):
                # Padding is the member's own first row: another's might be NaN.
                index[m] = m * self._stride
                if counts[m]:
                    index[m, : counts[m]] = queue[self._done]
            self._cohort.use_rows(counts)
            self._done += 1
            yield take_rows(self._data, index)

    def ended_epoch(self, member: int) -> bool:
        """Whether the last minibatch was the last of one of this member's passes."""
        return self._done <= len(self._queues[member]) and not self._done % self._per_epoch[member]

    def stop(self, member: int) -> None:
        self._queues[member] = []
