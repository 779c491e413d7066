"""Networks that choose actions."""

import warnings
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from agilerl.errors import SettingError
from agilerl.modules import _checks
from agilerl.modules._checks import Config
from agilerl.modules.activations import get_activation
from agilerl.modules.base import PLACEMENT, Device
from agilerl.modules.mlp import EvolvableMLP
from agilerl.networks.base import EncoderClass, EvolvableNetwork
from agilerl.spaces._actions import ACTION_SPACES, check_action_space, mask_rows
from agilerl.spaces._distributions import Distribution, distribution
from agilerl.spaces._observations import as_tensor

__all__ = ["DeterministicActor", "SquashedGaussianActor", "StochasticActor"]

#: The activations whose outputs are bounded, and those bounds.
_RANGES = {
    **dict.fromkeys(("Tanh", "Softsign"), (-1.0, 1.0)),
    **dict.fromkeys(("Sigmoid", "Softmax", "GumbelSoftmax"), (0.0, 1.0)),
}


class DeterministicActor(EvolvableNetwork):
    """Maps observations to flat actions in the range of `output_activation`.

    That is Tanh for a Box and GumbelSoftmax for a Discrete space, unless `head_config` names
    another with a bounded range. `rescale_action` takes such actions to the space's bounds.
    """

    supported_spaces = (spaces.Box, spaces.Discrete)
    action_space: spaces.Space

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
        encoder_name: str = "encoder",
    ) -> None:
        check_action_space(action_space, type(self).__name__, self.supported_spaces)
        if recurrent:
            raise SettingError("A DeterministicActor cannot be recurrent. Leave `recurrent` out.")
        super().__init__(
            observation_space,
            encoder_cls,
            encoder_config,
            encoder_name,
            action_space,
            min_latent_dim=min_latent_dim,
            max_latent_dim=max_latent_dim,
            latent_dim=latent_dim,
            simba=simba,
            device=device,
            random_seed=random_seed,
        )
        self.output_size = spaces.flatdim(action_space)
        self.build_network_head(head_config)

    @property
    def output_activation(self) -> str | None:
        return self.head_net.output_activation

    @property
    def action_low(self) -> Tensor | None:
        return _bound(self.action_space, "low")

    @property
    def action_high(self) -> Tensor | None:
        return _bound(self.action_space, "high")

    def build_network_head(self, net_config: Config | None = None) -> None:
        settings = _checks.settings("head_config", net_config, EvolvableMLP, PLACEMENT)
        usual = "Tanh" if isinstance(self.action_space, spaces.Box) else "GumbelSoftmax"
        if (asked := settings.get("output_activation")) not in _RANGES:
            if asked is not None:
                get_activation(asked)
                warnings.warn(f"{asked} does not bound actions, so {usual} is used.", stacklevel=2)
            settings["output_activation"] = usual
        self.head_net = self.create_mlp(self.latent_dim, self.output_size, "actor", settings)

    @staticmethod
    def rescale_action(action: Any, low: Any, high: Any, output_activation: str | None) -> Any:
        """A tensor or array of actions, from the activation's range to [low, high].

        Where either range is not finite, an action stays as it is.
        """
        if output_activation not in _RANGES:
            return action
        (start, end), values = _RANGES[output_activation], as_tensor(action)
        low, high = (as_tensor(bound).to(values) for bound in (low, high))
        span = (high - low).nan_to_num(0, 0, 0)
        scaled = low + (values - start) / (end - start) * span
        scaled = scaled.where(low.isfinite() & high.isfinite(), values)
        return scaled if isinstance(action, Tensor) else scaled.numpy()


class SquashedGaussianActor(EvolvableNetwork):
    """SAC's policy for a Box: a Gaussian whose spread depends on the observation, through tanh.

    It gives [batch, 2 * action]: the means, and then the numbers that a tanh turns into log
    standard deviations between -5 and 2.
    """

    supported_spaces = (spaces.Box,)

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
        device: Device = "cpu",
        random_seed: int | None = None,
        encoder_name: str = "encoder",
    ) -> None:
        check_action_space(action_space, type(self).__name__, self.supported_spaces, bounded=True)
        super().__init__(
            observation_space,
            encoder_cls,
            encoder_config,
            encoder_name,
            action_space,
            min_latent_dim=min_latent_dim,
            max_latent_dim=max_latent_dim,
            latent_dim=latent_dim,
            simba=simba,
            device=device,
            random_seed=random_seed,
        )
        self.output_size = 2 * spaces.flatdim(action_space)
        self.build_network_head(head_config)

    def build_network_head(self, net_config: Config | None = None) -> None:
        self.head_net = self.create_mlp(self.latent_dim, self.output_size, "actor", net_config)
        if self.head_net.output_activation not in (None, "Identity"):
            raise SettingError(
                "A SquashedGaussianActor bounds its own samples. Leave output_activation out of "
                "its head_config."
            )


class StochasticActor(EvolvableNetwork):
    """A policy. `head_net` gives logits, or for a Box the means that go with `log_std`.

    Actions are flat, and discrete ones count from zero. `action_std_init` is where `log_std`
    starts. With `squash_output`, samples pass through tanh: `forward_head` leaves them in
    [-1, 1], and `forward` scales them to the space's bounds.
    """

    supported_spaces = ACTION_SPACES
    action_space: spaces.Space
    log_std: nn.Parameter | None

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        encoder_cls: EncoderClass = None,
        encoder_config: Config | None = None,
        head_config: Config | None = None,
        action_std_init: float = 0.0,
        squash_output: bool = False,
        min_latent_dim: int = 8,
        max_latent_dim: int = 128,
        latent_dim: int = 32,
        simba: bool = False,
        recurrent: bool = False,
        device: Device = "cpu",
        random_seed: int | None = None,
        encoder_name: str = "encoder",
    ) -> None:
        check_action_space(action_space, type(self).__name__, self.supported_spaces)
        continuous = isinstance(action_space, spaces.Box)
        if squash_output and not (
            isinstance(action_space, spaces.Box) and action_space.is_bounded()
        ):
            raise SettingError(
                f"squash_output needs a Box action space with finite bounds, not {action_space}."
            )
        super().__init__(
            observation_space,
            encoder_cls,
            encoder_config,
            encoder_name,
            action_space,
            min_latent_dim=min_latent_dim,
            max_latent_dim=max_latent_dim,
            latent_dim=latent_dim,
            simba=simba,
            recurrent=recurrent,
            device=device,
            random_seed=random_seed,
        )
        self.action_std_init, self.squash_output = action_std_init, squash_output
        self.output_size = spaces.flatdim(action_space)
        log_std = torch.full((1, self.output_size), float(action_std_init), device=device)
        self.register_parameter("log_std", nn.Parameter(log_std) if continuous else None)
        self.build_network_head(head_config)
        # What the last pass saw: the head's unmasked output, the mask, and whether it scaled.
        self.last_outputs: Tensor | None = None
        self._last_mask: Tensor | None = None
        self._last_scaled = False

    @property
    def action_low(self) -> Tensor | None:
        return self._bound("low")

    @property
    def action_high(self) -> Tensor | None:
        return self._bound("high")

    def _bound(self, side: str) -> Tensor | None:
        if self.log_std is None:
            return None
        return as_tensor(getattr(self.action_space, side)).to(self.log_std)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"last_outputs": None, "_last_mask": None}

    def build_network_head(self, net_config: Config | None = None) -> None:
        if hasattr(net_config, "items") and net_config and net_config.get("output_activation"):
            warnings.warn(
                "A StochasticActor's head gives logits or means, so its output_activation is "
                "left out. To bound actions, use squash_output.",
                stacklevel=2,
            )
            net_config = dict(net_config.items()) | {"output_activation": None}
        self.head_net = self.create_mlp(self.latent_dim, self.output_size, "actor", net_config)
        self.head_net._borrowed = self._parameters

    def change_activation(self, activation: str, output: bool = False) -> None:
        if output:
            raise SettingError("A StochasticActor's head has no output activation to change.")
        super().change_activation(activation)

    def forward(  # type: ignore[override]
        self, obs: Any, action_mask: Any = None, hidden_state: Any = None
    ) -> tuple[Any, ...]:
        """A sampled action, its log-probability, the entropy and, if recurrent, the next state."""
        latent, *state = self._features(obs, hidden_state)
        action, log_prob, entropy = self.forward_head(latent, action_mask)
        self._last_scaled = self.squash_output
        action = self.scale_action(action) if self.squash_output else action
        return action, log_prob, entropy, *state

    def forward_head(
        self, latent: Tensor, action_mask: Any = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """`forward` from the latent vector, without scaling a squashed action."""
        mask = mask_rows(self.action_space, action_mask, latent.device)
        vars(self).update(last_outputs=self.head_net(latent), _last_mask=mask, _last_scaled=False)
        policy = self._last_policy()
        action = policy.sample().detach()
        return action, policy.log_prob(action), policy.entropy()

    def action_log_prob(self, action: Any) -> Tensor:
        """The log-probability of `action` under the last pass, in the units that pass returned."""
        policy = self._last_policy()
        assert self.last_outputs is not None
        rows = len(self.last_outputs)
        shape = (rows,) if isinstance(self.action_space, spaces.Discrete) else (rows, -1)
        action = as_tensor(action).to(self.last_outputs).reshape(shape)
        if self._last_scaled:
            low, span = self._bounds(action)
            action = 2 * (action - low) / span.where(span > 0, 1) - 1
        return policy.log_prob(action)

    def action_entropy(self) -> Tensor:
        """The entropy of the last pass's policy."""
        return self._last_policy().entropy()

    def scale_action(self, action: Any) -> Any:
        """A flat action in [-1, 1], as a tensor or an array, scaled to the space's bounds."""
        values = as_tensor(action)
        low, span = self._bounds(values)
        scaled = low + 0.5 * (values + 1) * span
        return scaled if isinstance(action, Tensor) else scaled.numpy()

    def _bounds(self, like: Tensor) -> tuple[Tensor, Tensor]:
        space = self.action_space
        if not (isinstance(space, spaces.Box) and space.is_bounded()):
            raise SettingError(f"Only a Box with finite bounds can be scaled to, not {space}.")
        low, high = (as_tensor(np.ravel(bound)).to(like) for bound in (space.low, space.high))
        return low, high - low

    def _last_policy(self) -> Distribution:
        if self.last_outputs is None:
            raise RuntimeError("The actor has no policy yet: call it on an observation first.")
        return distribution(
            self.action_space, self.last_outputs, self._last_mask, self.log_std, self.squash_output
        )


def _bound(space: spaces.Space, side: str) -> Tensor | None:
    is_box = isinstance(space, spaces.Box)
    return torch.tensor(getattr(space, side), dtype=torch.float32) if is_box else None
