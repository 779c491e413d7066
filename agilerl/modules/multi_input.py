"""The evolvable module for Dict and Tuple observations."""

import functools
from typing import Any

import torch
from gymnasium import spaces
from torch import Tensor, nn

from agilerl.errors import SettingError, unknown_name
from agilerl.modules import _checks, _grow, _shrink
from agilerl.modules._blocks import Block, Reader, as_input
from agilerl.modules._checks import Config
from agilerl.modules._origins import adopt
from agilerl.modules._stack import Stack
from agilerl.modules.activations import get_activation
from agilerl.modules.base import (
    PLACEMENT,
    Device,
    EvolvableModule,
    ModuleDict,
    MutationType,
    mutation,
    preserve_parameters,
)
from agilerl.modules.cnn import EvolvableCNN
from agilerl.modules.layers import FixedLayerNorm
from agilerl.modules.mlp import EvolvableMLP
from agilerl.spaces._observations import (
    Path,
    check_observation_space,
    encoded_size,
    image_shape,
    is_image,
    leaves,
    part_of,
)

__all__ = ["EvolvableMultiInput"]

LATENT_STEPS = (8, 16, 32)
_VECTOR_MLP = "vector_mlp"
_CNN = {"channel_size": [16, 16], "kernel_size": [3, 3], "stride_size": [1, 1]}
_MLP = {"hidden_size": [64, 64], "min_mlp_nodes": 16, "layer_norm": False, "output_vanish": False}


class EvolvableMultiInput(EvolvableModule):
    """A CNN for each image and the other parts side by side, joined by one linear layer.

    Each module in `feature_net` gives `latent_dim` features. With `vector_space_mlp`, the parts
    that are not images share an MLP. `init_dicts` holds settings for single modules, by their
    keys in `feature_net`, in place of `cnn_config` or `mlp_config`.
    """

    def __init__(
        self,
        observation_space: spaces.Dict | spaces.Tuple,
        num_outputs: int,
        latent_dim: int = 32,
        vector_space_mlp: bool = False,
        cnn_config: Config | None = None,
        mlp_config: Config | None = None,
        init_dicts: dict[str, dict[str, Any]] | None = None,
        output_activation: str | None = None,
        output_layernorm: bool = False,
        min_latent_dim: int = 8,
        max_latent_dim: int = 128,
        device: Device = "cpu",
        name: str = "multi_input",
        random_seed: int | None = None,
    ) -> None:
        super().__init__(device, random_seed)
        check_observation_space(observation_space)
        if not isinstance(observation_space, (spaces.Dict, spaces.Tuple)):
            raise SettingError(
                f"EvolvableMultiInput takes a Dict or Tuple space, not {observation_space}."
            )
        self.observation_space, self.name = observation_space, name
        self.num_outputs = _checks.size("num_outputs", num_outputs)
        self.latent_dim = _checks.size("latent_dim", latent_dim)
        self.min_latent_dim, self.max_latent_dim = _checks.limits(
            "latent_dim", min_latent_dim, max_latent_dim
        )
        self.vector_space_mlp = vector_space_mlp
        self.output_activation, self.output_layernorm = output_activation, output_layernorm
        self.cnn_config = _CNN | _checks.settings("cnn_config", cnn_config, EvolvableCNN, PLACEMENT)
        self.mlp_config = _checks.settings("mlp_config", mlp_config, EvolvableMLP, PLACEMENT)
        if "hidden_size" not in self.mlp_config:
            self.mlp_config = _MLP | self.mlp_config
        self.cnn_config.pop("sample_input", None)

        self.feature_net = ModuleDict(device=device)
        self._images: dict[str, Path] = {}
        self._vectors: list[tuple[Path, int]] = []
        self._build_features(init_dicts or {})
        self.final_dense = nn.Linear(self._feature_count(), self.num_outputs)
        self.final_layernorm = FixedLayerNorm(self.num_outputs) if output_layernorm else None
        self.output = get_activation(output_activation)
        self.rng = self.rng
        self.to(device)

    def forward(self, x: Any) -> Tensor:
        """[batch, num_outputs] from a dict or tuple of encoded parts, batched or not."""
        features = [
            self.feature_net[key](functools.reduce(part_of, path, x))
            for key, path in self._images.items()
        ]
        vectors = [
            as_input(functools.reduce(part_of, path, x), self.final_dense).reshape(-1, size)
            for path, size in self._vectors
        ]
        if _VECTOR_MLP in self.feature_net:
            vectors = [self.feature_net[_VECTOR_MLP](torch.cat(vectors, 1))]
        return self._output_block()(torch.cat(features + vectors, 1))

    @property
    def activation(self) -> str | None:
        return self.feature_net.activation

    @property
    def init_dicts(self) -> dict[str, dict[str, Any]]:
        return {key: net.net_config for key, net in self.feature_net.modules().items()}

    def change_activation(self, activation: str, output: bool = False) -> None:
        """Swap the feature nets' activations, and with `output` the output's too."""
        block, new = self._output_block(), get_activation(activation)
        self.feature_net.change_activation(activation, output=True)
        if output:
            block.swap_activation(new)
            self.output, self.output_activation = block.activation, activation

    @mutation(MutationType.NODE)
    def add_latent_node(self, numb_new_nodes: int | None = None) -> dict[str, int]:
        """Widen each feature net's output, keeping the outputs. Past the limit, do nothing."""
        count = self._pick_step("numb_new_nodes", numb_new_nodes, LATENT_STEPS)
        if self.feature_net and self.latent_dim + count <= self.max_latent_dim:
            for net, reader in self._readers():
                _grow.widen(net._output_block(), [reader], count)
                net._refresh()
            self.latent_dim += count
        return {"numb_new_nodes": count}

    @mutation(MutationType.NODE)
    def remove_latent_node(self, numb_new_nodes: int | None = None) -> dict[str, int]:
        """Drop each feature net's least used outputs. Past the limit, do nothing."""
        count = self._pick_step("numb_new_nodes", numb_new_nodes, LATENT_STEPS)
        if self.feature_net and self.latent_dim - count >= self.min_latent_dim:
            for net, reader in self._readers():
                _shrink.narrow(net._output_block(), [reader], count, None)
                net._refresh()
            self.latent_dim -= count
        return {"numb_new_nodes": count}

    def recreate_network(self) -> None:
        """Rebuild the layers if attributes were set by hand, keeping the weights that overlap."""
        for net, _ in self._readers():
            net.num_outputs = self.latent_dim
            net.recreate_network()
        old = self.final_dense
        if old.weight.shape != (self.num_outputs, self._feature_count()):
            new = nn.Linear(self._feature_count(), self.num_outputs)
            self.final_dense = preserve_parameters(old, new)
            if self.final_layernorm is not None:
                self.final_layernorm = adopt(FixedLayerNorm(self.num_outputs), old)

    def _build_features(self, init_dicts: dict[str, dict[str, Any]]) -> None:
        def add(key: str, cls: type[Stack], default: dict[str, Any], inputs: Any) -> None:
            own = _checks.settings(f"init_dicts[{key!r}]", init_dicts.get(key), cls, PLACEMENT)
            config = default | own
            if config.get("output_activation") is None:
                config["output_activation"] = config.get("activation", "ReLU")
            make: Any = cls
            self.feature_net[key] = make(inputs, self.latent_dim, name=key, **config)

        for path, part in leaves(self.observation_space):
            if not is_image(part):
                self._vectors.append((path, encoded_size(part)))
                continue
            key = "_".join(map(str, path)).replace(".", "_")
            while hasattr(self.feature_net, key) or key in ("", _VECTOR_MLP):
                key += "_"
            self._images[key] = path
            add(key, EvolvableCNN, self.cnn_config, image_shape(part))
        if self.vector_space_mlp and self._vectors:
            add(_VECTOR_MLP, EvolvableMLP, self.mlp_config, sum(n for _, n in self._vectors))
        for key in init_dicts:
            if key not in self.feature_net:
                raise unknown_name("key in init_dicts:", key, self.feature_net.keys())

    def _feature_count(self) -> int:
        raw = 0 if _VECTOR_MLP in self.feature_net else sum(size for _, size in self._vectors)
        return self.latent_dim * len(self.feature_net) + raw

    def _readers(self) -> list[tuple[Stack, Reader]]:
        """Each feature net and its columns, last first, so that a change moves none to come."""
        nets = [net for net in self.feature_net.values() if isinstance(net, Stack)]
        pairs = [(net, Reader(self.final_dense, i * self.latent_dim)) for i, net in enumerate(nets)]
        return pairs[::-1]

    def _output_block(self) -> Block:
        return Block(self.final_dense, self.final_layernorm, self.output)

    def _refresh(self) -> None:
        self.num_outputs = self.final_dense.out_features
