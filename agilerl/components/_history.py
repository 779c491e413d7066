"""Rollouts that an agent keeps, to learn from them again."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor

from agilerl.spaces._observations import map_tree

Rows = dict[str, Any]  # trees of tensors [row, ...], among them "valid" and perhaps "mask"


class History:
    """They lie on the host and never change, so clones share them."""

    def __init__(self, rollouts: Sequence[Rows] = ()) -> None:
        self._rollouts = list(rollouts)

    def __len__(self) -> int:
        return len(self._rollouts)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return type(self)(self._rollouts)

    def add(self, rows: Rows) -> None:
        self._rollouts.append(map_tree(lambda t: t.detach().to("cpu", copy=True), rows))

    def take(self) -> list[Rows]:
        """All of them, which leaves it empty."""
        taken, self._rollouts = self._rollouts, []
        return taken

    def state_dict(self) -> dict[str, Any]:
        return {"rollouts": self._rollouts}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._rollouts = list(state["rollouts"])


def side_by_side(histories: Sequence[Sequence[Rows]]) -> tuple[Rows, list[int]]:
    """Members' rollouts end to end as [member, row, ...], and how many rows are each one's."""
    sizes = [sum(len(rows["valid"]) for rows in own) for own in histories]
    every = [rows for own in histories for rows in own]
    if mask := [rows["mask"][:1] for rows in every if "mask" in rows]:
        legal = torch.ones_like(mask[0])
        every = [{"mask": legal.expand(len(rows["valid"]), -1)} | rows for rows in every]

    def join(*parts: Tensor) -> Tensor:
        # Padding is a real row, since zeros may lie outside an observation space.
        joined = parts[0][0].expand(len(sizes), max(sizes), *parts[0].shape[1:])
        joined = joined.clone(memory_format=torch.contiguous_format)
        waiting = iter(parts)
        for row, own, size in zip(joined, histories, sizes, strict=True):
            if own:
                torch.cat([next(waiting) for _ in own], out=row[:size])
        return joined

    return map_tree(join, *every), sizes
