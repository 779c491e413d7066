"""An arena that outlives its members, so that the graphs which point into it stay valid."""

import weakref
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from agilerl.cohort._arena import Arena
from agilerl.cohort._member import Member


def build_of(member: Member) -> str:
    """Equal for members that lie alike in an arena and run the same kernels, and sortable."""
    networks = nn.ModuleDict(member._networks())
    parts = [(name, type(part), part.extra_repr()) for name, part in networks.named_modules()]
    tensors = [(t.shape, t.dtype) for t in (*networks.parameters(), *networks.buffers())]
    sizes = [len(o.param_groups[0]["params"]) for o in member._optimizers().values()]
    return repr((tensors, parts, sizes))


class ReusableArena(Arena):
    def __init__(self, members: Sequence[Member]) -> None:
        self._lent: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()
        # Buffers that are not floats, such as batch norm's count, need a lasting address too.
        self._counts = [[torch.empty_like(t) for t in _counts(member)] for member in members]
        super().__init__(members)

    def hand_over(self, members: Sequence[Member]) -> bool:
        """Move in `members`, whose builds are the last ones'. Those get copies of their own.

        False if a view is still held, in a script's `state_dict` perhaps, which must not change.
        """
        self._placed = []
        for tenant in self._tenants:
            if (member := tenant()) is not None:
                self._move_out(member)
        if self._lent:
            return False
        self.values.zero_()
        self.grads.zero_()
        for moments in self.moments.values():
            for rows in moments.means, moments.squares, moments.steps:
                rows.zero_()
        self._lay_out(members)
        self._move_in(members)
        return True

    def _move_in(self, members: Sequence[Member]) -> None:
        super()._move_in(members)
        for member, homes in zip(members, self._counts, strict=True):
            for count, home in zip(_counts(member), homes, strict=True):
                count.data = self._lend(home.view(-1), 0, count.shape, count)
        # An agent's own cohort of one holds a proxy, and never changes hands.
        self._tenants = [weakref.ref(m) for m in members if type(m) not in weakref.ProxyTypes]

    def _move_out(self, member: Member) -> None:
        networks = nn.ModuleDict(member._networks())
        states = [state for o in member._optimizers().values() for state in o.state.values()]
        moments = [part for state in states for part in state.values() if torch.is_tensor(part)]
        for tensor in *networks.parameters(), *networks.buffers(), *moments:
            if tensor.untyped_storage() in self._lent:
                tensor.data = tensor.detach().clone()
        for parameter in networks.parameters():
            if parameter.grad is not None and parameter.grad.untyped_storage() in self._lent:
                parameter.grad = None

    def _lend(self, row: Tensor, offset: int, shape: torch.Size, contents: Tensor | None) -> Tensor:
        view = super()._lend(row, offset, shape, contents)
        self._lent.add(view.untyped_storage())
        return view


def _counts(member: Member) -> Iterator[Tensor]:
    buffers = nn.ModuleDict(member._networks()).buffers()
    return (buffer for buffer in buffers if not buffer.is_floating_point())
