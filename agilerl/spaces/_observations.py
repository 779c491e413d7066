"""What an observation space holds, and how its values become network input."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from agilerl.errors import SettingError

Path = tuple[str | int, ...]
_LEAVES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def leaves(space: spaces.Space, path: Path = ()) -> Iterator[tuple[Path, spaces.Space]]:
    """Each plain space inside `space`, with the keys and positions that lead to it."""
    if isinstance(space, spaces.Dict):
        for key, part in space.spaces.items():
            yield from leaves(part, (*path, key))
    elif isinstance(space, spaces.Tuple):
        for position, part in enumerate(space.spaces):
            yield from leaves(part, (*path, position))
    else:
        yield path, space


def check_observation_space(space: object) -> None:
    if not isinstance(space, spaces.Space):
        raise SettingError(f"observation_space must be a Gymnasium space, not {space!r}.")
    parts = list(leaves(space))
    if not parts:
        raise SettingError(f"The observation space {space} is empty.")
    for path, part in parts:
        if not isinstance(part, _LEAVES):
            where = f" at {'.'.join(map(str, path))!r}" if path else ""
            raise SettingError(
                f"The observation space{where} is a {type(part).__name__}, which is not supported. "
                "Use Box, Discrete, MultiDiscrete, MultiBinary, or a Dict or Tuple of those."
            )


def same_layout(first: spaces.Space, second: spaces.Space) -> bool:
    """Whether networks for one space fit the other. A Box's bounds and type may differ."""
    one, other = dict(leaves(first)), dict(leaves(second))
    return one.keys() == other.keys() and all(
        type(part) is type(other[path]) and part.shape == other[path].shape
        if isinstance(part, spaces.Box)
        else part == other[path]
        for path, part in one.items()
    )


def signature(space: spaces.Space) -> tuple[Any, ...]:
    """Equal for spaces that hold exactly the same values."""

    def limits(part: spaces.Space) -> Iterator[bytes]:
        for name in "low", "high", "n", "nvec", "start":
            yield np.asarray(getattr(part, name, 0)).tobytes()

    return tuple((path, type(p), p.shape, p.dtype, *limits(p)) for path, p in leaves(space))


def is_image(space: spaces.Space) -> bool:
    return isinstance(space, spaces.Box) and len(space.shape) == 3


def image_shape(space: spaces.Space) -> tuple[int, int, int]:
    """An image's (channels, height, width), whichever way the space lays them out.

    Channels are last if that axis is the shortest, and either has at most four entries or
    follows a square.
    """
    first, middle, last = space.shape or ()
    if last < min(first, middle) and (last <= 4 or first == middle):
        return last, first, middle
    return first, middle, last


def channels_first_space(space: spaces.Space) -> spaces.Space:
    """`space` with the last axis of each image moved to the front."""
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, channels_first_space(part)) for key, part in space.items()])
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple(map(channels_first_space, space))
    if isinstance(space, spaces.Box) and is_image(space):
        low, high = (bound.transpose(2, 0, 1) for bound in (space.low, space.high))
        return spaces.Box(low, high, dtype=low.dtype.type)
    return space


def encoded_size(space: spaces.Space) -> int:
    """How many numbers one observation has once it is encoded."""
    return sum(spaces.flatdim(part) for _, part in leaves(space))


def part_of(observation: Any, key: str | int) -> Any:
    """One entry of a Dict or Tuple observation. Replay stores a tuple under `tuple_obs_<i>`."""
    if isinstance(key, int) and hasattr(observation, "keys"):
        return observation[f"tuple_obs_{key}"]
    return observation[key]


def map_tree(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """Apply `function` to matching arrays of nested dicts and tuples."""
    if isinstance(tree, (Tensor, np.ndarray)):
        return function(tree, *others)
    if isinstance(tree, tuple):
        return tuple(map_tree(function, *parts) for parts in zip(tree, *others, strict=True))
    if isinstance(tree, Mapping):
        return {
            key: map_tree(function, part, *(other[key] for other in others))
            for key, part in tree.items()
        }
    return function(tree, *others)


def first_leaf(tree: Any) -> Any:
    while isinstance(tree, (tuple, dict)):
        tree = tree[0] if isinstance(tree, tuple) else next(iter(tree.values()))
    return tree


def as_tensor(value: Any, device: torch.device | None = None) -> Tensor:
    """A tensor over `value`, which may be a flipped or read-only array."""
    if not isinstance(value, Tensor):
        array = np.asarray(value)
        if not array.flags.writeable or (array.ndim and min(array.strides) < 0):
            array = array.copy()
        value = torch.from_numpy(array)
    return value if device is None or value.device == device else value.to(device)


def take_rows(tree: Any, index: Tensor) -> Any:
    """The rows at `index` of every tensor in `tree`. The index's axes become the leading ones."""

    def take(rows: Tensor) -> Tensor:
        if rows.is_cpu and rows.dtype != torch.bfloat16:  # NumPy is far faster on short rows
            return torch.from_numpy(rows.numpy().take(index.numpy(), axis=0))
        return rows.index_select(0, index.reshape(-1)).unflatten(0, index.shape)

    return map_tree(take, tree)


class ObservationCodec:
    """Turns a space's observations into float tensors, keeping Dict and Tuple structure.

    Discrete kinds become one-hot vectors. Images keep their layout and are scaled to [0, 1] by
    finite bounds. Everything else is flattened, except that a Box keeps its shape.
    """

    def __init__(self, space: spaces.Space, normalize_images: bool, device: torch.device) -> None:
        self.space, self.device = space, device
        self._parts: dict[str | int, ObservationCodec] = {}
        self._offset: Tensor | None = None
        self._scale: Tensor | None = None
        if isinstance(space, (spaces.Dict, spaces.Tuple)):
            items = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
            self._parts = {k: ObservationCodec(part, normalize_images, device) for k, part in items}
        elif isinstance(space, (spaces.Discrete, spaces.MultiDiscrete)):
            sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
            self._width = int(sizes.sum())
            self._sizes, self._starts = sizes, np.ravel(space.start)
            self._offset = as_tensor(sizes.cumsum() - sizes - self._starts, device).long()
        elif normalize_images and isinstance(space, spaces.Box) and is_image(space):
            low = space.low.astype(np.float64)
            span = space.high - low
            if np.isfinite(span).all():
                self._offset = self._constant(low) if low.any() else None
                self._scale = self._constant(1 / np.where(span > 0, span, 1))

    def _constant(self, values: np.ndarray) -> Tensor:
        uniform = (values == values.flat[0]).all()
        return torch.tensor(values.flat[0] if uniform else values).float().to(self.device)

    def _each(self, method: Callable[..., Any], observation: Any) -> Any:
        parts = {
            key: method(codec, part_of(observation, key)) for key, codec in self._parts.items()
        }
        return parts if isinstance(self.space, spaces.Dict) else tuple(parts.values())

    def rows(self, observation: Any) -> Any:
        """Raw tensors of shape [row, *space.shape], from one observation or any batch of them."""
        if self._parts:
            return self._each(ObservationCodec.rows, observation)
        value, shape = as_tensor(observation, self.device), self.space.shape or ()
        if len(shape) > 1:
            fits = value.shape[-len(shape) :] == shape
        else:
            fits = math.prod(shape) == 1 or value.shape[-1:] == shape
        if not fits:
            raise SettingError(
                f"An observation has shape {tuple(value.shape)}, but the agent's observation "
                f"space has shape {shape}."
            )
        return value if value.ndim and value.shape[1:] == shape else value.reshape(-1, *shape)

    def encode(self, raw: Any) -> Any:
        """Network input from raw tensors of shape [..., *space.shape]."""
        if self._parts:
            return self._each(ObservationCodec.encode, raw)
        shape = self.space.shape or ()
        if isinstance(self.space, spaces.Box) and shape:
            value = raw.float() if self._offset is None else raw - self._offset
            return value.float() if self._scale is None else value.float() * self._scale
        flat = raw.reshape(*raw.shape[: raw.ndim - len(shape)], math.prod(shape))
        if self._offset is None:
            return flat.float()
        if flat.is_cpu and not torch.compiler.is_exporting():  # looking would stall a device
            index = flat.numpy() - self._starts
            if (index < 0).any() or (index >= self._sizes).any():
                raise SettingError(f"An observation lies outside its space, {self.space}.")
        one_hot = torch.zeros(*flat.shape[:-1], self._width, device=flat.device)
        return one_hot.scatter_(-1, flat.long() + self._offset, 1.0)
