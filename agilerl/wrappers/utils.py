"""The running statistics that `RSNorm` shows."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from agilerl.algorithms.core._settings import POSITIVE
from agilerl.cohort._statistics import Record, Statistics, new_record
from agilerl.spaces._observations import as_tensor

__all__ = ["RunningMeanStd"]


def _part(name: str) -> Any:
    def read(self: "RunningMeanStd") -> Tensor:
        # It leaves the cohort's storage, so later updates do not change what the caller holds.
        self._record[name] = self._record[name].clone()
        return self._record[name].to(self._record["mean"].dtype)

    def write(self: "RunningMeanStd", value: Any) -> None:
        old = self._record[name]
        self._record[name] = as_tensor(value).detach().to(old).expand_as(old).clone()

    return property(read, write)


class RunningMeanStd:
    """The `mean`, `var` and `count` of all that `update` has been given.

    It starts as a standard normal that counts for `epsilon` samples.
    """

    mean, var, count = _part("mean"), _part("var"), _part("count")

    def __init__(
        self,
        epsilon: float = 1e-4,
        shape: Sequence[int] = (),
        device: str | torch.device = "cpu",
        dtype: torch.dtype = torch.float32,
    ) -> None:
        self.epsilon, self.device = POSITIVE.check("epsilon", epsilon), device
        self._record: Record = {
            k: v.to(device) for k, v in new_record(shape, epsilon, dtype).items()
        }

    def update(self, x: Any) -> None:
        """Take in a batch, [row, *shape]."""
        device = torch.device(self.device)
        Statistics([self._record], device).add(as_tensor(x, device)[None])

    def update_from_moments(self, batch_mean: Any, batch_var: Any, batch_count: float) -> None:
        """Take in a batch of which only these are known."""
        own = Statistics([self._record], torch.device(self.device))
        mean, var = (
            as_tensor(part).to(own.mean).expand_as(own.mean) for part in (batch_mean, batch_var)
        )
        count = own.count.new_full((1, 1), float(batch_count))
        own.merge((mean - own.mean).reshape(1, -1), var.reshape(1, -1), count)
