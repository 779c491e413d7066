"""Networks that value actions."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from agilerl.errors import SettingError
from agilerl.modules._checks import Config
from agilerl.modules.base import Device, EvolvableModule
from agilerl.networks.base import EncoderClass, EvolvableNetwork
from agilerl.networks.distributional import RainbowQNetwork
from agilerl.spaces._actions import check_action_space
from agilerl.spaces._observations import as_tensor, encoded_size, is_image

__all__ = ["ContinuousQNetwork", "QNetwork", "RainbowQNetwork"]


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


class ContinuousQNetwork(EvolvableNetwork):
    """Maps observations and actions to their values, [batch, 1].

    The actions follow the latent vector into the head. A layer norm there would hide the size of
    the observation from it, so an MLP encoder has none unless `encoder_config` asks. With
    `actions_at_input`, they follow a vector observation into the encoder instead.
    """

    supported_spaces = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)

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
        *,
        actions_at_input: bool = False,
    ) -> None:
        check_action_space(action_space, type(self).__name__, self.supported_spaces)
        if recurrent:
            raise SettingError("A ContinuousQNetwork cannot be recurrent. Leave `recurrent` out.")
        seen, num_actions = observation_space, spaces.flatdim(action_space)
        if actions_at_input:
            if not _is_vector(observation_space):
                raise SettingError(
                    f"actions_at_input needs a vector observation, not {observation_space}."
                )
            seen = spaces.Box(-np.inf, np.inf, (encoded_size(observation_space) + num_actions,))
        super().__init__(
            seen,
            encoder_cls,
            _without_layer_norm(observation_space, encoder_config, encoder_cls, simba),
            action_space=action_space,
            min_latent_dim=min_latent_dim,
            max_latent_dim=max_latent_dim,
            latent_dim=latent_dim,
            simba=simba,
            device=device,
            random_seed=random_seed,
        )
        self.observation_space = observation_space
        self.num_actions, self.actions_at_input = num_actions, actions_at_input
        self.build_network_head(head_config)

    def build_network_head(self, net_config: Config | None = None) -> None:
        inputs = self.latent_dim + (0 if self.actions_at_input else self.num_actions)
        self.head_net = self.create_mlp(inputs, 1, "value", net_config)

    def forward(self, obs: Any, actions: Any) -> Tensor:  # type: ignore[override]
        weight = next(self.head_net.parameters())
        actions = as_tensor(actions).to(weight).reshape(-1, self.num_actions)
        if self.actions_at_input:
            obs = as_tensor(obs).to(weight).reshape(len(actions), -1)
            return self.forward_head(self.extract_features(torch.cat([obs, actions], 1)))
        return self.forward_head(torch.cat([self.extract_features(obs), actions], 1))

    def _probes_for(self, child: EvolvableModule) -> Tensor | None:
        def with_actions(x: Tensor) -> Tensor:
            return torch.cat([x, (2 * torch.rand(len(x), self.num_actions) - 1).to(x)], 1)

        if (inputs := super()._probes_for(self.encoder)) is None:
            return None
        inputs = with_actions(inputs) if self.actions_at_input else inputs
        if child is self.encoder:
            return inputs
        return self.encoder(inputs) if self.actions_at_input else with_actions(self.encoder(inputs))


def _is_vector(space: spaces.Space) -> bool:
    return not (isinstance(space, (spaces.Dict, spaces.Tuple)) or is_image(space))


def _without_layer_norm(
    space: spaces.Space, config: Config | None, encoder_cls: EncoderClass, simba: bool
) -> Config | None:
    """An encoder's settings, in which an MLP has no layer norm unless they say so."""
    is_mlp = _is_vector(space) and encoder_cls is None and not simba
    if is_mlp and (config is None or isinstance(config, dict)):
        return {"layer_norm": False} | (config or {})
    return config
