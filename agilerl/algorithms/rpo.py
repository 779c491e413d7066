"""Robust policy optimisation (arXiv:2212.07536)."""

from typing import Any, ClassVar

import torch
from gymnasium import spaces
from torch import Tensor

from agilerl.algorithms.core._settings import NON_NEGATIVE
from agilerl.algorithms.ppo import PPO
from agilerl.cohort._cohort import Cohort
from agilerl.spaces._actions import check_action_space
from agilerl.spaces._distributions import Distribution

__all__ = ["RPO"]


class RPO(PPO):
    """PPO whose updates jitter the policy's mean, which keeps its entropy up. For Box actions.

    Args:
        rpo_alpha: The jitter is uniform, up to this far either way.
        *args, **settings: As for `PPO`.
    """

    _DOMAINS: ClassVar = PPO._DOMAINS | {"rpo_alpha": NON_NEGATIVE}

    rpo_alpha: float

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        *args: Any,
        rpo_alpha: float = 0.5,
        **settings: Any,
    ) -> None:
        check_action_space(action_space, "RPO", (spaces.Box,))
        self._add_settings(rpo_alpha=rpo_alpha)
        super().__init__(observation_space, action_space, *args, **settings)
        self.algo = "RPO"

    @staticmethod
    def _policy(cohort: Cohort, outputs: Tensor, mask: Tensor | None) -> Distribution:
        if torch.is_grad_enabled():  # in an update, and never in acting
            alpha = cohort.setting("rpo_alpha")[:, None, None]
            outputs = outputs + alpha * (2 * torch.rand_like(outputs) - 1)
        return PPO._policy(cohort, outputs, mask)
