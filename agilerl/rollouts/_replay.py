"""Between a cohort and a replay buffer, whose own `add` and `sample` a subclass may override."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
from torch import Tensor

from agilerl.cohort._cohort import Cohort
from agilerl.cohort._schedule import Schedule
from agilerl.cohort._stackable import is_library_method
from agilerl.components._tensordict import tensor_dict
from agilerl.components.replay_buffer import ReplayBuffer, flatten, nest
from agilerl.spaces._observations import as_tensor, map_tree
from agilerl.vector._lanes import Step, channels_first


def remember(memory: ReplayBuffer, obs: Any, action: np.ndarray, step: Step, swap: bool) -> None:
    """Add every lane's transition, and no reset step. They stay on the host until they are kept."""
    both = obs, step.next_obs
    obs, next_obs = map_tree(channels_first, both) if swap else both
    row = {
        "obs": obs,
        "action": action.astype(np.float32),
        "next_obs": next_obs,
        "reward": step.reward.astype(np.float32),
        "done": step.terminated.astype(np.float32),
        "next_action_mask": step.next_mask,
    }
    fields = {key: rows.flatten(0, 1) for key, rows in flatten(row)}
    if not (valid := step.valid.reshape(-1)).all():
        index = as_tensor(np.flatnonzero(valid))
        fields = {key: rows[index] for key, rows in fields.items()}
    if is_library_method(memory, "add"):
        memory._add(fields)
    elif valid.any():
        memory.add(tensor_dict(nest(fields), [int(valid.sum())], memory.device))


def replay(memory: ReplayBuffer, cohort: Cohort, owed: Sequence[int]) -> dict[str, Tensor]:
    """The updates that each member owes, each on a batch of its own. Returns the summed losses."""
    lead = cohort.lead
    if not any(owed):
        return {}
    if len(cohort) == 1 and (lead._why_alone() or not is_library_method(memory, "sample")):
        losses = [lead.learn(memory.sample(lead.batch_size)) for _ in range(owed[0])]
        total = sum(float(loss) if isinstance(loss, Real) else np.nan for loss in losses)
        return {"loss": as_tensor([total], cohort.device)}
    batches = [
        memory._draw(min(member.batch_size, len(memory)), count)
        for member, count in zip(cohort.members, owed, strict=True)
    ]
    return lead._replay(cohort, nest(memory._fields), Schedule.of(batches))
