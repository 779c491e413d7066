"""Deep deterministic policy gradient (arXiv:1509.02971)."""

import copy
from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium import spaces
from torch import nn

from agilerl.algorithms._deterministic import DeterministicPolicyGradient
from agilerl.algorithms.core._actor_critic import TrainsOwn
from agilerl.algorithms.core.registry import HyperparameterConfig
from agilerl.networks.actors import DeterministicActor
from agilerl.spaces._actions import check_action_space

__all__ = ["DDPG"]


class DDPG(DeterministicPolicyGradient):
    """Learns an action's value from replayed transitions, and a policy that climbs that value.

    Args:
        O_U_noise: Explore with Ornstein-Uhlenbeck noise, or else with Gaussian noise.
        expl_noise, mean_noise: The noise's scale and mean, where actions span [-1, 1].
        vect_noise_dim: How many environments `action_noise` is for.
        theta, dt: How hard Ornstein-Uhlenbeck noise is pulled to its mean, and its time step.
        batch_size: Transitions in each update.
        lr_actor, lr_critic: Adam's learning rates.
        learn_step: Environment steps between updates, in the built-in loop.
        gamma: The discount.
        tau: How far the target networks move towards the online ones when the actor learns.
        normalize_images: Scale images to [0, 1] by their space's bounds.
        policy_freq: Updates of the critic for each of the actor.
        actor_network: A DeterministicActor, or any module that gives actions in [-1, 1].
        critic_network: A ContinuousQNetwork, or any module from observations and actions to values.
        share_encoders: The actor reads the encoder that the critic trains, if their shapes match.
        policy_noise, noise_clip: The scale and the limit of the noise on a target's action.
        adam_eps: The term that Adam adds to its denominator.
        backend: "auto", or one of "fused", "graphs", "eager" and "modules".
        precision: Of the networks' arithmetic: "float32", "tf32" or "bf16".
    """

    _CRITICS: ClassVar = {"critic": "critic_target"}
    _TARGETS: ClassVar = {"critic_target": "critic", "actor_target": "actor"}
    _OPTIMIZERS: ClassVar = {
        "critic_optimizer": TrainsOwn("lr_critic", "critic"),
        "actor_optimizer": TrainsOwn("lr_actor", "actor"),
    }

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        O_U_noise: bool = True,
        expl_noise: float | np.ndarray = 0.1,
        vect_noise_dim: int = 1,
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
        tau: float = 1e-3,
        normalize_images: bool = True,
        mut: str | None = None,
        policy_freq: int = 2,
        actor_network: nn.Module | None = None,
        critic_network: nn.Module | None = None,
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
        check_action_space(action_space, "DDPG", (spaces.Box,), bounded=True)
        super().__init__(
            observation_space, action_space, index, hp_config, device, accelerator, name="DDPG"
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
        self._build(DeterministicActor, actor_network, [critic_network])
