"""Networks that give each action a distribution of returns, over a fixed support."""

from collections.abc import Sequence
from typing import Any

import torch
from gymnasium import spaces
from torch import Tensor

from agilerl.errors import SettingError
from agilerl.modules import _checks
from agilerl.modules._checks import Config
from agilerl.modules.base import PLACEMENT, Device
from agilerl.modules.dueling import DuelingMLP, dueling_logits
from agilerl.modules.mlp import EvolvableMLP
from agilerl.networks.base import EncoderClass, EvolvableNetwork
from agilerl.spaces._actions import check_action_space

__all__ = ["CategoricalQNetwork", "RainbowQNetwork"]


class CategoricalQNetwork(EvolvableNetwork):
    """Gives each discrete action a probability for each of the returns in `support`."""

    supported_spaces = (spaces.Discrete, spaces.MultiDiscrete)
    support: Tensor

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        support: Tensor | Sequence[float],
        encoder_cls: EncoderClass = None,
        encoder_config: Config | None = None,
        head_config: Config | None = None,
        min_latent_dim: int = 8,
        max_latent_dim: int = 128,
        latent_dim: int = 32,
        simba: bool = False,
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
            device=device,
            random_seed=random_seed,
        )
        returns = torch.as_tensor(support, dtype=torch.float32, device="cpu")
        if returns.ndim != 1 or len(returns) < 2:
            raise SettingError(f"support must be a vector of two or more returns, not {support!r}.")
        self._returns = returns.tolist()
        self.register_buffer("support", returns.to(device, copy=True), persistent=False)
        self.num_actions, self.num_atoms = spaces.flatdim(action_space), len(returns)
        self.build_network_head(head_config)

    def get_init_dict(self) -> dict[str, Any]:
        return super().get_init_dict() | {"support": list(self._returns)}

    def build_network_head(self, net_config: Config | None = None) -> None:
        outputs = self.num_actions * self.num_atoms
        self.head_net = self.create_mlp(self.latent_dim, outputs, "value", net_config)

    def forward(self, obs: Any, q: bool = True, log: bool = False) -> Tensor:  # type: ignore[override]
        """Expected returns [batch, action], or unless `q` probabilities [batch, action, atom].

        With `log`, it gives the logarithms of the probabilities.
        """
        return self.forward_head(self.extract_features(obs), q, log)

    def forward_head(self, latent: Tensor, q: bool = True, log: bool = False) -> Tensor:
        logits = self._logits(self.head_net(latent))
        if log:
            return logits.log_softmax(-1)
        return (logits.softmax(-1) * self.support).sum(-1) if q else logits.softmax(-1)

    def _logits(self, outputs: Tensor) -> Tensor:
        return outputs.unflatten(-1, (-1, self.num_atoms))


class RainbowQNetwork(CategoricalQNetwork):
    """A `CategoricalQNetwork` with a noisy dueling head, by default with one hidden layer of 64.

    `head_config` describes each of the two streams. They are always noisy, at the scale
    `noise_std`, and have no output activation.
    """

    head_net: DuelingMLP  # type: ignore[assignment]

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        support: Tensor | Sequence[float],
        num_atoms: int = 51,
        noise_std: float = 0.5,
        encoder_config: Config | None = None,
        head_config: Config | None = None,
        min_latent_dim: int = 8,
        max_latent_dim: int = 128,
        latent_dim: int = 32,
        device: Device = "cpu",
        random_seed: int | None = None,
        *,
        encoder_cls: EncoderClass = None,
        simba: bool = False,
    ) -> None:
        self.noise_std = noise_std
        super().__init__(
            observation_space,
            action_space,
            support,
            encoder_cls,
            encoder_config,
            head_config,
            min_latent_dim,
            max_latent_dim,
            latent_dim,
            simba,
            device,
            random_seed,
        )
        if num_atoms != self.num_atoms:
            raise SettingError(f"num_atoms is {num_atoms}, but support has {self.num_atoms} atoms.")

    def build_network_head(self, net_config: Config | None = None) -> None:
        settings = _checks.settings("head_config", net_config, EvolvableMLP, PLACEMENT)
        if "hidden_size" not in settings:
            settings = {"hidden_size": [64], "min_mlp_nodes": 16} | settings
        settings.setdefault("init_layers", False)
        settings |= {"noisy": True, "noise_std": self.noise_std, "output_activation": None}
        self.head_net = DuelingMLP(
            self.latent_dim, self.num_actions, self.num_atoms, self.device, **settings
        )
        if self.head_net.random_seed is None:
            self.head_net.rng = self.rng

    def _streams(self) -> list[EvolvableMLP]:
        return [self.head_net.value, self.head_net.advantage]

    def _logits(self, outputs: Tensor) -> Tensor:
        return dueling_logits(outputs, self.num_atoms)
