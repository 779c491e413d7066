"""Policy-gradient losses and advantages."""

import torch
from torch import Tensor


def clipped_policy_loss(
    log_ratio: Tensor,  # [member, row] new minus old log-probability
    advantage: Tensor,  # [member, row]
    clip: Tensor,  # [member]
) -> Tensor:  # [member, row]
    """PPO's clipped objective, negated (arXiv:1707.06347, eq. 7)."""
    ratio = log_ratio.exp()
    # The minimum of the two terms only ever bounds the ratio on the side that gains.
    bound = 1 + clip[:, None] * advantage.sign()
    return torch.where((ratio.detach() - bound) * advantage > 0, bound, ratio) * -advantage


def clipped_value_loss(value: Tensor, old: Tensor, target: Tensor, clip: Tensor) -> Tensor:
    """The squared error [member, row], or if it is larger, that within `clip` [member] of `old`."""
    near = old + torch.minimum(torch.maximum(value - old, -clip[:, None]), clip[:, None])
    return torch.maximum((value - target).square(), (near - target).square())


def approximate_kl(log_ratio: Tensor) -> Tensor:
    """An unbiased, non-negative estimate of KL(old, new) from samples of the old policy."""
    return log_ratio.expm1() - log_ratio


def generalised_advantages(
    reward: Tensor,  # [member, time, env], as are the next four
    value: Tensor,
    next_value: Tensor,  # of the true next observation, also where an episode ends
    terminated: Tensor,
    ended: Tensor,  # terminated, truncated, or the last step that there is
    gamma: Tensor,  # [member]
    gae_lambda: Tensor,  # [member]
) -> Tensor:
    """GAE (arXiv:1506.02438). Only termination stops the bootstrap; any end cuts the trace."""
    gamma, gae_lambda = gamma[:, None, None], gae_lambda[:, None, None]
    advantage = reward + torch.where(terminated, 0, gamma * next_value) - value
    steps, decay = advantage.unbind(1), (gamma * gae_lambda * ~ended).unbind(1)
    for t in reversed(range(len(steps) - 1)):
        steps[t].addcmul_(decay[t], steps[t + 1])
    return advantage


def standardise(values: Tensor, valid: Tensor) -> Tensor:
    """Zero mean and unit variance over each member's valid rows, and zero elsewhere.

    A member with one valid row keeps it as it is, since it has nothing to compare it with.
    """
    values = torch.where(valid, values, 0)
    count = valid.sum(1, keepdim=True)
    centred = (values - values.double().sum(1, keepdim=True).div(count).float()) * valid
    deviation = (centred.square().sum(1, keepdim=True) / (count - 1)).sqrt()
    return torch.where(count > 1, centred / (deviation + 1e-8), values)


def standardise_groups(values: Tensor, valid: Tensor, group: Tensor) -> Tensor:
    """`standardise` for flat rows, within each group. Groups are numbered below `len(values)`."""

    def total(each: Tensor) -> Tensor:
        return torch.zeros_like(each).index_add_(0, group, each)[group]

    values, count = torch.where(valid, values, 0).double(), total(valid.double())
    centred = (values - total(values) / count) * valid
    deviation = (total(centred.square()) / (count - 1)).sqrt()
    return torch.where(count > 1, centred / (deviation + 1e-8), values).float()


def discounted_sums(
    reward: Tensor,  # [member, time, env], as are the next two
    valid: Tensor,
    ended: Tensor,
    gamma: Tensor,  # [member]
    before: Tensor,  # [member, env], the sums so far
) -> tuple[Tensor, Tensor]:
    """The rewards so far in each episode, discounted by their age, and the sums to go on from."""
    sums, keep = torch.where(valid, reward, 0), ~(ended & valid)
    decay = torch.where(valid, gamma[:, None, None], 1)
    decay[:, 1:] *= keep[:, :-1]
    for step, factor in zip(sums.unbind(1), decay.unbind(1), strict=True):
        before = step.addcmul_(factor, before)
    return sums, before * keep[:, -1]


def endless_advantages(
    reward: Tensor,  # [member, time, env], as are the next two
    value: Tensor,
    valid: Tensor,
    last_value: Tensor,  # [member, env], of what follows the last step
    gamma: Tensor,  # [member]
    gae_lambda: Tensor,  # [member]
) -> Tensor:
    """GAE for a return that runs on across episodes. It passes over rows that are not valid."""
    gamma, gae_lambda = gamma[:, None], gae_lambda[:, None]
    ahead, returns = last_value, []
    for t in reversed(range(reward.shape[1])):
        returns.append(reward[:, t] + gamma * ahead)
        ahead = torch.where(valid[:, t], value[:, t].lerp(returns[-1], gae_lambda), ahead)
    return torch.where(valid, torch.stack(returns[::-1], 1) - value, 0)


def categorical_kl(old_logits: Tensor, logits: Tensor) -> Tensor:
    """KL(old, new) between distributions over the last axis."""
    old, new = old_logits.log_softmax(-1), logits.log_softmax(-1)
    return (old.exp() * (old - new)).sum(-1)


def gaussian_kl(old_mean: Tensor, old_log_std: Tensor, mean: Tensor, log_std: Tensor) -> Tensor:
    """KL(old, new) between Gaussians that are independent along the last axis."""
    log_ratio = old_log_std - log_std
    distance = (old_mean - mean) * (-log_std).exp()
    return (0.5 * ((2 * log_ratio).expm1() + distance.square()) - log_ratio).sum(-1)
