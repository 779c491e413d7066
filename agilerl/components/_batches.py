"""Replayed transitions, in the form that an update takes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from gymnasium import spaces
from torch import Tensor

from agilerl.components._fields import Fields, flatten, nest
from agilerl.errors import SettingError
from agilerl.spaces._actions import from_space
from agilerl.spaces._observations import ObservationCodec, map_tree

_REQUIRED = ("obs", "action", "reward", "next_obs", "done")
_EXTRA = ("weights", "discount")
_N_STEP = ("reward", "next_obs", "done", "discount", "next_action_mask")


@dataclass
class ReplayBatch:
    """Tensors [member, row, ...] on the agent's device."""

    obs: Any
    action: Tensor  # counted from zero, and flat
    reward: Tensor
    next_obs: Any
    terminated: Tensor
    next_mask: Tensor | None
    weights: Tensor | None = None  # of prioritised rows
    discount: Tensor | None = None  # of n-step rows: gamma to the power of their steps

    def encoded(self, encode: Callable[[Any], Any]) -> Self:
        return replace(self, obs=encode(self.obs), next_obs=encode(self.next_obs))

    def columns(self) -> tuple[Any, ...]:
        """A cohort of one's batch, as the arguments of AgileRL's `update`."""
        obs, next_obs = map_tree(lambda t: t[0], (self.obs, self.next_obs))
        return obs, self.action.T.float(), self.reward.T, next_obs, self.terminated.T.float()

    @classmethod
    def from_columns(
        cls, obs: Any, action: Tensor, reward: Tensor, next_obs: Any, done: Tensor
    ) -> Self:
        obs, next_obs = map_tree(lambda t: t[None], (obs, next_obs))
        action, reward, done = (column.reshape(1, -1) for column in (action, reward, done))
        return cls(obs, action.long(), reward, next_obs, done != 0, None)

    @classmethod
    def of_cohort(
        cls, fields: dict[str, Any], codec: ObservationCodec, action_space: spaces.Space
    ) -> Self:
        """From a buffer's fields, gathered as [member, row, ...]."""
        shape = fields["reward"].shape[:2]

        def observations(name: str) -> Any:
            return map_tree(lambda rows: rows.unflatten(0, shape), codec.rows(fields[name]))

        mask = fields.get("next_action_mask")
        if mask is not None:
            mask = mask.reshape(*shape, -1) != 0
            mask = mask | ~mask.any(-1, keepdim=True)  # a final state may have no legal action
        return cls(
            observations("obs"),
            from_space(action_space, fields["action"], *shape),
            fields["reward"].reshape(shape).float(),
            observations("next_obs"),
            fields["done"].reshape(shape) != 0,
            mask,
            *(fields[name].reshape(shape).float() if name in fields else None for name in _EXTRA),
        )


def fields_of_one(
    experiences: Any, device: torch.device, n_experiences: Any = None
) -> dict[str, Any]:
    """What a script passes to `learn`, a sample or its five fields, as [member, row, ...].

    The same rows' n-step form goes under "n_step".
    """
    fields = _checked(experiences)
    if n_experiences is not None:
        ahead, rows = _checked(n_experiences), len(fields["reward",])
        if (count := len(ahead["reward",])) != rows:
            raise SettingError(f"The batch has {rows} rows, but its n-step batch has {count}.")
        fields |= {("n_step", *key): part for key, part in ahead.items() if key[0] in _N_STEP}
    fields.pop(("idxs",), None)
    if ("weights",) in fields:
        fields["weights",] = fields["weights",].reshape(-1)
    if (valid := fields.pop(("valid",), None)) is not None:
        fields = {key: rows[valid.reshape(-1) != 0] for key, rows in fields.items()}
    return nest({key: rows.unsqueeze(0).to(device) for key, rows in fields.items()})


def _checked(experiences: Any) -> Fields:
    if isinstance(experiences, (tuple, list)) and len(experiences) == len(_REQUIRED):
        experiences = dict(zip(_REQUIRED, experiences, strict=True))
    fields = dict(flatten(experiences))
    if missing := [name for name in _REQUIRED if not any(key[:1] == (name,) for key in fields)]:
        raise SettingError(f"The batch has no {', '.join(missing)}.")
    return fields
