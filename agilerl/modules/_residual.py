"""What the residual networks share, and the resizing of units that several layers write to."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from agilerl.errors import SettingError
from agilerl.modules import _checks
from agilerl.modules._blocks import Block, Reader, join
from agilerl.modules._origins import Origin, leading, rearrange, replace
from agilerl.modules._shrink import reliance
from agilerl.modules.activations import get_activation
from agilerl.modules.base import Device, EvolvableModule, preserve_parameters

Parts = list[tuple[str, nn.Module]]
#: What a new unit starts with, in a bias or a norm.
_FILLS = {"weight": 1.0, "bias": 0.0, "running_mean": 0.0, "running_var": 1.0}


class Residual(EvolvableModule):
    """`model` ends in a linear layer and its activation. The blocks' own activation is ReLU."""

    model: nn.Sequential
    #: The attributes that decide which layers there are.
    _LAYOUT: tuple[str, ...]

    def __init__(
        self,
        num_outputs: int,
        output_activation: str | None,
        blocks: tuple[int, int, int],
        device: Device,
        name: str,
        random_seed: int | None,
    ) -> None:
        """`blocks` is their number, and its lower and upper limits."""
        super().__init__(device, random_seed)
        self.num_outputs = _checks.size("num_outputs", num_outputs)
        self.num_blocks = _checks.size("num_blocks", blocks[0])
        self.min_blocks, self.max_blocks = _checks.limits("blocks", *blocks[1:])
        if not isinstance(name, str) or "." in name:
            raise SettingError(f"name must be a string without dots, not {name!r}.")
        self.output_activation, self.name = output_activation, name

    def change_activation(self, activation: str, output: bool = False) -> None:
        """With `output`, swap the output's activation. The blocks keep their ReLU."""
        block, new = self._output_block(), get_activation(activation)
        if output:
            block.swap_activation(new)
            self.model[-1], self.output_activation = block.activation, activation
            self._refresh()

    def recreate_network(self) -> None:
        """Rebuild the layers if attributes were set by hand, keeping the weights that overlap."""
        if self._built != self._layout():
            self.model = preserve_parameters(self.model, join(self._new_parts(), self.training))
            self._refresh()

    def _new_parts(self) -> Parts:
        """Freshly initialised layers, as the attributes describe them."""
        raise NotImplementedError

    def _build(self) -> None:
        self.model = join(self._new_parts(), self.training).to(self.device)
        self._refresh()

    def _blocks(self) -> list[Any]:
        """For a model whose blocks follow its first layer."""
        return list(self.model)[1 : 1 + self.num_blocks]

    def _install(self, blocks: Sequence[nn.Module]) -> None:
        """Put `blocks` in the place of `_blocks()`."""
        parts = list(self.model.named_children())
        parts[1 : 1 + self.num_blocks] = self._numbered(blocks)
        self.model, self.num_blocks = join(parts, self.training), len(blocks)
        self._refresh()

    def _numbered(self, blocks: Iterable[nn.Module]) -> Parts:
        return [(f"{self.name}_residual_block_{i}", block) for i, block in enumerate(blocks, 1)]

    def _layout(self) -> list[str]:
        names = "num_outputs", "num_blocks", "output_activation", *self._LAYOUT
        return [repr(getattr(self, name)) for name in names]

    def _output_block(self) -> Block:
        *_, layer, activation = self.model
        assert isinstance(layer, nn.Linear)
        return Block(layer, None, activation)

    def _refresh(self) -> None:
        """Take the layers as they now are to be what the attributes describe."""
        self.num_outputs = self._output_block().width
        self._built = self._layout()


def resize(writers: Sequence[Any], readers: Sequence[Reader], units: int) -> None:
    """Give the `writers` (layers and their norms) this many units.

    New ones are not read, so the outputs stay. Otherwise those that the readers rely on are kept.
    """
    old = len(writers[0].weight)
    source = leading(old, units)
    if units < old:
        use = torch.stack([reliance(reader, old) for reader in readers]).sum(0)
        source = use.topk(units).indices.sort().values
    select(writers, readers, source)


def select(writers: Sequence[Any], readers: Sequence[Reader], source: Tensor) -> None:
    """Keep the units at the positions `source`, and make a new one for each -1."""
    old = len(writers[0].weight)
    for layer in writers:
        for name, fill in _FILLS.items():
            if (values := getattr(layer, name, None)) is not None:
                kept = Origin(values, ((0, source),)).carry(values)
                fresh = like(values, kept.shape) if values.ndim > 1 else fill
                is_old = (source >= 0).view(-1, *[1] * (values.ndim - 1)).to(kept.device)
                replace(layer, name, kept.where(is_old, fresh), (0, source))
    for reader in readers:
        rearrange(reader.layer, "weight", (1, reader.positions(old, source)))


def like(weight: Tensor, shape: Sequence[int]) -> Tensor:
    """Random weights on the scale of `weight`."""
    return torch.randn(*shape).to(weight) * weight.square().mean().sqrt()


def without_weakest(blocks: Sequence[Any], strengths: Sequence[Tensor]) -> list[Any]:
    weakest = -1 if strengths[0].is_meta else int(torch.stack(list(strengths)).argmin())
    return [block for block in blocks if block is not blocks[weakest]]
