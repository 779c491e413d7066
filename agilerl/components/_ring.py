"""How a replay buffer keeps its rows.

A row has a number, which counts the rows that came before it, and a slot, which is its index.
"""

import math
from collections.abc import Container, Iterator

import numpy as np
import torch

from agilerl.components._fields import OPTIONAL, Fields, Key, count_rows, with_defaults
from agilerl.components._images import Images, image_keys, least_row_size
from agilerl.components._room import check_room
from agilerl.errors import SettingError
from agilerl.spaces._observations import as_tensor, take_rows

_BLOCK = 512
_HUGE_PAGE = 2**21


def blocks(index: np.ndarray) -> Iterator[np.ndarray]:
    """Parts of `index` that are small enough for their images to be unpacked at once."""
    return (index[first : first + _BLOCK] for first in range(0, len(index), _BLOCK))


class Ring:
    def __init__(self, max_size: int, device: str | torch.device) -> None:
        if not max_size >= 1 or max_size % 1:
            raise SettingError(f"max_size must be a whole number of at least 1, not {max_size!r}.")
        self.max_size, self.device = int(max_size), device
        self.counter = 0  # rows ever added
        self._buffers = 1  # how many like this one must fit in memory
        Ring.clear(self)

    def __len__(self) -> int:
        return min(self.counter - self._cleared_at, self.max_size)

    def clear(self) -> None:
        self._cleared_at = self.counter  # the number of the row that slot 0 first held
        self._shapes: dict[Key, torch.Size] = {}  # of every field's rows
        self._row_bytes = 0  # at least
        self._fields: Fields = {}  # all but those in `_images`
        self._images: list[Images] = []
        #: How many rows later each row's episode goes on, or 0. Only the built-in loop knows.
        self._successors: np.ndarray | None = None

    def _slots(self, numbers: np.ndarray) -> np.ndarray:
        return (numbers - self._cleared_at) % self.max_size

    def _latest(self, count: int) -> np.ndarray:
        """The slots of the last `count` rows, oldest first."""
        return self._slots(np.arange(self.counter - count, self.counter))

    def _take(self, slots: np.ndarray, names: Container[str] | None = None) -> Fields:
        """Copies of these rows: of every field, or only of those with these `names`."""
        wanted = {key: rows for key, rows in self._fields.items() if not names or key[0] in names}
        fields = take_rows(wanted, as_tensor(slots, torch.device(self.device)))
        for images in self._images:
            fields |= images.take(slots, names)
        return fields

    def _append(self, fields: Fields) -> None:
        self._make_room(fields)
        if not (count := count_rows(fields)):
            return
        if len(fields) < len(self._shapes):
            fields = with_defaults(fields, self._fields)
        if (kept := min(count, self.max_size)) < count:
            fields = {key: rows[-kept:] for key, rows in fields.items()}
        first = (self.counter - self._cleared_at + count - kept) % self.max_size
        for images in self._images:
            images.write((first + np.arange(kept)) % self.max_size, fields)
        before_end = min(kept, self.max_size - first)
        for key, stored in self._fields.items():
            rows = fields[key]
            if not stored.is_cpu:
                rows = rows.to(stored.device, non_blocking=rows.is_cpu)
            if before_end == kept:
                stored[first : first + kept] = rows
            else:
                stored[first:], stored[: kept - before_end] = rows[:before_end], rows[before_end:]
        self.counter += count
        if self._successors is not None:
            self._successors[self._latest(kept)] = 0

    def _link(self, earlier: np.ndarray, later: np.ndarray) -> None:
        """Note that the rows with the `later` numbers are the next steps of the `earlier` ones."""
        if self._successors is None:
            self._successors = np.zeros(self.max_size, np.int32)
        held = earlier >= self.counter - len(self)
        self._successors[self._slots(earlier[held])] = (later - earlier)[held]

    def _make_room(self, fields: Fields) -> None:
        """Check that the rows are like the others, and allocate the fields that are new."""
        if fields.keys() != self._shapes.keys():
            self._allocate(fields)
        for key, rows in fields.items():
            if rows.shape[1:] != self._shapes[key]:
                raise SettingError(
                    f"{'.'.join(key)} has rows of shape {tuple(rows.shape[1:])}, but the buffer's "
                    f"have shape {tuple(self._shapes[key])}."
                )
            if key not in self._fields and rows.dtype != torch.uint8:
                self._unshare()
            if (stored := self._fields.get(key)) is not None and stored.dtype != rows.dtype:
                self._fields[key] = stored.to(torch.promote_types(stored.dtype, rows.dtype))

    def _allocate(self, fields: Fields) -> None:
        odd = [key for key in fields.keys() ^ self._shapes.keys() if not self._may_lack(key)]
        if self._shapes and odd:
            names = ", ".join(sorted(".".join(key) for key in odd))
            raise SettingError(f"These rows' fields differ from the buffer's, in: {names}.")
        if not (new := {key: rows for key, rows in fields.items() if key not in self._shapes}):
            return
        shared = {} if self._shapes else image_keys(new)
        plain = {
            key: rows for key, rows in new.items() if key not in shared.get(rows.shape[1:], ())
        }
        size = sum(least_row_size(shape, len(keys)) for shape, keys in shared.items())
        size += sum(math.prod(rows.shape[1:]) * rows.element_size() for rows in plain.values())
        check_room(self.max_size, self.max_size * size, self.device, self._buffers)
        self._row_bytes += size
        for key, rows in plain.items():  # `empty`, so that memory is taken only as the buffer fills
            self._fields[key] = _empty((self.max_size, *rows.shape[1:]), rows.dtype, self.device)
            self._fields[key][: len(self)] = self._default(key, rows.dtype)
        for shape, keys in shared.items():
            self._images.append(Images(keys, shape, self.max_size, self.device, self._buffers))
        self._shapes |= {key: rows.shape[1:] for key, rows in new.items()}

    def _may_lack(self, key: Key) -> bool:
        return key[0] in OPTIONAL

    def _default(self, key: Key, dtype: torch.dtype) -> float:
        """What a row holds in a field that it came without."""
        return OPTIONAL.get(key[0], 0)

    def _unshare(self) -> None:
        """Keep every image whole from now on."""
        while self._images:
            images = self._images[-1]
            shape = len(images.keys), self.max_size, *images.shape
            check_room(self.max_size, math.prod(shape), self.device)
            whole = {
                key: torch.empty(shape[1:], dtype=torch.uint8, device=self.device)
                for key in images.keys
            }
            for slots in blocks(np.arange(len(self))):
                for key, rows in images.take(slots).items():
                    whole[key][slots[0] : slots[-1] + 1] = rows
            self._fields |= whole
            self._images.pop()


def _empty(shape: tuple[int, ...], dtype: torch.dtype, device: str | torch.device) -> torch.Tensor:
    """NumPy asks the system for huge pages, which fill several times faster than torch's."""
    size = math.prod(shape) * dtype.itemsize
    if torch.device(device).type != "cpu" or size < _HUGE_PAGE:
        return torch.empty(shape, dtype=dtype, device=device)
    padded = np.empty(size + 2 * _HUGE_PAGE, np.uint8)
    start = -padded.ctypes.data % _HUGE_PAGE
    return torch.from_numpy(padded[start : start + size]).view(dtype).view(shape)
