"""Returns over several steps (Sutton and Barto, section 7.1).

An n-step row has the discounted sum of the rewards, what its last step led to, and `discount`:
gamma to the power of the steps that it really spans.
"""

from collections import deque
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from agilerl.components._fields import Fields, count_rows, select, with_defaults
from agilerl.components._ring import Ring
from agilerl.spaces._observations import as_tensor

TERMINATIONS = ("done", "terminated", "termination")
_ENDS = (*TERMINATIONS, "truncated")
#: The fields that an n-step row takes from its last step.
_OUTCOME = ("next_obs", "next_action_mask", *_ENDS)
_REWARD, DISCOUNT = ("reward",), ("discount",)


def look_ahead(ring: Ring, slots: np.ndarray, steps: np.ndarray, gamma: np.ndarray) -> Fields:
    """The fields in which n-step rows differ from the ring's. Each row has its own n and gamma.

    A row's successor is newer than itself, so it is never overwritten first.
    """
    path, spans = [slots], np.ones(len(slots), np.int64)
    if ring._successors is not None:
        for step in range(1, int(steps.max(initial=1))):
            gaps = ring._successors[path[-1]] * (step < steps)
            path.append((path[-1] + gaps) % ring.max_size)
            spans += gaps > 0
    powers = np.arange(len(path))[:, None]
    rewards = ring._take(np.stack(path), _REWARD)[_REWARD]  # [step, row, 1]
    dtype, device = torch.result_type(rewards, 1.0), rewards.device

    def column(values: np.ndarray) -> Tensor:
        return as_tensor(values[..., None]).to(dtype).to(device)

    reward = (rewards * column(gamma**powers * (powers < spans))).sum(0)
    return ring._take(path[-1], _OUTCOME) | {_REWARD: reward, DISCOUNT: column(gamma**spans)}


class _Step(NamedTuple):
    fields: Fields  # a row for each environment
    valid: np.ndarray
    joined: np.ndarray  # where it is the next step of the episode in the step before


class Windows:
    """The last steps of each of a script's environments, until their returns are known."""

    def __init__(self) -> None:
        self._steps: deque[_Step] = deque()
        self._has_chained = False

    def __len__(self) -> int:
        return len(self._steps)

    def push(self, fields: Fields, valid: np.ndarray) -> None:
        joined = np.zeros_like(valid)
        if self._steps and len((last := self._steps[-1]).valid) == len(valid):
            joined = valid & last.valid & ~_ended(last.fields) & self._follows(last.fields, fields)
        copies = {key: rows.clone() for key, rows in fields.items()}  # a script may reuse arrays
        self._steps.append(_Step(copies, valid, joined))

    def pop(self, steps: int, gamma: float, dtype: torch.dtype) -> tuple[Fields, Fields]:
        """The oldest step's valid rows, as they came and as n-step rows."""
        first = self._steps.popleft()
        rows, going = dict(first.fields), first.valid
        reward = rows[_REWARD].to(dtype)
        discount = reward.new_full((len(going), 1), gamma)
        for step in islice(self._steps, steps - 1):
            if len(step.joined) != len(going) or not (going := going & step.joined).any():
                break
            rows, later = with_defaults(rows, step.fields), with_defaults(step.fields, rows)
            reward = _where(going, reward + discount * later[_REWARD], reward)
            discount = _where(going, discount * gamma, discount)
            rows |= {k: _where(going, later[k], rows[k]) for k in rows if k[0] in _OUTCOME}
        rows |= {_REWARD: reward, DISCOUNT: discount}
        return select(first.fields, first.valid), select(rows, first.valid)

    def _follows(self, last: Fields, fields: Fields) -> np.ndarray:
        """Where a step starts from the last one's `next_obs`, as it does not after a reset.

        If none ever has, the script stores altered observations, and they tell nothing.
        """
        same = np.ones(count_rows(fields), bool)
        for (name, *part), rows in fields.items():
            before = last.get(("next_obs", *part)) if name == "obs" else None
            if before is not None and before.shape == rows.shape:
                same &= (rows == before.to(rows.device)).flatten(1).all(1).cpu().numpy()
        self._has_chained |= bool(same.any())
        return same | (not self._has_chained)


def _ended(fields: Fields) -> np.ndarray:
    flags = (fields[name,] for name in _ENDS if (name,) in fields)
    return np.any([(flag != 0).flatten(1).any(1).cpu().numpy() for flag in flags], axis=0)


def _where(chosen: np.ndarray, rows: Tensor, others: Tensor) -> Tensor:
    mask = as_tensor(chosen, rows.device).view(-1, *[1] * (rows.ndim - 1))
    return torch.where(mask, rows, others.to(rows.device))
