"""An encoder and a head, joined by a latent vector whose width can mutate."""

from collections.abc import Sequence
from typing import Any

import torch
from gymnasium import spaces
from torch import Tensor

from agilerl.errors import SettingError
from agilerl.modules import _checks, _grow, _shrink
from agilerl.modules._blocks import PROBES, Reader, as_input, split, through
from agilerl.modules._checks import Config
from agilerl.modules._origins import leading, rearrange
from agilerl.modules._recurrent import HiddenState, Recurrent
from agilerl.modules.activations import get_activation
from agilerl.modules.base import PLACEMENT, Device, EvolvableModule, MutationType, mutation
from agilerl.modules.mlp import EvolvableMLP
from agilerl.modules.multi_input import LATENT_STEPS
from agilerl.networks._encoders import build_encoder, vector_probes
from agilerl.networks._recurrent import (
    build_recurrent_encoder,
    describe_recurrent_encoder,
    has_memory,
)
from agilerl.spaces._observations import check_observation_space, is_image

__all__ = ["EvolvableNetwork"]

EncoderClass = type[EvolvableModule] | str | None


class EvolvableNetwork(EvolvableModule):
    """`head_net(encoder(observation))`, where observations are already encoded as floats.

    The base class builds `encoder`, whose depth never mutates. A subclass builds `head_net` in
    `build_network_head`, which it calls from its constructor. Networks that share an encoder hold
    the same object, and must mutate through `mutate_together`.

    With `recurrent`, the encoder is an LSTM, and a pass takes a `hidden_state` and also returns the
    next. The settings in `encoder_config` that an LSTM lacks describe an encoder before it.
    """

    head_net: EvolvableMLP

    def __init__(
        self,
        observation_space: spaces.Space,
        encoder_cls: EncoderClass = None,
        encoder_config: Config | None = None,
        encoder_name: str = "encoder",
        action_space: spaces.Space | None = None,
        min_latent_dim: int = 8,
        max_latent_dim: int = 128,
        latent_dim: int = 32,
        simba: bool = False,
        recurrent: bool = False,
        device: Device = "cpu",
        random_seed: int | None = None,
    ) -> None:
        super().__init__(device, random_seed)
        check_observation_space(observation_space)
        recurrent = recurrent or has_memory(encoder_cls)
        self.observation_space, self.action_space = observation_space, action_space
        self.encoder_cls, self.simba, self.recurrent = encoder_cls, simba, recurrent
        self.latent_dim = _checks.size("latent_dim", latent_dim)
        self.min_latent_dim, self.max_latent_dim = _checks.limits(
            "latent_dim", min_latent_dim, max_latent_dim
        )
        self._encoder_name = encoder_name

        def build(cls: Any, config: Config | None, width: int) -> EvolvableModule:
            space = observation_space
            return build_encoder(space, cls, config, width, encoder_name, device, simba=simba)

        wanted = encoder_cls, encoder_config, self.latent_dim
        self.encoder = (
            build_recurrent_encoder(observation_space, *wanted, encoder_name, device, build, simba)
            if recurrent
            else build(*wanted)
        )
        self.encoder.disable_mutations(MutationType.LAYER)
        self.encoder.rng = self.rng
        # While `mutate_together` runs: the other networks that hold this encoder.
        self._sharers: Sequence[EvolvableNetwork] = ()

    @property
    def encoder_name(self) -> str:
        return getattr(self.encoder, "name", self._encoder_name)

    @property
    def encoder_config(self) -> dict[str, Any]:
        if isinstance(self.encoder, Recurrent):
            return describe_recurrent_encoder(self.encoder)
        if self.encoder_cls is None:
            return self.encoder.net_config
        own = self.encoder.init_dict
        return {key: value for key, value in own.items() if key not in ("num_outputs", "device")}

    @property
    def head_config(self) -> dict[str, Any]:
        return self.head_net.net_config

    @property
    def activation(self) -> str | None:
        return self.encoder.activation or self.head_net.activation

    def forward(self, obs: Any, hidden_state: HiddenState | None = None) -> Any:
        latent, *state = self._features(obs, hidden_state)
        return (self.forward_head(latent), *state) if state else self.forward_head(latent)

    def extract_features(self, x: Any, hidden_state: HiddenState | None = None) -> Any:
        """The latent vector [batch, latent_dim], and with it the next state if recurrent."""
        if self.recurrent:
            return self.encoder(x, hidden_state)
        if hidden_state is not None:
            raise SettingError("A hidden state was given, but the network is not recurrent.")
        return self.encoder(x)

    def initialize_hidden_state(self, batch_size: int = 1) -> HiddenState:
        """The state of `batch_size` episodes that are about to start."""
        if not isinstance(self.encoder, Recurrent):
            raise SettingError("The network has no hidden state: build it with recurrent=True.")
        weight = self.encoder._output_block().layer.weight
        shapes = self.encoder._shapes(_checks.size("batch_size", batch_size))
        return {key: weight.new_zeros(shape) for key, shape in shapes.items()}

    def _features(self, x: Any, hidden_state: HiddenState | None = None) -> tuple[Any, ...]:
        """The latent vector, followed by the next state if there is one."""
        if hidden_state is None and not self.recurrent:
            return (self.extract_features(x),)
        return self.extract_features(x, hidden_state)

    def forward_head(self, latent: Tensor, *args: Any, **kwargs: Any) -> Any:
        return self.head_net(latent, *args, **kwargs)

    def build_network_head(self, net_config: Config | None = None) -> None:
        """Set `head_net`, usually with `create_mlp`."""
        raise NotImplementedError(f"{type(self).__name__} must define build_network_head().")

    def create_mlp(
        self, num_inputs: int, num_outputs: int, name: str, net_config: Config | None
    ) -> EvolvableMLP:
        """An MLP on this network's device, by default with one hidden layer of 32."""
        settings = _checks.settings("head_config", net_config, EvolvableMLP, PLACEMENT)
        if "hidden_size" not in settings:
            settings = {"hidden_size": [32], "min_mlp_nodes": 16} | settings
        mlp = EvolvableMLP(num_inputs, num_outputs, device=self.device, name=name, **settings)
        if mlp.random_seed is None:
            mlp.rng = self.rng
        return mlp

    def change_activation(self, activation: str, output: bool = False) -> None:
        """Swap every activation but the head's last, or with `output` that one too."""
        get_activation(activation)
        for name, child in self.modules().items():
            child.change_activation(activation, output or name == "encoder")

    @mutation(MutationType.NODE)
    def add_latent_node(self, numb_new_nodes: int | None = None) -> dict[str, int]:
        """Widen the latent vector, keeping the outputs. Past the limit, do nothing."""
        count = self._pick_step("numb_new_nodes", numb_new_nodes, LATENT_STEPS)
        if self.latent_dim + count <= self.max_latent_dim:
            self._resize_latent(self.latent_dim + count)
        return {"numb_new_nodes": count}

    @mutation(MutationType.NODE)
    def remove_latent_node(self, numb_new_nodes: int | None = None) -> dict[str, int]:
        """Drop the least used latent units. Past the limit, do nothing."""
        count = self._pick_step("numb_new_nodes", numb_new_nodes, LATENT_STEPS)
        if self.latent_dim - count >= self.min_latent_dim:
            self._resize_latent(self.latent_dim - count)
        return {"numb_new_nodes": count}

    def recreate_encoder(self) -> None:
        """Give the encoder `latent_dim` outputs, keeping the weights that overlap."""
        encoder: Any = self.encoder
        if encoder.num_outputs != self.latent_dim:
            encoder.num_outputs = self.latent_dim
            encoder.recreate_network()

    def recreate_network(self) -> None:
        """Follow a `latent_dim` that was set by hand. A head that is no MLP needs an override."""
        if not self._streams():
            super().recreate_network()
        for head in self._streams():
            head.num_inputs += self.latent_dim - self.encoder.num_outputs
            head.recreate_network()
        self.recreate_encoder()

    def _streams(self) -> list[EvolvableMLP]:
        """The head's MLPs, each of which reads the latent vector. None for another kind of head."""
        return [self.head_net] if isinstance(self.head_net, EvolvableMLP) else []

    def _resize_latent(self, new: int) -> None:
        old, networks = self.latent_dim, [self, *self._sharers]
        heads = [head for network in networks for head in network._streams()]
        readers = [Reader(split(head.model)[0].layer) for head in heads]
        for network in networks:
            network.latent_dim = new
        encoder: Any = self.encoder
        # A head that we cannot edit will keep its first columns, so the first units must stay.
        editable = new > old or all(network._streams() for network in networks)
        if hasattr(encoder, "_output_block") and editable:
            if new > old:
                _grow.widen(encoder._output_block(), readers, new - old)
            else:
                _shrink.narrow(encoder._output_block(), readers, old - new, self._last_features())
            encoder._refresh()
        else:
            self.recreate_encoder()
            for reader in readers:
                rearrange(reader.layer, "weight", (1, reader.positions(old, leading(old, new))))
        for head in heads:
            head._refresh()
        for network in self._sharers:
            network.recreate_network()

    def _probes_for(self, child: EvolvableModule) -> Tensor | None:
        encoder: Any = self.encoder
        space, inputs = self.observation_space, None
        if isinstance(encoder, EvolvableMLP) and not is_image(space):
            inputs = vector_probes(space)
        if child is encoder:
            return inputs
        if getattr(child, "num_inputs", None) != self.latent_dim:
            return None
        if inputs is not None:
            return encoder(inputs)
        if hasattr(encoder, "_output_block"):
            block = encoder._output_block()
            return block.finish(as_input(torch.randn(PROBES, block.width), block.layer))
        return None

    def _last_features(self) -> Tensor | None:
        """Probe inputs for the encoder's last layer, where good ones can be made."""
        if (inputs := self._probes_for(self.encoder)) is None:
            return None
        blocks = split(self.encoder.model)
        return through(blocks[:-1], as_input(inputs, blocks[0].layer))
