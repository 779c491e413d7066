"""Running means and variances, which each member keeps and a cohort updates together."""

from collections.abc import Sequence

import torch
from torch import Tensor

#: One member's "mean", "var" and "count". As plain data, it is cloned and saved with the agent.
Record = dict[str, Tensor]
_PARTS = ("mean", "var", "count")


def new_record(
    shape: Sequence[int], weight: float = 1e-4, dtype: torch.dtype = torch.float32
) -> Record:
    """A standard normal that counts for `weight` samples."""
    with torch.inference_mode(False):
        count = torch.tensor(weight, dtype=torch.float64)
        mean = torch.zeros(tuple(shape), dtype=dtype)
        return {"mean": mean, "var": torch.ones_like(mean), "count": count}


class Statistics:
    """Members' records on a member axis. They become views into it, so each is always current."""

    def __init__(self, records: Sequence[Record], device: torch.device) -> None:
        with torch.inference_mode(False):
            self.mean, self.var, self.count = stacks = [
                torch.stack([record[part].to(device) for record in records]) for part in _PARTS
            ]
            self._views = [[stack[m] for stack in stacks] for m in range(len(records))]
        for record, views in zip(records, self._views, strict=True):
            record.update(zip(_PARTS, views, strict=True))

    def holds(self, records: Sequence[Record]) -> bool:
        return all(
            record["mean"] is mean and record["var"] is var and record["count"] is count
            for record, (mean, var, count) in zip(records, self._views, strict=True)
        )

    @torch.no_grad()
    def add(self, values: Tensor, valid: Tensor | None = None) -> None:
        """Take in `values` [member, ..., *shape], where `valid` [member, ...] and finite."""
        mean = self.mean.view(len(self.mean), 1, -1)
        offsets = values.reshape(len(mean), -1, mean.shape[2]).to(mean.dtype) - mean
        kept = offsets.sum(2, keepdim=True).isfinite()
        if valid is not None:
            kept &= valid.reshape(kept.shape)
        count, offsets = kept.sum(1), offsets.where(kept, 0)
        shift = offsets.sum(1) / count.clamp(min=1)
        spread = ((offsets - shift[:, None]) * kept).square().sum(1) / count.clamp(min=1)
        self.merge(shift, spread, count)

    @torch.no_grad()
    def merge(self, shift: Tensor, spread: Tensor, count: Tensor) -> None:
        """Take in samples whose mean is `shift` away, with variance `spread`: [member, entry]."""
        mean, var = (each.view(len(each), -1) for each in (self.mean, self.var))
        total = self.count[:, None] + count
        old, new = (self.count[:, None] / total).to(mean), (count / total).to(mean)
        var.lerp_(spread + old * shift.square(), new)  # Chan's formula
        mean.addcmul_(new, shift)
        self.count.copy_(total[:, 0])

    def standardise(self, values: Tensor, epsilon: float, owners: Tensor | None = None) -> Tensor:
        """`values` [member, ..., *shape], or [row, *shape] with the member of each in `owners`."""
        mean, deviation = self.mean, (self.var + epsilon).sqrt()
        if owners is not None:
            return (values.float() - mean[owners]) / deviation[owners]
        shape = len(mean), *[1] * (values.ndim - mean.ndim), *mean.shape[1:]
        return (values.float() - mean.view(shape)) / deviation.view(shape)
