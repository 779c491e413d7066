"""Passes over every row of a rollout: in order to compute, or shuffled to learn."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from agilerl.cohort._backend import Function, form
from agilerl.cohort._cohort import Cohort
from agilerl.cohort._schedule import Schedule
from agilerl.spaces._observations import first_leaf, map_tree

_NUMBERS_AT_ONCE = 2**20  # of one member's inputs


@torch.no_grad()
def sweep(
    cohort: Cohort, function: Function, rows: Any, sizes: Sequence[int]
) -> tuple[Tensor, ...]:
    """`cohort.call` on each member's first `sizes` of `rows` [member, row, ...], without gradients.

    The results lie beside `rows`, and hold zero past a member's size.
    """
    leaves: list[Tensor] = []
    form(rows, leaves=leaves)
    width = max(1, _NUMBERS_AT_ONCE // sum(leaf.shape[2:].numel() for leaf in leaves))
    results: list[Tensor] = []
    for first in range(0, max(sizes), width):
        cohort.use_rows([min(max(size - first, 0), width) for size in sizes])
        span = slice(first, first + cohort.rows.most)
        batch = map_tree(lambda t, span=span: t[:, span].to(cohort.device), rows)
        parts = cohort.call(function, batch)
        results = results or [
            leaves[0].new_zeros(*leaves[0].shape[:2], *part.shape[2:], dtype=part.dtype)
            for part in parts
        ]
        for result, part in zip(results, parts, strict=True):
            own = cohort.rows.mask.view(*part.shape[:2], *[1] * (part.ndim - 2))
            result[:, span] = part.where(own, 0)
    return tuple(results)


def shuffled(
    rows: Any, sizes: Sequence[int], batch_sizes: Sequence[int], passes: Iterable[int]
) -> tuple[Any, Schedule]:
    """What `cohort.repeat` takes for shuffled passes over such rows."""
    data = map_tree(lambda t: t.detach().flatten(0, 1).contiguous(), rows)
    return data, Schedule.passes(sizes, batch_sizes, passes, first_leaf(rows).shape[1])


def mean_of_passes(
    cohort: Cohort,
    update: Function,
    rows: Any,
    sizes: Sequence[int],
    batch_sizes: Sequence[int],
    passes: Sequence[int],
) -> list[Tensor]:
    """`cohort.repeat` on shuffled passes over such rows. Gives each result's mean, [member]."""
    data, schedule = shuffled(rows, sizes, [size or 1 for size in batch_sizes], passes)
    updates = torch.from_numpy(np.count_nonzero(schedule.counts, axis=1)).clamp(min=1)
    return [each.sum(1) / updates.to(each) for each in cohort.repeat(update, data, schedule)]
