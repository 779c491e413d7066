"""`to_space` and `to_env` for environments that take tensors. Nothing leaves the device."""

import functools

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor


def tensor_to_space(space: spaces.Space, action: Tensor) -> Tensor:
    """A new tensor, since a recording gives its results in the same memory each time."""
    if isinstance(space, spaces.Discrete):
        return action + int(space.start)
    action = action.reshape(*action.shape[:-1], *(space.shape or ()))
    if isinstance(space, spaces.MultiDiscrete):
        return action + _on(action.device, space.start)
    return action.clone()


def tensor_to_env(space: spaces.Space, action: Tensor, squashed: bool = False) -> Tensor:
    if isinstance(space, spaces.Box):
        low, high = _on(action.device, space.low), _on(action.device, space.high)
        if squashed:
            action = low + 0.5 * (action + 1) * (high - low)
        action = action.nan_to_num().clamp(low, high)
        if not np.issubdtype(space.dtype, np.floating):
            action = action.round()
    return action.to(getattr(torch, str(space.dtype)))


def _on(device: torch.device, array: np.ndarray) -> Tensor:
    return _constant(device, array.tobytes(), array.dtype, array.shape)


@functools.lru_cache(maxsize=64)
def _constant(device: torch.device, data: bytes, dtype: np.dtype, shape: tuple[int, ...]) -> Tensor:
    return torch.tensor(np.frombuffer(data, dtype).reshape(shape), device=device)
