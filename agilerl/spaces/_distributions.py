"""Action distributions over any leading axes. Discrete actions are indices counted from zero."""

import math
from typing import Protocol

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor
from torch.nn import functional as F

# Finite, so that a masked action has probability 0 and adds 0 to the entropy, not NaN.
MASKED_LOGIT = -1e9
_HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)


class Distribution(Protocol):
    def sample(self) -> Tensor: ...

    def mode(self) -> Tensor: ...

    def log_prob(self, action: Tensor) -> Tensor: ...

    def entropy(self) -> Tensor: ...


def masked(scores: Tensor, mask: Tensor | None) -> Tensor:
    if mask is None:
        return scores
    # Even a diverged member must keep to the legal actions.
    return torch.where(mask, scores.nan_to_num().clamp(min=MASKED_LOGIT / 10), MASKED_LOGIT)


class Categorical:
    def __init__(self, logits: Tensor) -> None:
        # Torch vectorises over the last axis, and an action axis is too short for that.
        self._logits, self._log_probs = logits, logits.movedim(-1, 0).log_softmax(0)

    def sample(self) -> Tensor:
        # The Gumbel-max trick, which unlike `multinomial` tolerates a diverged member's NaNs.
        uniform = torch.rand_like(self._logits).movedim(-1, 0).clamp(min=1e-20)
        return (self._log_probs.detach() - uniform.log().neg().log()).max(0).indices

    def mode(self) -> Tensor:
        return self._log_probs.max(0).indices

    def log_prob(self, action: Tensor) -> Tensor:
        return self._log_probs.gather(0, action.long()[None]).squeeze(0)

    def entropy(self) -> Tensor:
        return -(self._log_probs.exp() * self._log_probs).sum(0)


class MultiCategorical:
    def __init__(self, logits: Tensor, sizes: list[int]) -> None:
        self._parts = [Categorical(part) for part in logits.split(sizes, dim=-1)]

    def sample(self) -> Tensor:
        return torch.stack([part.sample() for part in self._parts], dim=-1)

    def mode(self) -> Tensor:
        return torch.stack([part.mode() for part in self._parts], dim=-1)

    def log_prob(self, action: Tensor) -> Tensor:
        return torch.stack([p.log_prob(action[..., i]) for i, p in enumerate(self._parts)]).sum(0)

    def entropy(self) -> Tensor:
        return torch.stack([part.entropy() for part in self._parts]).sum(0)


class Bernoulli:
    """Independent bits. A masked bit stays 0."""

    def __init__(self, logits: Tensor) -> None:
        self._logits = logits

    def sample(self) -> Tensor:
        return (torch.rand_like(self._logits) < self._logits.sigmoid()).float()

    def mode(self) -> Tensor:
        return (self._logits > 0).float()

    def log_prob(self, action: Tensor) -> Tensor:
        return F.logsigmoid(self._logits * (2 * action.float() - 1)).sum(-1)

    def entropy(self) -> Tensor:
        on, off = F.logsigmoid(self._logits), F.logsigmoid(-self._logits)
        return -(on.exp() * on + off.exp() * off).sum(-1)


class Gaussian:
    def __init__(self, mean: Tensor, log_std: Tensor) -> None:
        self._mean, self._log_std = mean, log_std

    def sample(self) -> Tensor:
        return self._mean + self._log_std.exp() * torch.randn_like(self._mean)

    def mode(self) -> Tensor:
        return self._mean

    def log_prob(self, action: Tensor) -> Tensor:
        z = (action - self._mean) * (-self._log_std).exp()
        return -(0.5 * z.square() + self._log_std + _HALF_LOG_2PI).sum(-1)

    def entropy(self) -> Tensor:
        return (self._log_std + 0.5 + _HALF_LOG_2PI).expand_as(self._mean).sum(-1)


class SquashedGaussian(Gaussian):
    """A Gaussian passed through tanh. Its entropy has no closed form: this is the Gaussian's."""

    _LIMIT = 1 - 1e-6

    def sample(self) -> Tensor:
        return super().sample().tanh().clamp(-self._LIMIT, self._LIMIT)

    def mode(self) -> Tensor:
        return self._mean.tanh()

    def log_prob(self, action: Tensor) -> Tensor:
        action = action.clamp(-self._LIMIT, self._LIMIT)
        return super().log_prob(action.atanh()) - torch.log1p(-action.square()).sum(-1)


def distribution(
    space: spaces.Space,
    outputs: Tensor,  # [..., flatdim(space)] logits, or means for a Box
    mask: Tensor | None = None,  # like outputs, true where an action is legal
    log_std: Tensor | None = None,  # broadcasts against outputs
    squash: bool = False,
) -> Distribution:
    """The distribution over `space` that a policy's outputs describe."""
    if isinstance(space, spaces.Box):
        assert log_std is not None
        return (SquashedGaussian if squash else Gaussian)(outputs, log_std)
    logits = masked(outputs, mask)
    if isinstance(space, spaces.MultiDiscrete):
        return MultiCategorical(logits, np.ravel(space.nvec).tolist())
    return Categorical(logits) if isinstance(space, spaces.Discrete) else Bernoulli(logits)
