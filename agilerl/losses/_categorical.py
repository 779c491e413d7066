"""Distributions of returns on evenly spaced atoms (arXiv:1707.06887), and distillation."""

import torch
from torch import Tensor


def expected_return(
    logits: Tensor,  # [member, row, action, atom]
    support: Tensor,  # [atom]
) -> Tensor:  # [member, row, action]
    return (logits.softmax(-1) * support).sum(-1)


def of_action(
    atoms: Tensor,  # [member, row, action, atom]
    action: Tensor,  # [member, row]
) -> Tensor:  # [member, row, atom]
    index = action[..., None, None].expand(*action.shape, 1, atoms.shape[-1])
    return atoms.gather(-2, index).squeeze(-2)


def categorical_target(
    next_probabilities: Tensor,  # [member, row, atom], of the return from the next state on
    reward: Tensor,  # [member, row]
    discount: Tensor,  # [member, row], with 0 after termination
    v_min: float,
    v_max: float,
) -> Tensor:  # [member, row, atom]
    """The distribution of `reward + discount * return`, projected on the atoms (algorithm 1).

    Each atom moves, and its mass is shared between the two that it lands between.
    """
    last = next_probabilities.shape[-1] - 1
    steps = torch.arange(last + 1, dtype=reward.dtype, device=reward.device)
    first = (reward + (discount - 1) * v_min) * (last / (v_max - v_min))
    landing = (first[..., None] + discount[..., None] * steps).clamp(0, last)
    below = landing.where(landing < last, last - 1).long()  # in range, even for a NaN
    upper = (landing - below) * next_probabilities
    target = torch.zeros_like(upper).scatter_add(-1, below, next_probabilities - upper)
    return target.scatter_add(-1, below + 1, upper)


def cross_entropy(
    logits: Tensor,  # [member, row, atom]
    target: Tensor,  # probabilities, like logits
) -> Tensor:  # [member, row]
    return -(target * logits.log_softmax(-1)).sum(-1)


def distillation(
    student: Tensor,  # [member, row, action], values or logits
    teacher: Tensor,  # like student
    temperature: Tensor,  # [member]
) -> Tensor:  # [member, row]
    """KL(teacher || student), between the softmax policies at this temperature."""
    own, wanted = ((x / temperature[:, None, None]).log_softmax(-1) for x in (student, teacher))
    return (wanted.exp() * (wanted - own)).sum(-1)
