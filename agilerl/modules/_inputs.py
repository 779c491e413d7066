"""The shapes in which modules take vectors and images."""

from collections.abc import Sequence

import torch
from torch import Tensor

from agilerl.errors import SettingError
from agilerl.modules import _checks

# A CPU trains about a tenth faster with channels last in memory, on batches of this many numbers.
# Smaller batches, and passes without gradients, lose more to the conversion than they gain.
_CHANNELS_LAST_FROM = 2**17


def check_image_shape(input_shape: Sequence[int]) -> list[int]:
    shape = _checks.sizes("input_shape", input_shape)
    if len(shape) != 3:
        raise SettingError(f"input_shape must be (channels, height, width), not {input_shape}.")
    return shape


def as_rows(x: Tensor, width: int) -> Tensor:
    """[batch, width] from a batch of any shape, or from one vector."""
    if x.ndim == 2 and x.shape[1] == width:
        return x
    return x.reshape(1, -1) if x.numel() == width or x.ndim < 2 else x.flatten(1)


def as_images(x: Tensor, shape: Sequence[int]) -> Tensor:
    """[batch, *shape] from one image or a batch, with channels first or last."""
    channels, *sides = shape
    if x.ndim == len(shape):
        x = x[None]
    if x.shape[1:] != (channels, *sides):
        if x.shape[1:] != (*sides, channels):
            raise SettingError(
                f"The CNN takes images of shape {(channels, *sides)} or {(*sides, channels)}, "
                f"but got a batch of shape {tuple(x.shape)}."
            )
        return x.movedim(-1, 1)
    if x.ndim == 4 and x.is_cpu and torch.is_grad_enabled() and x.numel() >= _CHANNELS_LAST_FROM:
        return x.contiguous(memory_format=torch.channels_last)
    return x
