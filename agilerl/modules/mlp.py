"""The evolvable multi-layer perceptron."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from agilerl.modules import _checks, _grow, _shrink
from agilerl.modules._blocks import (
    PROBES,
    Block,
    Reader,
    as_input,
    init_orthogonal,
    split,
    through,
)
from agilerl.modules._stack import Stack
from agilerl.modules.activations import get_activation
from agilerl.modules.base import Device, MutationType, mutation
from agilerl.modules.layers import FixedLayerNorm, NoisyLinear

__all__ = ["EvolvableMLP", "create_mlp"]

_NODE_STEPS = (16, 32, 64)


class EvolvableMLP(Stack):
    """Linear layers, each with an optional layer norm and an activation, in `model`.

    `output_layernorm` normalises the output, with nothing to learn. `init_layers` starts the
    weights orthogonal, and `output_vanish` scales the last layer's by 0.1. The `min_` and `max_`
    arguments bound the mutations, not the starting size. `blended_layers` is `add_layer`'s record.
    With an empty `hidden_size` it is one linear layer, which no mutation changes. With `noisy`
    the layers are `NoisyLinear`, whose noise starts at the scale `noise_std`.
    """

    _LAYOUT = ("num_inputs", "hidden_size", "output_layernorm", "new_gelu", "noisy")

    def __init__(
        self,
        num_inputs: int,
        num_outputs: int,
        hidden_size: Sequence[int],
        activation: str = "ReLU",
        output_activation: str | None = None,
        min_hidden_layers: int = 1,
        max_hidden_layers: int = 3,
        min_mlp_nodes: int = 32,
        max_mlp_nodes: int = 500,
        layer_norm: bool = True,
        output_layernorm: bool = False,
        output_vanish: bool = True,
        init_layers: bool = True,
        noisy: bool = False,
        noise_std: float = 0.5,
        new_gelu: bool = False,
        device: Device = "cpu",
        name: str = "mlp",
        random_seed: int | None = None,
        *,
        blended_layers: Sequence[int] = (),
    ) -> None:
        super().__init__(device, random_seed)
        self.num_inputs = _checks.size("num_inputs", num_inputs)
        self.num_outputs = _checks.size("num_outputs", num_outputs)
        no_layers = isinstance(hidden_size, (list, tuple)) and not hidden_size
        self.hidden_size = [] if no_layers else _checks.sizes("hidden_size", hidden_size)
        self.min_hidden_layers, self.max_hidden_layers = _checks.limits(
            "hidden_layers", min_hidden_layers, max_hidden_layers
        )
        self.min_mlp_nodes, self.max_mlp_nodes = _checks.limits(
            "mlp_nodes", min_mlp_nodes, max_mlp_nodes
        )
        self.activation, self.output_activation = activation, output_activation
        self.layer_norm, self.output_layernorm = layer_norm, output_layernorm
        self.output_vanish, self.init_layers = output_vanish, init_layers
        self.noisy, self.noise_std = noisy, _checks.non_negative("noise_std", noise_std)
        self.new_gelu, self.name = new_gelu, name
        self.blended_layers = list(blended_layers)
        self._build()

    def forward(self, x: Any) -> Tensor:
        """[batch, num_outputs] from a tensor or array: a batch of any shape, or one vector."""
        model = self.model
        x = as_input(x, next(iter(model)))
        if x.ndim != 2 or x.shape[1] != self.num_inputs:
            x = x.reshape(1, -1) if x.numel() == self.num_inputs or x.ndim < 2 else x.flatten(1)
        return model(x)

    @mutation(MutationType.LAYER)
    def add_layer(self) -> dict[str, int] | None:
        """Add a hidden layer as wide as the last, keeping the outputs. At the limit, add nodes."""
        if not 0 < len(self.hidden_size) < self.max_hidden_layers:
            return self.add_node()
        *before, last, output = split(self.model)
        activation = self._make_activation(self.activation)
        if self.layer_norm:
            new = _grow.deepen_normalised(last, activation, through(before, self._probes()))
        else:
            new = _grow.deepen(last, activation)
        self._install([*before, last, new, output])
        return None

    @mutation(MutationType.LAYER)
    def remove_layer(self) -> dict[str, int] | None:
        """Remove the hidden layer that matters least. At the limit, add nodes."""
        if len(self.hidden_size) <= self.min_hidden_layers:
            return self.add_node()
        self._drop_layer()
        return None

    @mutation(MutationType.NODE)
    def add_node(
        self, hidden_layer: int | None = None, numb_new_nodes: int | None = None
    ) -> dict[str, int]:
        """Widen a hidden layer, keeping the outputs. Past the limit, do nothing."""
        if not self.hidden_size:
            return {}
        layer = self._pick_layer(hidden_layer, len(self.hidden_size))
        count = self._pick_step("numb_new_nodes", numb_new_nodes, _NODE_STEPS)
        if self.hidden_size[layer] + count <= self.max_mlp_nodes:
            blocks = split(self.model)
            _grow.widen(blocks[layer], [Reader(blocks[layer + 1].layer)], count)
            self._install(blocks)
        return {"hidden_layer": layer, "numb_new_nodes": count}

    @mutation(MutationType.NODE)
    def remove_node(
        self, hidden_layer: int | None = None, numb_new_nodes: int | None = None
    ) -> dict[str, int]:
        """Drop a hidden layer's least used nodes. Past the limit, do nothing."""
        if not self.hidden_size:
            return {}
        layer = self._pick_layer(hidden_layer, len(self.hidden_size))
        count = self._pick_step("numb_new_nodes", numb_new_nodes, _NODE_STEPS)
        if self.hidden_size[layer] - count >= self.min_mlp_nodes:
            blocks = split(self.model)
            inputs = through(blocks[:layer], self._probes())
            _shrink.narrow(blocks[layer], [Reader(blocks[layer + 1].layer)], count, inputs)
            self._install(blocks)
        return {"hidden_layer": layer, "numb_new_nodes": count}

    def _drop_layer(self, position: int | None = None) -> int:
        blocks = split(self.model)
        position = _shrink.drop_linear(blocks, self._probes(), position)
        self._install(blocks)
        return position

    @contextmanager
    def _mutation(self) -> Iterator[None]:
        """A mutation judges noisy layers by their means, and not by one draw of noise."""
        with super()._mutation():
            if self.noisy:
                self.model.eval()
            try:
                yield
            finally:
                if self.noisy:
                    self.model.train(self.training)

    def _linear(self, inputs: int, outputs: int) -> nn.Linear:
        if self.noisy:
            return NoisyLinear(inputs, outputs, self.noise_std)
        return nn.Linear(inputs, outputs)

    def _probes(self) -> Tensor:
        probes = self._parent_probes() if self._parent_probes else None
        if probes is None:
            probes = torch.randn(PROBES, self.num_inputs)
        return as_input(probes, self.model[0])

    def _make_activation(self, name: str | None) -> nn.Module:
        return get_activation(name, self.new_gelu)

    def _new_blocks(self) -> list[Block]:
        inputs = [self.num_inputs, *self.hidden_size]
        blocks = [
            Block(
                self._linear(inputs[i], width),
                nn.LayerNorm(width) if self.layer_norm else None,
                self._hidden_activation(i),
            )
            for i, width in enumerate(self.hidden_size)
        ]
        output = Block(
            self._linear(inputs[-1], self.num_outputs),
            FixedLayerNorm(self.num_outputs) if self.output_layernorm else None,
            self._make_activation(self.output_activation),
        )
        if self.init_layers:
            for block in [*blocks, output]:
                init_orthogonal(block)
        if self.output_vanish:
            for parameter in output.layer.parameters():
                parameter.data.mul_(0.1)
        return [*blocks, output]

    def _read_sizes(self, hidden: list[Block]) -> None:
        self.num_inputs = split(self.model)[0].layer.weight.shape[1]
        self.hidden_size = [block.width for block in hidden]

    def _named(self, blocks: list[Block]) -> list[tuple[str, nn.Module]]:
        labels = [*range(1, len(blocks)), "output"]
        kinds = ("linear_layer", "layer_norm", "activation")
        return [
            part
            for label, block in zip(labels, blocks, strict=True)
            for part in block.named(*(f"{self.name}_{kind}_{label}" for kind in kinds))
        ]


def create_mlp(
    input_size: int,
    output_size: int,
    hidden_size: Sequence[int],
    output_vanish: bool,
    output_activation: str | None = None,
    noisy: bool = False,
    init_layers: bool = True,
    layer_norm: bool = False,
    output_layernorm: bool = False,
    activation: str = "ReLU",
    noise_std: float = 0.1,
    device: Device = "cpu",
    new_gelu: bool = False,
    name: str = "mlp",
) -> nn.Sequential:
    """The layers of an `EvolvableMLP`, for use in a module of your own."""
    return EvolvableMLP(
        input_size,
        output_size,
        hidden_size,
        activation=activation,
        output_activation=output_activation,
        layer_norm=layer_norm,
        output_layernorm=output_layernorm,
        output_vanish=output_vanish,
        init_layers=init_layers,
        noisy=noisy,
        noise_std=noise_std,
        new_gelu=new_gelu,
        device=device,
        name=name,
    ).model
