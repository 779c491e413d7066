"""A network seen as blocks: a linear or convolutional layer, perhaps a norm, and an activation."""

import math
from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from agilerl.modules._origins import adopt
from agilerl.modules.layers import Blend, FixedLayerNorm
from agilerl.spaces._observations import as_tensor

PROBES = 1024  # Made-up inputs for a mutation that must know how a layer behaves.
Conv = nn.Conv1d | nn.Conv2d | nn.Conv3d
BatchNorm = nn.BatchNorm1d | nn.BatchNorm2d | nn.BatchNorm3d
Norm = nn.LayerNorm | FixedLayerNorm | BatchNorm


@dataclass
class Block:
    layer: nn.Linear | Conv
    norm: Norm | None
    activation: nn.Module

    @property
    def width(self) -> int:
        return len(self.layer.weight)

    @property
    def bias(self) -> Tensor:
        assert self.layer.bias is not None
        return self.layer.bias

    @property
    def layer_norm(self) -> nn.LayerNorm | FixedLayerNorm | None:
        """The norm, if it is one that ties the block's units together."""
        return None if isinstance(self.norm, BatchNorm) else self.norm

    def __call__(self, x: Tensor) -> Tensor:
        return self.finish(self.layer(x))

    def finish(self, x: Tensor) -> Tensor:
        return self.activation(x if self.norm is None else self.norm(x))

    def named(self, *names: str) -> list[tuple[str, nn.Module]]:
        parts = zip(names, (self.layer, self.norm, self.activation), strict=True)
        return [(name, part) for name, part in parts if part is not None]

    def swap_activation(self, new: nn.Module) -> None:
        blend = self.activation if isinstance(self.activation, Blend) else None
        if type(blend.activation if blend else self.activation) is type(new):
            return
        if blend:
            blend.activation = adopt(new, self.layer)
        else:
            self.activation = adopt(new, self.layer)


class Reader(NamedTuple):
    """A layer that takes a block's units as input: `span` columns for each, from column `start`."""

    layer: nn.Linear | Conv
    start: int = 0
    span: int = 1

    @property
    def bias(self) -> Tensor:
        assert self.layer.bias is not None
        return self.layer.bias

    def columns(self, units: int) -> Tensor:
        return self.layer.weight.narrow(1, self.start, units * self.span)

    def positions(self, units: int, source: Tensor) -> Tensor:
        """Where each column comes from, given where each unit does (-1 for a new one)."""
        old = torch.arange(self.layer.weight.shape[1], device=source.device)
        moved = self.start + source[:, None] * self.span + old[: self.span]
        moved = moved.where(source[:, None] >= 0, -1).flatten()
        return torch.cat([old[: self.start], moved, old[self.start + units * self.span :]])


def split(model: nn.Sequential) -> list[Block]:
    blocks: list[Block] = []
    for part in model:
        if isinstance(part, nn.Linear | Conv):
            blocks.append(Block(part, None, part))
        elif isinstance(part, Norm):
            blocks[-1].norm = part
        elif not isinstance(part, nn.Flatten):
            blocks[-1].activation = part
    return blocks


def join(parts: Iterable[tuple[str, nn.Module]], training: bool) -> nn.Sequential:
    model = nn.Sequential(OrderedDict(parts))
    model.training = training
    return model


def init_orthogonal(block: Block) -> None:
    nn.init.orthogonal_(block.layer.weight, math.sqrt(2))
    nn.init.zeros_(block.bias)


def as_input(x: Any, first: nn.Module) -> Tensor:
    """`x` on the device and in the precision of the layer that will read it."""
    weight = first._parameters.get("weight")
    return as_tensor(x).to(next(first.parameters()) if weight is None else weight)


def through(blocks: Iterable[Block], x: Tensor) -> Tensor:
    for block in blocks:
        x = block(x)
    return x
