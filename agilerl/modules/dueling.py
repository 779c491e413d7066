"""The dueling head (arXiv:1511.06581), over the atoms of a distribution of returns."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from agilerl.modules import _checks
from agilerl.modules.base import Device, EvolvableModule, MutationType, mutation
from agilerl.modules.mlp import EvolvableMLP

__all__ = ["DuelingMLP"]


def dueling_logits(outputs: Tensor, num_atoms: int) -> Tensor:  # [..., action, atom]
    """The state's value plus each action's centred advantage, from a `DuelingMLP`'s outputs."""
    streams = outputs.unflatten(-1, (-1, num_atoms))
    value, advantage = streams[..., :1, :], streams[..., 1:, :]
    return advantage + (value - advantage.mean(-2, keepdim=True))


class DuelingMLP(EvolvableModule):
    """Two MLPs on one input, which have the same `settings` and mutate together.

    Its output is the `value` stream's `num_atoms` numbers, then as many for each action from the
    `advantage` stream. The layers are noisy unless `settings` says otherwise.
    """

    def __init__(
        self,
        num_inputs: int,
        num_actions: int,
        num_atoms: int,
        device: Device = "cpu",
        random_seed: int | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(device, random_seed)
        self.num_actions = _checks.size("num_actions", num_actions)
        self.num_atoms = _checks.size("num_atoms", num_atoms)
        settings = {"noisy": True, "device": device} | settings
        self.value = EvolvableMLP(num_inputs, num_atoms, name="value", **settings)
        outputs = num_actions * num_atoms
        self.advantage = EvolvableMLP(num_inputs, outputs, name="advantage", **settings)
        self.value.disable_mutations()
        self.advantage.disable_mutations()

    @property
    def num_inputs(self) -> int:
        return self.advantage.num_inputs

    @property
    def hidden_size(self) -> list[int]:
        return self.advantage.hidden_size

    @property
    def activation(self) -> str:
        return self.advantage.activation

    def get_init_dict(self) -> dict[str, Any]:
        own = ("num_inputs", "num_actions", "num_atoms", "random_seed")
        settings = self.advantage.net_config | {name: getattr(self, name) for name in own}
        return settings | {"device": str(self.device)}

    @property
    def net_config(self) -> dict[str, Any]:
        return self.advantage.net_config | {"random_seed": self.random_seed}

    def forward(self, x: Any) -> Tensor:
        return torch.cat([self.value(x), self.advantage(x)], -1)

    def recreate_network(self) -> None:
        self.value.recreate_network()
        self.advantage.recreate_network()

    def change_activation(self, activation: str, output: bool = False) -> None:
        self.value.change_activation(activation, output)
        self.advantage.change_activation(activation, output)

    @mutation(MutationType.LAYER)
    def add_layer(self) -> dict[str, int] | None:
        """Add a hidden layer to each stream, keeping the outputs. At the limit, add nodes."""
        if not 0 < len(self.hidden_size) < self.advantage.max_hidden_layers:
            return self.add_node()
        for stream in self._in_turn():
            stream.add_layer()
        return None

    @mutation(MutationType.LAYER)
    def remove_layer(self) -> dict[str, int] | None:
        """Remove the hidden layer that the advantages need least. At the limit, add nodes."""
        if len(self.hidden_size) <= self.advantage.min_hidden_layers:
            return self.add_node()
        position = None
        for stream in self._in_turn():
            with stream._mutation():
                position = stream._drop_layer(position)
        return None

    @mutation(MutationType.NODE)
    def add_node(
        self, hidden_layer: int | None = None, numb_new_nodes: int | None = None
    ) -> dict[str, int]:
        """Widen a hidden layer of each stream, keeping the outputs. Past the limit, do nothing."""
        chosen: Any = {"hidden_layer": hidden_layer, "numb_new_nodes": numb_new_nodes}
        for stream in self._in_turn():
            chosen = stream.add_node(**chosen)
        return chosen

    @mutation(MutationType.NODE)
    def remove_node(
        self, hidden_layer: int | None = None, numb_new_nodes: int | None = None
    ) -> dict[str, int]:
        """Drop the least used nodes of a layer in each stream. Past the limit, do nothing."""
        chosen: Any = {"hidden_layer": hidden_layer, "numb_new_nodes": numb_new_nodes}
        for stream in self._in_turn():
            chosen = stream.remove_node(**chosen)
        return chosen

    def _in_turn(self) -> Iterator[EvolvableMLP]:
        """Each stream, ready to mutate: with this module's random choices and its probes."""
        for stream in self.advantage, self.value:
            stream.rng, stream._parent_probes = self.rng, self._parent_probes
            try:
                yield stream
            finally:
                stream._parent_probes = None
