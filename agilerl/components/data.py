"""A step of experience, in the form that scripts hand to a replay buffer."""

from typing import Any

from tensordict import tensorclass

from agilerl.components._tensordict import to_tensordict
from agilerl.spaces._observations import as_tensor

__all__ = ["Transition", "to_tensordict"]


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
