"""Targets and objectives for actors that learn through their critics."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

_LEAST_LOG_STD, _MOST_LOG_STD = -5.0, 2.0


def bootstrapped(
    reward: Tensor,  # [member, row]
    terminated: Tensor,  # [member, row]
    next_value: Tensor,  # [member, row]
    discount: Tensor,  # [member, 1] or [member, row]
) -> Tensor:  # [member, row]
    """The reward, plus the discounted next value unless the episode has terminated."""
    return reward + torch.where(terminated, 0, discount * next_value)


def smoothed(
    action: Tensor,  # [member, row, action]
    normal: Tensor,  # like action, from N(0, 1)
    deviation: Tensor,  # [member]
    clip: Tensor,  # [member]
    bounds: tuple[float, float],
) -> Tensor:
    """A target action with clipped noise, within the actor's range (arXiv:1802.09477, eq. 14)."""
    limit = clip[:, None, None]
    return (action + (normal * deviation[:, None, None]).clamp(-limit, limit)).clamp(*bounds)


def squashed_sample(
    outputs: Tensor,  # [member, row, 2 * action], the means and then the unbounded spreads
    normal: Tensor,  # [member, row, action], from N(0, 1)
) -> tuple[Tensor, Tensor]:
    """An action in [-1, 1] that has a gradient, and its log-density (arXiv:1801.01290, eq. 21)."""
    mean, spread = outputs.chunk(2, -1)
    log_std = _LEAST_LOG_STD + 0.5 * (_MOST_LOG_STD - _LEAST_LOG_STD) * (spread.tanh() + 1)
    sample = mean + log_std.exp() * normal
    log_density = -0.5 * normal.square() - log_std - 0.5 * math.log(math.tau)
    # log(1 - tanh(x) ** 2), in a form that stays finite where tanh rounds to 1.
    log_slope = 2 * (math.log(2) - sample + F.logsigmoid(2 * sample))
    return sample.tanh(), (log_density - log_slope).sum(-1)


def expectation(logits: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    """A discrete policy's mean value and its entropy. The actions are the last axis."""
    log_prob = logits.log_softmax(-1)
    prob = log_prob.exp()
    return (prob * values).sum(-1), -(prob * log_prob).sum(-1)


def temperature_loss(
    log_alpha: Tensor,  # [member, 1]
    entropy: Tensor,  # [member, row]
    target: Tensor,  # [member, 1] or [member, row]
) -> Tensor:  # [member, row]
    """Raises alpha while the entropy is below its target (arXiv:1812.05905, eq. 18)."""
    return log_alpha.exp() * (entropy.detach() - target)
