"""Replacing a module's tensors, and remembering where each new one came from.

A mutation never writes to an old tensor, which may be a view into a cohort's storage.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor, nn

from agilerl.modules.layers import NoisyLinear

M = TypeVar("M", bound=nn.Module)

# An axis, and for each new position on it the old position, or -1 if there is none.
Move = tuple[int, Tensor]


@dataclass(frozen=True, eq=False)
class Origin:
    """The tensor that a mutated one came from, and where its entries went."""

    tensor: Tensor
    moves: tuple[Move, ...] = ()

    def carry(self, values: Tensor) -> Tensor:
        """Values of the old shape, laid out in the new shape with zeros at the new entries."""
        for axis, source in self.moves:
            padded = torch.cat([values, torch.zeros_like(values.narrow(axis, 0, 1))], axis)
            values = padded.index_select(axis, source.to(values.device) % padded.shape[axis])
        return values


# Tensors hash by identity. None marks a tensor with no past.
Journal = dict[Tensor, Origin | None]
_journal: ContextVar[Journal | None] = ContextVar("journal", default=None)


@contextmanager
def recording() -> Iterator[Journal]:
    journal: Journal = {}
    token = _journal.set(journal)
    try:
        yield journal
    finally:
        _journal.reset(token)


def record(new: Tensor, origin: Origin | None) -> None:
    if (journal := _journal.get()) is None:
        return
    if origin is not None and origin.tensor in journal:
        earlier = journal[origin.tensor]
        origin = earlier and Origin(earlier.tensor, earlier.moves + origin.moves)
    journal[new] = origin


def leading(old: int, new: int) -> Tensor:
    """The positions that keep the start of an axis when its length goes from `old` to `new`."""
    positions = torch.arange(new)
    return positions.where(positions < old, -1)


def overlap(old: Tensor, new: Tensor) -> Origin | None:
    """The origin of a tensor that kept the slice which it shares with `old`."""
    if old.ndim != new.ndim:
        return None
    lengths = enumerate(zip(old.shape, new.shape, strict=True))
    return Origin(old, tuple((axis, leading(a, b)) for axis, (a, b) in lengths if a != b))


def named_tensors(module: nn.Module) -> dict[str, Tensor]:
    return {**dict(module.named_parameters()), **dict(module.named_buffers())}


def replace(
    layer: nn.Module, name: str, values: Tensor, *moves: Move, related: bool = True
) -> None:
    """Give `layer` a new tensor, related to the old one by `moves` or not at all."""
    if isinstance(layer, NoisyLinear) and name in ("weight", "bias"):
        _replace_noisy(layer, name, values, moves, related)
    else:
        _replace(layer, name, values, moves, related)
    if name == "weight":
        _describe(layer, *values.shape)


def amplify_noise(layer: nn.Module, gain: float | Tensor) -> None:
    """Scale a noisy layer's noise, as its means have been scaled."""
    for name in ("weight_sigma", "bias_sigma") if isinstance(layer, NoisyLinear) else ():
        replace(layer, name, getattr(layer, name) * gain)


def _replace_noisy(
    layer: NoisyLinear, name: str, means: Tensor, moves: tuple[Move, ...], related: bool
) -> None:
    """New entries start without noise, so that growth keeps how the layer explores too."""
    sigma, epsilon = getattr(layer, f"{name}_sigma"), getattr(layer, f"{name}_epsilon")
    if related:
        sigma, epsilon = (Origin(old, moves).carry(old) for old in (sigma, epsilon))
    else:
        sigma, epsilon = sigma.abs().mean().expand_as(means), torch.zeros_like(means)
    for part, values in ("mu", means), ("sigma", sigma), ("epsilon", epsilon):
        _replace(layer, f"{name}_{part}", values, moves, related)


def _replace(
    layer: nn.Module, name: str, values: Tensor, moves: tuple[Move, ...], related: bool
) -> None:
    old = getattr(layer, name)
    new = values.detach().to(old).clone(memory_format=torch.contiguous_format)
    if isinstance(old, nn.Parameter):
        new = nn.Parameter(new, old.requires_grad)
    setattr(layer, name, new)
    record(new, Origin(old, moves) if related else None)


def rearrange(layer: nn.Module, name: str, *moves: Move) -> None:
    replace(layer, name, Origin(old := getattr(layer, name), moves).carry(old), *moves)


def adopt(new: M, neighbour: nn.Module) -> M:
    """Give a new layer its neighbour's device, precision, mode and trainability."""
    weight = next(neighbour.parameters())
    new.to(weight).train(neighbour.training).requires_grad_(weight.requires_grad)
    for tensor in named_tensors(new).values():
        record(tensor, None)
    return new


def _describe(layer: nn.Module, outputs: int, inputs: int = 0, *kernel: int) -> None:
    """Keep the sizes that a layer reports in step with its weight."""
    sizes = {
        "out_features": outputs,
        "in_features": inputs,
        "out_channels": outputs,
        "in_channels": inputs,
        "kernel_size": kernel,
        "num_features": outputs,
        "normalized_shape": (outputs,),
    }
    vars(layer).update({name: size for name, size in sizes.items() if name in vars(layer)})
