"""A module's settings as dataclasses. A plain dict works wherever one of these does."""

from collections.abc import ItemsView, KeysView, Mapping, ValuesView
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Self

import yaml
from torch import Tensor

from agilerl.errors import unknown_name

__all__ = [
    "CnnNetConfig",
    "LstmNetConfig",
    "MlpNetConfig",
    "MultiInputNetConfig",
    "NetConfig",
    "SimBaNetConfig",
]


@dataclass
class NetConfig:
    """Settings that can also be read as a dict, and unpacked with `**`."""

    @classmethod
    def from_dict(cls, config: Mapping[str, Any]) -> Self:
        valid = [entry.name for entry in fields(cls)]
        for key in config:
            if key not in valid:
                raise unknown_name(f"{cls.__name__} setting", key, valid)
        return cls(**config)

    @classmethod
    def from_yaml(cls, path: str | Path) -> Self:
        """Read the file's `NET_CONFIG` section, or the whole file if it has none."""
        config = yaml.safe_load(Path(path).read_bytes())
        return cls.from_dict(config.get("NET_CONFIG", config))

    def __getitem__(self, key: str) -> Any:
        return vars(self)[key]

    def __setitem__(self, key: str, value: Any) -> None:
        setattr(self, key, value)

    def __contains__(self, key: str) -> bool:
        return key in vars(self)

    def get(self, key: str, default: Any = None) -> Any:
        return vars(self).get(key, default)

    def pop(self, key: str, default: Any = None) -> Any:
        return vars(self).pop(key, default)

    def keys(self) -> KeysView[str]:
        return vars(self).keys()

    def values(self) -> ValuesView[Any]:
        return vars(self).values()

    def items(self) -> ItemsView[str, Any]:
        return vars(self).items()


@dataclass
class MlpNetConfig(NetConfig):
    """Settings of an `EvolvableMLP`."""

    hidden_size: list[int]
    activation: str = "ReLU"
    output_activation: str | None = None
    min_hidden_layers: int = 1
    max_hidden_layers: int = 3
    min_mlp_nodes: int = 16
    max_mlp_nodes: int = 500
    layer_norm: bool = True
    output_vanish: bool = True
    output_layernorm: bool = False
    init_layers: bool = True
    noisy: bool = False
    noise_std: float = 0.5


@dataclass
class CnnNetConfig(NetConfig):
    """Settings of an `EvolvableCNN`."""

    channel_size: list[int]
    kernel_size: list[int | tuple[int, ...]]
    stride_size: list[int]
    sample_input: Tensor | None = None
    activation: str = "ReLU"
    output_activation: str | None = None
    block_type: str = "Conv2d"
    min_hidden_layers: int = 1
    max_hidden_layers: int = 6
    min_channel_size: int = 16
    max_channel_size: int = 256
    layer_norm: bool = False
    init_layers: bool = True


@dataclass
class SimBaNetConfig(NetConfig):
    """Settings of an `EvolvableSimBa`."""

    hidden_size: int
    num_blocks: int
    output_activation: str | None = None
    min_blocks: int = 1
    max_blocks: int = 4
    min_mlp_nodes: int = 16
    max_mlp_nodes: int = 500


@dataclass
class LstmNetConfig(NetConfig):
    """Settings of an `EvolvableLSTM`."""

    hidden_state_size: int
    num_layers: int = 1
    min_hidden_state_size: int = 16
    max_hidden_state_size: int = 500
    min_layers: int = 1
    max_layers: int = 4
    output_activation: str | None = None
    dropout: float = 0.0


@dataclass
class MultiInputNetConfig(NetConfig):
    """Settings of an `EvolvableMultiInput`."""

    latent_dim: int = 16
    min_latent_dim: int = 8
    max_latent_dim: int = 128
    vector_space_mlp: bool = False
    output_activation: str | None = None
    cnn_config: CnnNetConfig | dict[str, Any] | None = None
    mlp_config: MlpNetConfig | dict[str, Any] | None = None
    init_dicts: dict[str, dict[str, Any]] = field(default_factory=dict)
