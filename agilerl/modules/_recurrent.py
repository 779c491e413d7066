"""What the modules with a memory share.

Each step leaves a **trace**, a vector. A module's **state** is its last `_span` traces, as
[sequence, span, width], and is all zeros at the start of an episode. Scripts see the state as a
dict of tensors with the sequences on axis 1, as AgileRL has it.
"""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from agilerl.errors import SettingError
from agilerl.modules import _checks
from agilerl.modules._blocks import Block, as_input
from agilerl.modules.activations import get_activation
from agilerl.modules.base import Device, EvolvableModule

HiddenState = dict[str, Tensor]


class Recurrent(EvolvableModule):
    """A module over sequences of `input_size` features, which ends in a linear layer.

    As a network's encoder it may have a `feature_net`, which makes those features of observations.
    """

    model: nn.ModuleDict
    feature_net: EvolvableModule | None
    _feature_cls: Any = None  # as the network was given it
    #: The key in `model` of the last linear layer, after the module's name.
    _OUTPUT: str

    def __init__(
        self,
        input_size: int,
        num_outputs: int,
        output_activation: str | None,
        device: Device,
        name: str,
        random_seed: int | None,
    ) -> None:
        super().__init__(device, random_seed)
        if not isinstance(name, str) or "." in name:
            raise SettingError(f"name must be a string without dots, not {name!r}.")
        self.input_size = _checks.size("input_size", input_size)
        self.num_outputs = _checks.size("num_outputs", num_outputs)
        self.output_activation, self.name = output_activation, name
        self.feature_net = None

    @property
    def hidden_state_architecture(self) -> dict[str, tuple[int, Any, int]]:
        """The shape of each part of the state, with `BatchDimension` on axis 1."""
        raise NotImplementedError

    @property
    def activation(self) -> str | None:
        return None if self.feature_net is None else self.feature_net.activation

    @property
    def net_config(self) -> dict[str, Any]:
        return {key: value for key, value in super().net_config.items() if key != "input_size"}

    def forward(
        self, x: Any, hidden_state: Mapping[str, Any] | None = None
    ) -> tuple[Tensor, HiddenState]:
        """The outputs, and the state after the last step.

        `x` is a batch that holds each sequence's steps in a row. Or it is [sequence, step,
        input_size], and then with several steps the outputs have those two axes too.
        """
        if hidden_state is None:
            raise SettingError(
                f"{type(self).__name__} needs a hidden_state. Start from the network's "
                "initialize_hidden_state(), or the agent's get_initial_hidden_state()."
            )
        state, features = self._pack(hidden_state), self._features(x)
        if features.shape[0] % state.shape[0]:
            raise SettingError(
                f"The hidden state has {len(state)} sequences, but the input has {len(features)} "
                "rows, which is not a whole number of steps for each."
            )
        outputs, state = self._advance(features.unflatten(0, (state.shape[0], -1)), state)
        by_step = self.feature_net is None and np.shape(x) == (*outputs.shape[:2], self.input_size)
        outputs = outputs.squeeze(1) if by_step else outputs.flatten(0, 1)
        return self._output_block()(outputs), {**hidden_state, **self._unpack(state)}

    def change_activation(self, activation: str, output: bool = False) -> None:
        """Swap the feature net's activations, and with `output` the output's too."""
        block, new = self._output_block(), get_activation(activation)
        if self.feature_net is not None:
            self.feature_net.change_activation(activation, output=True)
        if output:
            block.swap_activation(new)
            self.model[f"{self.name}_output_activation"] = block.activation
            self.output_activation = activation

    # Running it.

    def _features(self, x: Any) -> Tensor:  # [row, input_size]
        if self.feature_net is not None:
            return self.feature_net(x)
        x = as_input(x, self._output_block().layer)
        if self.input_size not in (x.numel(), x.shape[1:].numel(), x.shape[2:].numel()):
            raise SettingError(
                f"{type(self).__name__} takes {self.input_size} features, but its input has shape "
                f"{tuple(x.shape)}."
            )
        return x.reshape(-1, self.input_size)

    def _advance(self, x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """What the output layer reads and the last state, for steps within one episode."""
        raise NotImplementedError

    @classmethod
    def _unroll(
        cls,
        modules: Sequence[Self],  # of one `_kind`
        x: Tensor,  # [module, sequence, step, input_size]
        state: Tensor,  # [module, sequence, span, width], before the first step
        starts: Tensor,  # [module, sequence, step], true at the first step of an episode
    ) -> tuple[Tensor, Tensor]:
        """What each output layer reads, and the traces: both [module, sequence, step, ...]."""
        raise NotImplementedError

    def _kind(self) -> Hashable:
        """Equal for modules that gain from unrolling together."""
        return id(self)

    def _advances_faster(self, modules: int) -> bool:
        """Whether a CPU learns faster through each one's `_advance` than through `_unroll`."""
        return False

    # Its state.

    @property
    def _span(self) -> int:
        raise NotImplementedError

    @property
    def _width(self) -> int:
        numbers = sum(rows * width for rows, _, width in self.hidden_state_architecture.values())
        return numbers // self._span

    def _shapes(self, sequences: int) -> dict[str, tuple[int, int, int]]:
        parts = self.hidden_state_architecture.items()
        return {f"{self.name}_{key}": (rows, sequences, width) for key, (rows, _, width) in parts}

    def _pack(self, hidden_state: Mapping[str, Any]) -> Tensor:
        layer, parts = self._output_block().layer, list[Tensor]()
        for key, (rows, _, width) in self._shapes(0).items():
            if not hasattr(hidden_state, "keys") or key not in hidden_state.keys():  # noqa: SIM118
                raise SettingError(f"The hidden state must be a dict that has {key!r}.")
            part = as_input(hidden_state[key], layer)
            sequences = parts[0].shape[0] if parts else part.shape[1] if part.ndim == 3 else 1
            if part.shape != (rows, sequences, width):
                raise SettingError(
                    f"The hidden state's {key!r} has shape {tuple(part.shape)}, but the network "
                    f"needs {(rows, sequences, width)}. After a mutation, start from a new state."
                )
            parts.append(part.transpose(0, 1).reshape(sequences, self._span, -1))
        return torch.cat(parts, 2)

    def _unpack(self, state: Tensor) -> HiddenState:
        shapes = self._shapes(state.shape[0])
        widths = [rows * width // self._span for rows, _, width in shapes.values()]
        parts = zip(shapes.items(), state[..., : self._width].split(widths, 2), strict=True)
        return {
            key: part.reshape(state.shape[0], rows, width).transpose(0, 1).contiguous()
            for (key, (rows, _, width)), part in parts
        }

    # Its last layer, which a network resizes.

    def _output_parts(self, inputs: int) -> dict[str, nn.Module]:
        return {
            f"{self.name}_{self._OUTPUT}": nn.Linear(inputs, self.num_outputs),
            f"{self.name}_output_activation": get_activation(self.output_activation),
        }

    def _output_block(self) -> Block:
        parts: Any = self.model
        layer = parts[f"{self.name}_{self._OUTPUT}"]
        return Block(layer, None, parts[f"{self.name}_output_activation"])

    def _refresh(self) -> None:
        self.num_outputs = self._output_block().width
