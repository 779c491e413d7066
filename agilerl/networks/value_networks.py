"""Networks that value states."""

from typing import Any

from gymnasium import spaces
from torch import Tensor

from agilerl.modules._checks import Config
from agilerl.modules.base import Device
from agilerl.networks.base import EncoderClass, EvolvableNetwork

__all__ = ["ValueNetwork"]


class ValueNetwork(EvolvableNetwork):
    """Maps observations to their values, [batch, 1]. If recurrent, it also gives the next state."""

    def __init__(
        self,
        observation_space: spaces.Space,
        encoder_cls: EncoderClass = None,
        encoder_config: Config | None = None,
        head_config: Config | None = None,
        min_latent_dim: int = 8,
        max_latent_dim: int = 128,
        latent_dim: int = 32,
        simba: bool = False,
        recurrent: bool = False,
        device: Device = "cpu",
        random_seed: int | None = None,
        encoder_name: str = "encoder",
    ) -> None:
        super().__init__(
            observation_space,
            encoder_cls,
            encoder_config,
            encoder_name,
            min_latent_dim=min_latent_dim,
            max_latent_dim=max_latent_dim,
            latent_dim=latent_dim,
            simba=simba,
            recurrent=recurrent,
            device=device,
            random_seed=random_seed,
        )
        self.build_network_head(head_config)

    def build_network_head(self, net_config: Config | None = None) -> None:
        self.head_net = self.create_mlp(self.latent_dim, 1, "value", net_config)

    def forward(self, x: Any, hidden_state: dict[str, Tensor] | None = None) -> Any:
        return super().forward(x, hidden_state)
