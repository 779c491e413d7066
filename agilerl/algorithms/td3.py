"""Twin delayed deep deterministic policy gradient (arXiv:1802.09477)."""

import copy
from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium import spaces
from torch import nn

from agilerl.algorithms._deterministic import DeterministicPolicyGradient
from agilerl.algorithms.core._actor_critic import TWIN_OPTIMIZERS
from agilerl.algorithms.core.registry import HyperparameterConfig
from agilerl.networks.actors import DeterministicActor
from agilerl.spaces._actions import check_action_space

__all__ = ["TD3"]


class TD3(DeterministicPolicyGradient):
    """DDPG with two critics, which both learn from the lower of their targets' values.

    The arguments are `DDPG`'s, but `critic_networks` is a list of two, and `vect_noise_dim` comes
    before `expl_noise`.
    """

    _CRITICS: ClassVar = {"critic_1": "critic_target_1", "critic_2": "critic_target_2"}
    _TARGETS: ClassVar = {
        "critic_target_1": "critic_1",
        "critic_target_2": "critic_2",
        "actor_target": "actor",
    }
    _OPTIMIZERS: ClassVar = TWIN_OPTIMIZERS

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        O_U_noise: bool = True,
        vect_noise_dim: int = 1,
        expl_noise: float | np.ndarray = 0.1,
        mean_noise: float | np.ndarray = 0.0,
        theta: float = 0.15,
        dt: float = 0.01,
        index: int = 0,
        hp_config: HyperparameterConfig | None = None,
        net_config: dict[str, Any] | None = None,
        batch_size: int = 64,
        lr_actor: float = 1e-4,
        lr_critic: float = 1e-3,
        learn_step: int = 5,
        gamma: float = 0.99,
        tau: float = 5e-3,
        normalize_images: bool = True,
        mut: str | None = None,
        policy_freq: int = 2,
        actor_network: nn.Module | None = None,
        critic_networks: list[nn.Module] | None = None,
        share_encoders: bool = False,
        device: str | torch.device = "cpu",
        accelerator: Any = None,
        wrap: bool = True,
        *,
        policy_noise: float = 0.2,
        noise_clip: float = 0.5,
        adam_eps: float = 1e-8,
        backend: str = "auto",
        precision: str = "float32",
    ) -> None:
        check_action_space(action_space, "TD3", (spaces.Box,), bounded=True)
        super().__init__(
            observation_space, action_space, index, hp_config, device, accelerator, name="TD3"
        )
        self._configure(
            backend,
            precision,
            wrap,
            O_U_noise=O_U_noise,
            expl_noise=expl_noise,
            vect_noise_dim=vect_noise_dim,
            mean_noise=mean_noise,
            theta=theta,
            dt=dt,
            batch_size=batch_size,
            lr_actor=lr_actor,
            lr_critic=lr_critic,
            learn_step=learn_step,
            gamma=gamma,
            tau=tau,
            normalize_images=normalize_images,
            policy_freq=policy_freq,
            share_encoders=share_encoders,
            policy_noise=policy_noise,
            noise_clip=noise_clip,
            adam_eps=adam_eps,
        )
        self.mut, self.net_config = mut, copy.deepcopy(net_config)
        self._start_noise()
        self._build(DeterministicActor, actor_network, critic_networks)
