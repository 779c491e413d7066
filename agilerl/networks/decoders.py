"""Networks that give back what they saw."""

from agilerl.modules._checks import Config
from agilerl.networks.value_networks import ValueNetwork
from agilerl.spaces._observations import encoded_size

__all__ = ["ObservationDecoder"]


class ObservationDecoder(ValueNetwork):
    """Maps observations to a logit for each of their numbers, [batch, flatdim(space)]."""

    def build_network_head(self, net_config: Config | None = None) -> None:
        size = encoded_size(self.observation_space)
        self.head_net = self.create_mlp(self.latent_dim, size, "decoder", net_config)
