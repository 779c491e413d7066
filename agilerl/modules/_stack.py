"""What the MLP and the CNN share: one `nn.Sequential` of blocks, which mutations edit."""

from typing import Any

from torch import nn

from agilerl.errors import SettingError
from agilerl.modules._blocks import Block, join, split
from agilerl.modules.activations import get_activation
from agilerl.modules.base import EvolvableModule, preserve_parameters
from agilerl.modules.layers import Blend


class Stack(EvolvableModule):
    model: nn.Sequential
    name: str
    num_outputs: int
    activation: str
    output_activation: str | None
    # The hidden layers whose activation is a `Blend`, because `add_layer` made them.
    blended_layers: list[int]
    # The attributes that decide which layers there are.
    _LAYOUT: tuple[str, ...]

    def change_activation(self, activation: str, output: bool = False) -> None:
        """Swap the hidden activations, and with `output` the output's too. The weights stay."""
        blocks = split(self.model)
        for block in blocks if output else blocks[:-1]:
            block.swap_activation(self._make_activation(activation))
        self.activation = activation
        if output:
            self.output_activation = activation
        self._install(blocks)

    def recreate_network(self) -> None:
        """Rebuild the layers if attributes were set by hand, keeping the weights that overlap."""
        if self._built != self._layout():
            old = self.model
            self._install(self._new_blocks())
            preserve_parameters(old, self.model)

    def _new_blocks(self) -> list[Block]:
        """Freshly initialised blocks, as the attributes describe them."""
        raise NotImplementedError

    def _read_sizes(self, hidden: list[Block]) -> None:
        """Set the attributes that describe the hidden blocks."""
        raise NotImplementedError

    def _named(self, blocks: list[Block]) -> list[tuple[str, nn.Module]]:
        raise NotImplementedError

    def _make_activation(self, name: str | None) -> nn.Module:
        return get_activation(name)

    def _hidden_activation(self, layer: int) -> nn.Module:
        activation = self._make_activation(self.activation)
        return Blend(activation) if layer in self.blended_layers else activation

    def _build(self) -> None:
        if not isinstance(self.name, str) or "." in self.name:
            raise SettingError(f"name must be a string without dots, not {self.name!r}.")
        self._install(self._new_blocks())
        self.model.to(self.device)

    def _install(self, blocks: list[Block]) -> None:
        """Make `blocks` the model, and bring the attributes in line with them."""
        self.model = join(self._named(blocks), self.training)
        self.num_outputs = blocks[-1].width
        self.blended_layers = [i for i, b in enumerate(blocks) if isinstance(b.activation, Blend)]
        self._read_sizes(blocks[:-1])
        self._built = self._layout()

    def _layout(self) -> list[Any]:
        shared = ("num_outputs", "activation", "output_activation", "layer_norm", "blended_layers")
        return [repr(getattr(self, name)) for name in shared + self._LAYOUT]

    def _output_block(self) -> Block:
        return split(self.model)[-1]

    def _refresh(self) -> None:
        """Catch up with a change that a parent made to the first or last layer."""
        self._install(split(self.model))
