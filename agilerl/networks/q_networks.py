"""Networks that value actions."""

from gymnasium import spaces

from agilerl.modules._checks import Config
from agilerl.modules.base import Device
from agilerl.networks.base import EncoderClass, EvolvableNetwork
from agilerl.spaces._actions import check_action_space

__all__ = ["QNetwork"]


class QNetwork(EvolvableNetwork):
    """Maps observations to a value for each discrete action, [batch, flatdim(action_space)]."""

    supported_spaces = (spaces.Discrete, spaces.MultiDiscrete)

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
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
    ) -> None:
        check_action_space(action_space, type(self).__name__, self.supported_spaces)
        super().__init__(
            observation_space,
            encoder_cls,
            encoder_config,
            action_space=action_space,
            min_latent_dim=min_latent_dim,
            max_latent_dim=max_latent_dim,
            latent_dim=latent_dim,
            simba=simba,
            recurrent=recurrent,
            device=device,
            random_seed=random_seed,
        )
        self.num_actions = spaces.flatdim(action_space)
        self.build_network_head(head_config)

    def build_network_head(self, net_config: Config | None = None) -> None:
        self.head_net = self.create_mlp(self.latent_dim, self.num_actions, "value", net_config)
