"""One LSTM layer for several members at once, whose state can be cleared at any step.

Torch's own kernels can do neither. The gradient is written out, so that a step costs a few
operations and all that does not depend on the step before is done for the whole sequence.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


def stack(tensors: Sequence[Tensor]) -> Tensor:
    """`torch.stack`, without its copy of a single tensor."""
    return torch.stack(list(tensors)) if len(tensors) > 1 else tensors[0][None]


def lstm_layer(
    gates: Tensor,  # [member, step, sequence, 4 * unit], the input's share, in torch's order
    weight: Tensor,  # [member, 4 * unit, unit]
    hidden: Tensor,  # [member, sequence, unit]
    cell: Tensor,  # [member, sequence, unit]
    keep: Tensor,  # [member, step, sequence, 1], 0 where the state is cleared before the step
) -> tuple[Tensor, Tensor]:
    """The hidden and cell states after each step, [member, step, sequence, unit].

    Gradients flow from the hidden states to `gates` and `weight` only.
    """
    hiddens, cells = _Layer.apply(gates.transpose(0, 1), weight, hidden, cell, keep.transpose(0, 1))
    return hiddens.transpose(0, 1), cells.transpose(0, 1)


class _Layer(torch.autograd.Function):
    """Everything here is [step, member, sequence, ...]."""

    @staticmethod
    def forward(
        ctx: Any, given: Tensor, weight: Tensor, hidden: Tensor, cell: Tensor, keep: Tensor
    ) -> tuple[Tensor, Tensor]:
        gates = given.to(weight.dtype, copy=True, memory_format=torch.contiguous_format)
        shape, across, minus_one = (len(gates), *hidden.shape), weight.mT, gates.new_full((), -1)
        hiddens, cells, read, kept, candidates, squashed = (
            gates.new_empty(shape) for _ in range(6)
        )
        parts = gates, *gates.chunk(4, -1), keep, hiddens, cells, read, kept, candidates, squashed
        for z, i, f, g, o, k, h, c, old_h, old_c, candidate, tanh_c in zip(*parts, strict=True):
            z.baddbmm_(torch.mul(hidden, k, out=old_h), across)
            # tanh(x) is 2 sigmoid(2x) - 1, which a CPU works out several times faster.
            g.add_(g)
            z.sigmoid_()
            torch.add(minus_one, g, alpha=2, out=candidate)
            cell = torch.mul(f, torch.mul(cell, k, out=old_c), out=c).addcmul_(i, candidate)
            torch.add(minus_one, torch.add(cell, cell, out=tanh_c).sigmoid_(), alpha=2, out=tanh_c)
            hidden = torch.mul(o, tanh_c, out=h)
        ctx.save_for_backward(gates, weight, keep, read, kept, candidates, squashed)
        ctx.mark_non_differentiable(cells)
        ctx.set_materialize_grads(False)
        return hiddens, cells

    @staticmethod
    def backward(ctx: Any, *given: Tensor) -> Any:
        gates, weight, keep, read, kept, candidates, squashed = ctx.saved_tensors
        i, f, _, o = gates.chunk(4, -1)
        # Each gate's slope up to a factor, which is the cell's slope, or for the last the output's.
        slopes = torch.addcmul(gates, gates, gates, value=-1)
        of_i, of_f, of_g, of_o = slopes.chunk(4, -1)
        of_i.mul_(candidates)
        of_f.mul_(kept)
        torch.addcmul(i, i, candidates.square(), value=-1, out=of_g)
        of_o.mul_(squashed)
        into_cell, carried = torch.addcmul(o, o, squashed.square(), value=-1), f * keep

        of_hiddens = given[0].clone(memory_format=torch.contiguous_format).unbind()
        of_cell = torch.zeros_like(of_hiddens[0])
        of_three = slopes.unflatten(-1, (4, -1))[..., :3, :]
        steps = list(zip(slopes, of_three, of_o, into_cell, carried, keep, strict=True))
        for t in reversed(range(len(steps))):
            slope, three, last, through, carry, k = steps[t]
            three.mul_(of_cell.addcmul_(of_hiddens[t], through).unsqueeze(-2))
            last.mul_(of_hiddens[t])
            if t:
                of_cell.mul_(carry)
                of_hiddens[t - 1].addcmul_(slope.bmm(weight), k)
        by_member = slopes.transpose(0, 1).contiguous()
        of_weight = by_member.flatten(1, 2).mT.bmm(read.transpose(0, 1).flatten(1, 2))
        return by_member.transpose(0, 1), of_weight, None, None, None
