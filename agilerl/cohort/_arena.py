"""A cohort's weights, gradients and Adam moments, one row for each member.

The members' own parameters and optimizer state become views into these rows, so an agent is
always current. Rows are dense: a narrow member just leaves the end of each span unused.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.utils import dlpack

from agilerl.cohort._member import Member, float_tensors, trained_by

_ALIGNMENT = 16  # floats in a cache line, and in the fused kernel's vectors


@dataclass
class Moments:
    """One optimizer's state, over a span of the arena's columns."""

    columns: slice
    means: Tensor  # [member, column]
    squares: Tensor  # [member, column]
    steps: Tensor  # [member, parameter], equal along a row: torch counts for each parameter
    betas: tuple[float, float]
    eps: float


class Arena:
    def __init__(self, members: Sequence[Member]) -> None:
        self.device = members[0].torch_device
        self.spans: dict[str, slice] = {}
        self._placed: list[dict[int, tuple[Tensor, int]]] = [{} for _ in members]
        owners = {n: trained_by(members[0], o) for n, o in members[0]._optimizers().items()}
        trained = [network for networks in owners.values() for network in networks]
        end = 0
        for name in dict.fromkeys([*trained, *members[0]._networks()]):
            last = max(self._place(m, member, name, end) for m, member in enumerate(members))
            self.spans[name], end = slice(end, last), last
        #: A column that always holds zero. The ones after it catch the kernel's spill.
        self.zero = end
        self.values = self._zeros(len(members), end + _ALIGNMENT)
        self.grads = torch.zeros_like(self.values)
        for m, placed in enumerate(self._placed):
            for tensor, offset in placed.values():
                tensor.data = _adopt(self.values[m], offset, tensor.shape, tensor)
        self.moments = {
            name: self._adopt_optimizer(members, name, networks)
            for name, networks in owners.items()
        }

    def offset(self, member: int, tensor: Tensor) -> int:
        return self._placed[member][id(tensor)][1]

    def grad(self, member: int, tensor: Tensor) -> Tensor:
        return _adopt(self.grads[member], self.offset(member, tensor), tensor.shape, None)

    def _zeros(self, *shape: int) -> Tensor:
        return torch.zeros(shape, dtype=torch.float32, device=self.device)

    def _place(self, m: int, member: Member, network: str, offset: int) -> int:
        for tensor in float_tensors(member._networks()[network]):
            if id(tensor) not in self._placed[m]:  # else it is a shared encoder's
                self._placed[m][id(tensor)] = tensor, offset
                offset += tensor.numel() + -tensor.numel() % _ALIGNMENT
        return offset

    def _adopt_optimizer(self, members: Sequence[Member], name: str, owned: list[str]) -> Moments:
        first, last = self.spans[owned[0]].start, self.spans[owned[-1]].stop
        optimizers = [member._optimizers()[name] for member in members]
        groups = [optimizer.param_groups[0] for optimizer in optimizers]
        moments = Moments(
            slice(first, last),
            self._zeros(len(members), last - first),
            self._zeros(len(members), last - first),
            self._zeros(len(members), max(len(group["params"]) for group in groups)),
            groups[0]["betas"],
            groups[0]["eps"],
        )
        for m, (optimizer, group) in enumerate(zip(optimizers, groups, strict=True)):
            steps = [state["step"] for state in optimizer.state.values() if state]
            if steps:
                moments.steps[m] = torch.stack([step.to(self.device) for step in steps]).max()
            for i, parameter in enumerate(group["params"]):
                state, offset = optimizer.state[parameter], self.offset(m, parameter) - first
                state["step"] = _adopt(moments.steps[m], i, torch.Size(), None)
                for key, rows in ("exp_avg", moments.means), ("exp_avg_sq", moments.squares):
                    state[key] = _adopt(rows[m], offset, parameter.shape, state.get(key))
        return moments


def _adopt(row: Tensor, offset: int, shape: torch.Size, contents: Tensor | None) -> Tensor:
    """A view into `row` that holds `contents`.

    Through DLPack the view gets a storage object of its own size, so `torch.save`, safetensors
    and `deepcopy` see one tensor and not the whole arena.
    """
    view = row[offset : offset + shape.numel()].view(shape)
    if contents is not None:
        view.copy_(contents.detach())
    return view if view.is_meta else dlpack.from_dlpack(dlpack.to_dlpack(view))
