"""On-policy experience for a whole cohort."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from agilerl.errors import SettingError
from agilerl.losses._policy import generalised_advantages
from agilerl.spaces._actions import from_space, mask_array
from agilerl.spaces._observations import ObservationCodec, as_tensor, map_tree


@dataclass
class Rollout:
    """Every tensor is [member, time, env, ...]. Rows past a member's length are not valid."""

    lengths: list[int]
    obs: Any
    action: Tensor  # as the policy gives it: counted from zero, flat and unclipped
    mask: Tensor | None
    log_prob: Tensor
    value: Tensor
    next_value: Tensor  # of the true next observation
    reward: Tensor
    terminated: Tensor
    truncated: Tensor
    valid: Tensor
    next_obs: Any = None
    past: Any = None  # a `Past`, if the members are recurrent

    @property
    def num_envs(self) -> int:
        return self.reward.shape[2]

    def advantages(self, gamma: Tensor, gae_lambda: Tensor) -> Tensor:
        ended = self.terminated | self.truncated | ~self.valid
        ended[:, :-1] |= ~self.valid[:, 1:]
        return generalised_advantages(
            self.reward, self.value, self.next_value, self.terminated, ended, gamma, gae_lambda
        )

    def rows(self, gamma: Tensor, gae_lambda: Tensor) -> dict[str, Any]:
        """What an update needs, as [member, time * env, ...]."""
        advantage = self.advantages(gamma, gae_lambda)
        rows = {
            "obs": self.obs,
            "action": self.action,
            "log_prob": self.log_prob,
            "advantage": advantage,
            "return": advantage + self.value,
            "valid": self.valid,
            **({} if self.mask is None else {"mask": self.mask}),
        }
        return map_tree(lambda tensor: tensor.flatten(1, 2), rows)

    @classmethod
    def from_steps(
        cls,
        experiences: Sequence[Any],
        codec: ObservationCodec,
        action_space: spaces.Space,
        value_of: Callable[[Any], Tensor],
        *,
        valid: Any,
        truncated: Any,
        action_masks: Any,
    ) -> Self:
        """One member's rollout, from a script's lists with an entry for each step.

        `dones[t]` says that the step before t ended an episode, and `next_done` that the last one
        did. Where `truncated[t]` says that step t ended it by a time limit alone, it bootstraps
        from the next value: under next-step autoreset, that is the final observation's.
        """
        if len(experiences) != 8 or len({len(part) for part in experiences[1:6]}) != 1:
            raise SettingError(
                "A rollout is (obs, actions, log_probs, rewards, dones, values, next_obs, "
                "next_done), where the first six have one entry for each step."
            )
        obs, actions, log_probs, rewards, dones, values, next_obs, next_done = experiences
        if not len(rewards):
            raise SettingError("The rollout has no steps to learn from.")
        last_value = value_of(next_obs)
        shape = (1, len(rewards), last_value.shape[1])

        def stacked(steps: Any, *trailing: int) -> Tensor:
            arrays = [step.detach().cpu() if torch.is_tensor(step) else step for step in steps]
            flat = np.concatenate([np.ravel(array) for array in arrays])
            return as_tensor(flat, codec.device).reshape(
                *shape[:1], len(arrays), shape[2], *trailing
            )

        if isinstance(obs, list):
            obs = map_tree(lambda *steps: torch.cat(steps), *(codec.rows(step) for step in obs))
        ended, value = stacked([*dones[1:], next_done]) != 0, stacked(values).float()
        cut = torch.zeros_like(ended) if truncated is None else stacked(truncated) != 0
        return cls(
            lengths=[shape[1]],
            obs=map_tree(lambda rows: rows.unflatten(0, shape), codec.rows(obs)),
            action=from_space(action_space, stacked(actions, -1), *shape),
            mask=None
            if action_masks is None
            else stacked([mask_array(action_space, m) for m in action_masks], -1),
            log_prob=stacked(log_probs).float(),
            value=value,
            next_value=torch.cat([value[:, 1:], last_value[:, None]], dim=1),
            reward=stacked(rewards).float(),
            terminated=ended & ~cut,
            truncated=cut,
            valid=torch.ones_like(ended) if valid is None else stacked(valid) != 0,
        )
