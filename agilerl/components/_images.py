"""A replay buffer's images, with each frame stored once.

Consecutive observations of a frame stack overlap, and one row's `next_obs` is another's `obs`.
Frames are matched by their content, so neither the order of the rows nor their flags matter.
"""

import hashlib
import math
from collections.abc import Container
from typing import Any

import numpy as np
import torch
from torch import Tensor

from agilerl.components._fields import Fields, Key
from agilerl.components._room import check_room
from agilerl.spaces._observations import as_tensor, take_rows

_SMALLEST_FRAME = 256  # bytes. Smaller ones are not worth the search.
_TRIAL_ROWS = 2048  # after which it is known how many new frames a row brings
_HEADROOM, _LEAST_HEADROOM = 1.08, 1.02


def image_keys(fields: Fields) -> dict[tuple[int, ...], list[Key]]:
    """The fields that can share frames, by shape. Images on a device would have to leave it."""
    found: dict[tuple[int, ...], list[Key]] = {}
    for key, rows in fields.items():
        shape = tuple(rows.shape[1:])
        is_image = rows.dtype == torch.uint8 and len(shape) > 1 and key[0] in ("obs", "next_obs")
        if is_image and rows.is_cpu and _frame_size(shape) >= _SMALLEST_FRAME:
            found.setdefault(shape, []).append(key)
    return found


def least_row_size(shape: tuple[int, ...], fields: int) -> int:
    """The bytes of one new frame, and of the numbers of all the row's frames."""
    return _frame_size(shape) + 8 * fields * math.prod(shape) // _frame_size(shape)


def unpack(packed: dict[str, Any], rows: np.ndarray) -> Fields:
    """Some of the rows that `Images.pack` was given."""
    frames, numbers = packed["frames"], packed["numbers"][rows]
    return {
        key: _assemble(take_rows(frames, as_tensor(numbers[:, k])), packed["shape"])
        for k, key in enumerate(packed["keys"])
    }


class Images:
    """The fields of one shape. Frames are numbered as they come, and lie in a ring that grows."""

    def __init__(
        self, keys: list[Key], shape: tuple[int, ...], max_size: int, device: Any, buffers: int
    ) -> None:
        self.keys, self.shape, self._max_size, self._buffers = keys, shape, max_size, buffers
        size = _frame_size(shape)
        self._numbers = np.zeros((max_size, len(keys), math.prod(shape) // size), np.int64)
        self._ring = torch.empty(0, size, dtype=torch.uint8, device=device)
        self._origin = 0  # the number of a frame that lies, or lay, at the ring's start
        self._oldest = self._end = 0  # rows need only frames with numbers in this range
        self._rows = 0
        self._recent: dict[bytes, int] = {}  # frames' numbers by their digests

    def write(self, slots: np.ndarray, fields: Fields) -> None:
        images = torch.stack([fields[key].cpu() for key in self.keys], 1)
        if _axis(self.shape) == -1:
            images = images.movedim(-1, 2)
        frames = images.contiguous().view(-1, self._ring.shape[1])
        # A frame is reused only while it is recent, or a black one would hold the whole ring.
        window = max(256, self._max_size // 32, 2 * len(frames))
        since = max(self._oldest, self._end - window)
        numbers, found, new = [], dict[bytes, int](), list[int]()
        for position, frame in enumerate(frames.numpy()):
            digest = hashlib.sha1(frame.data, usedforsecurity=False).digest()
            if (number := found.get(digest, self._recent.get(digest, -1))) < since:
                number = found[digest] = self._end + len(new)
                new.append(position)
            numbers.append(number)
        rows = min(self._rows + len(slots), self._max_size)
        self._reserve(min(numbers), self._end + len(new), rows)
        places = self._places(np.arange(self._end, self._end + len(new)))
        self._ring[places] = frames[new].to(self._ring.device)
        self._numbers[slots] = np.reshape(numbers, (-1, *self._numbers.shape[1:]))
        self._end, self._rows = self._end + len(new), rows
        self._recent |= found
        if len(self._recent) > 2 * window:
            self._recent = {digest: n for digest, n in self._recent.items() if n >= since}

    def take(self, slots: np.ndarray, names: Container[str] | None = None) -> Fields:
        return {
            key: _assemble(take_rows(self._ring, self._places(self._numbers[slots, k])), self.shape)
            for k, key in enumerate(self.keys)
            if names is None or key[0] in names
        }

    def pack(self, slots: np.ndarray) -> dict[str, Any]:
        """These rows and their frames, as a file can hold them."""
        numbers = self._numbers[slots]
        needed, renumbered = np.unique(numbers, return_inverse=True)
        return {
            "keys": self.keys,
            "shape": self.shape,
            "frames": take_rows(self._ring, self._places(needed)),
            "numbers": renumbered.reshape(numbers.shape),
        }

    def _places(self, numbers: np.ndarray) -> Tensor:
        return as_tensor((numbers - self._origin) % len(self._ring), self._ring.device)

    def _reserve(self, first: int, end: int, rows: int) -> None:
        """Make room for new rows that need the frames in [first, end), of `rows` in all."""
        if end - self._oldest <= len(self._ring):
            return
        self._oldest = min(first, int(self._numbers.min())) if self._rows == self._max_size else 0
        needed = end - self._oldest
        if needed * _LEAST_HEADROOM <= len(self._ring):
            return
        size = math.ceil(max(needed / rows, 1) * self._max_size * _HEADROOM)
        self._grow(size if rows >= _TRIAL_ROWS else min(size, 2 * needed))

    def _grow(self, size: int) -> None:
        old, held = self._ring, self._end - self._oldest
        check_room(self._max_size, size * old.shape[1], old.device, self._buffers)
        ring = old.new_empty(size, old.shape[1])
        start = (self._oldest - self._origin) % max(len(old), 1)
        before_end = min(held, len(old) - start)
        ring[:before_end] = old[start : start + before_end]
        ring[before_end:held] = old[: held - before_end]
        self._ring, self._origin = ring, self._oldest


def _axis(shape: tuple[int, ...]) -> int | None:
    """The axis that runs over an image's frames, unless it is one frame: grey, or RGB last."""
    if len(shape) == 3 and shape[2] < min(shape[:2]) and shape[2] <= 16:
        return None if shape[2] in (1, 3) else -1
    return None if len(shape) == 2 else 0


def _frame_size(shape: tuple[int, ...]) -> int:
    return math.prod(shape) // (1 if (axis := _axis(shape)) is None else shape[axis])


def _assemble(frames: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Images from their frames [row, frame, byte]."""
    ordered = frames.transpose(1, 2).contiguous() if _axis(shape) == -1 else frames
    return ordered.view(len(frames), *shape)
