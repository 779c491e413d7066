"""A step of experience, in the form that scripts hand to a replay buffer."""

from collections.abc import Mapping
from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase, tensorclass

from agilerl.spaces._observations import as_tensor

__all__ = ["Transition", "to_tensordict"]


def to_tensordict(data: Any, dtype: torch.dtype = torch.float32) -> Any:
    """A Dict or Tuple observation as a TensorDict. Tuples get the keys `tuple_obs_<i>`.

    Floating-point entries become `dtype`; integer ones, such as images, keep their type.
    """
    if isinstance(data, tuple):
        data = {f"tuple_obs_{i}": part for i, part in enumerate(data)}
    if isinstance(data, (Mapping, TensorDictBase)):
        parts = {key: to_tensordict(part, dtype) for key, part in data.items()}
        return TensorDict(parts, batch_size=getattr(data, "batch_size", None))
    tensor = as_tensor(data)
    return tensor.to(dtype) if tensor.is_floating_point() else tensor


@tensorclass
class Transition:
    """One step of one environment, or of several along a leading axis.

    `done` means terminated: it is the only flag that stops the bootstrap. The rest are optional.
    A buffer drops the rows where `valid` is false, such as autoreset steps. `truncated` marks time
    limits. `next_action_mask` keeps illegal actions out of the target.
    """

    obs: Any
    action: Any
    next_obs: Any
    reward: Any
    done: Any
    valid: Any = None
    truncated: Any = None
    next_action_mask: Any = None

    def __post_init__(self) -> None:
        self.obs, self.next_obs = to_tensordict(self.obs), to_tensordict(self.next_obs)
        for name in "action", "reward", "done", "valid", "truncated", "next_action_mask":
            if (value := getattr(self, name)) is not None:
                tensor = as_tensor(value).float()
                setattr(self, name, tensor if tensor.ndim else tensor[None])
