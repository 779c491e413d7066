"""A ring of the latest transitions."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from agilerl.components._tensordict import TensorDict, named_parts, tensor_dict
from agilerl.errors import SettingError
from agilerl.spaces._observations import as_tensor, take_rows

__all__ = ["ReplayBuffer"]

#: Rows by field. A part of a Dict or Tuple observation has a longer key: ("obs", "image").
Fields = dict[tuple[str, ...], Tensor]
#: Fields that some rows may lack, and what those rows hold instead.
_OPTIONAL: dict[tuple[str, ...], int] = {("truncated",): 0, ("next_action_mask",): 1}


def flatten(data: Any, key: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Tensor]]:
    if (parts := named_parts(data)) is not None:
        for name, part in parts:
            yield from flatten(part, (*key, name))
    elif isinstance(data, (Tensor, np.ndarray, list)):
        yield key, as_tensor(data)
    elif getattr(data, "data", data) is not None:  # a tensorclass wraps its unset fields
        raise SettingError(f"{'.'.join(key) or 'A transition'} must be an array, not {data!r}.")


def nest(fields: Fields) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for (*parents, name), value in fields.items():
        branch = tree
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[name] = value
    return tree


class ReplayBuffer:
    """Stores whichever fields it is given, and samples rows uniformly without replacement.

    Floating-point fields are kept as `dtype`, and integer ones such as uint8 images as they are.
    Rows that are not finite, or whose `valid` field is false, never enter.
    """

    def __init__(
        self,
        max_size: int,
        device: str | torch.device = "cpu",
        dtype: torch.dtype = torch.float32,
    ) -> None:
        if not max_size >= 1 or max_size % 1:
            raise SettingError(f"max_size must be a whole number of at least 1, not {max_size!r}.")
        self.max_size, self.device, self.dtype = int(max_size), device, dtype
        self.counter = 0  # rows ever added
        self._cleared_at = 0  # the counter when the buffer was last empty
        self._fields: Fields = {}
        self._rng: np.random.Generator | None = None

    def __len__(self) -> int:
        return min(self.counter - self._cleared_at, self.max_size)

    @property
    def size(self) -> int:
        return len(self)

    @property
    def is_full(self) -> bool:
        return len(self) == self.max_size

    @property
    def storage(self) -> TensorDict | None:
        """All `max_size` rows, of which the first `len(self)` are filled."""
        return tensor_dict(nest(self._fields), batch_size=[self.max_size]) if self._fields else None

    def add(self, data: Any) -> None:
        """Add a Transition, TensorDict or dict whose first axis runs over rows."""
        self._add(dict(flatten(data)))

    def sample(self, batch_size: int, return_idx: bool = False) -> TensorDict:
        """`batch_size` distinct rows, or every row if there are fewer."""
        if not len(self):
            raise SettingError("The replay buffer is empty: add transitions before sampling.")
        index = as_tensor(self._draw(min(batch_size, len(self)))[0], torch.device(self.device))
        batch = nest(take_rows(self._fields, index))
        if return_idx:
            batch["idxs"] = index
        return tensor_dict(batch, batch_size=[len(index)], device=self.device)

    def clear(self) -> None:
        self._cleared_at, self._fields = self.counter, {}

    def _add(self, fields: Fields) -> None:
        if len({rows.shape[:1] for rows in fields.values()} | {()}) != 2:
            shapes = {".".join(key): tuple(rows.shape) for key, rows in fields.items()}
            raise SettingError(
                f"Every field needs the same first axis, one entry for each row, but got {shapes}. "
                "For one environment, call `.unsqueeze(0)` on the transition."
            )
        valid = fields.pop(("valid",), None)
        # Rows are judged where they are, since reading them back would stall a GPU.
        fields = {key: self._as_stored(rows) for key, rows in fields.items()}
        self._make_room(fields)
        if valid is not None and not valid.all():
            fields = _select(fields, valid.reshape(-1) != 0)
        floats = [rows.flatten(1).cpu() for rows in fields.values() if rows.is_floating_point()]
        if floats and not (finite := torch.cat(floats, dim=1).isfinite().all(1)).all():
            warnings.warn("Transitions with NaN or infinity were left out of replay.", stacklevel=3)
            fields = _select(fields, finite)
        self._write(
            {key: rows.to(self.device, non_blocking=rows.is_cpu) for key, rows in fields.items()}
        )

    def _as_stored(self, rows: Tensor) -> Tensor:
        rows = rows.detach().to(self.dtype) if rows.is_floating_point() else rows
        return rows[:, None] if rows.ndim == 1 else rows

    def _make_room(self, fields: Fields) -> None:
        if self._fields and (odd := (fields.keys() ^ self._fields.keys()) - _OPTIONAL.keys()):
            names = ", ".join(sorted(".".join(key) for key in odd))
            raise SettingError(f"These rows' fields differ from the buffer's, in: {names}.")
        for key, rows in fields.items():
            stored = self._fields.get(key)
            if stored is None:  # `empty`, so that memory is taken only as the buffer fills
                self._fields[key] = rows.new_empty(
                    self.max_size, *rows.shape[1:], device=self.device
                )
                self._fields[key][: len(self)] = _OPTIONAL.get(key, 0)
            elif stored.shape[1:] != rows.shape[1:]:
                raise SettingError(
                    f"{'.'.join(key)} has rows of shape {tuple(rows.shape[1:])}, but the buffer's "
                    f"have shape {tuple(stored.shape[1:])}."
                )
            elif stored.dtype != rows.dtype:
                self._fields[key] = stored.to(torch.promote_types(stored.dtype, rows.dtype))

    def _write(self, fields: Fields) -> None:
        count = len(next(iter(fields.values())))
        kept = min(count, self.max_size)
        first = (self.counter - self._cleared_at + count - kept) % self.max_size
        before_end = min(kept, self.max_size - first)
        for key, stored in self._fields.items():
            rows = fields[key][count - kept :] if key in fields else None
            if rows is None:
                rows = stored.new_full((kept, *stored.shape[1:]), _OPTIONAL[key])
            stored[first : first + before_end] = rows[:before_end]
            if before_end < kept:
                stored[: kept - before_end] = rows[before_end:]
        self.counter += count

    def _draw(self, size: int, batches: int = 1) -> np.ndarray:  # [batch, row]
        """Batches of distinct rows. As many as fit are drawn together, and so share no row."""
        if self._rng is None:  # seeded on first use: scripts often seed after building the buffer
            self._rng = np.random.default_rng(int(torch.randint(2**62, ())))
        index, together = np.empty((batches, size), np.int64), len(self) // max(size, 1)
        for first in range(0, batches, together):
            part = index[first : first + together]
            part[:] = self._rng.choice(len(self), part.shape, replace=False, shuffle=len(part) > 1)
        return index


def _select(fields: Fields, keep: Tensor) -> Fields:
    return {key: rows[keep.to(rows.device)] for key, rows in fields.items()}
