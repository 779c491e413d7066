"""Changing the size of a convolution's kernel."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import nn

from agilerl.modules._blocks import Conv
from agilerl.modules._origins import Origin, leading, rearrange

_LARGEST_NEW_KERNEL = 9


def pick_side(old: int, fits: Callable[[int], bool], rng: np.random.Generator) -> int:
    """A side near `old` that fits. A small step keeps most of what the kernel has learned."""
    near = range(max(old - 2, 1), min(old + 2, max(old, _LARGEST_NEW_KERNEL)) + 1)
    return int(rng.choice([side for side in near if side != old and fits(side)] or [old]))


def with_side(kernel: Sequence[int], side: int) -> tuple[int, ...]:
    """`kernel` with this height and width. One of three axes keeps its depth."""
    return (*kernel[:-2], *(side for _ in kernel[-2:]))


def resize_kernel(
    layer: Conv,
    kernel: Sequence[int],
    dense: nn.Linear | Conv,
    before: Sequence[int],
    after: Sequence[int],
) -> None:
    """Pad or crop the kernel. `dense` reads maps, whose shape goes from `before` to `after`.

    Kernels and maps keep their top left corners, so what remains still lines up.
    """
    sides = zip(layer.kernel_size, kernel, strict=True)
    rearrange(layer, "weight", *((axis, leading(*pair)) for axis, pair in enumerate(sides, 2)))
    cells = torch.arange(1, math.prod(before) + 1).view(*before)
    moves = tuple(enumerate(map(leading, before, after)))
    moved = Origin(cells, moves).carry(cells).flatten() - 1
    beside = torch.arange(cells.numel(), dense.weight.shape[1])  # inputs that are no part of a map
    rearrange(dense, "weight", (1, torch.cat([moved, beside])))
