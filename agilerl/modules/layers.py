"""Layers that torch lacks: a noisy one, and two that let a network grow unchanged."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from agilerl.modules import _checks

__all__ = ["Blend", "FixedLayerNorm", "NoisyLinear"]


def noise_factors(count: int, device: torch.device) -> Tensor:
    """`sign(x) * sqrt(|x|)` for normal x, so that a product of two has about unit size."""
    normal = torch.randn(count, device=device)
    return normal.abs().sqrt_().copysign_(normal)


class NoisyLinear(nn.Linear):
    """A linear layer with learned, factorised Gaussian noise (arXiv:1706.10295).

    In training mode its weights are `weight_mu + weight_sigma * weight_epsilon`, and likewise its
    biases. The epsilons stay as they are until `reset_noise`. In evaluation mode there is no noise.
    `weight` and `bias` are other names for the means.
    """

    weight_epsilon: Tensor
    bias_epsilon: Tensor

    def __init__(
        self,
        in_features: int,
        out_features: int,
        std_init: float = 0.5,
        device: str | torch.device = "cpu",
    ) -> None:
        nn.Module.__init__(self)
        self.in_features = _checks.size("in_features", in_features)
        self.out_features = _checks.size("out_features", out_features)
        self.std_init = _checks.non_negative("std_init", std_init)
        shape = self.out_features, self.in_features
        self.weight_mu = nn.Parameter(torch.empty(shape, device=device))
        self.weight_sigma = nn.Parameter(torch.empty(shape, device=device))
        self.register_buffer("weight_epsilon", torch.empty(shape, device=device))
        self.bias_mu = nn.Parameter(torch.empty(shape[0], device=device))
        self.bias_sigma = nn.Parameter(torch.empty(shape[0], device=device))
        self.register_buffer("bias_epsilon", torch.empty(shape[0], device=device))
        # A cohort's draw, which for a time takes the epsilons' place in either mode.
        self._lent: tuple[Tensor, Tensor] | None = None
        self.reset_parameters()
        self.reset_noise()

    @property
    def weight(self) -> nn.Parameter:  # type: ignore[override]
        return self.weight_mu

    @property
    def bias(self) -> nn.Parameter:  # type: ignore[override]
        return self.bias_mu

    def forward(self, x: Tensor) -> Tensor:
        if self._lent is None and not self.training:
            return F.linear(x, self.weight_mu, self.bias_mu)
        for_weight, for_bias = self._lent or (self.weight_epsilon, self.bias_epsilon)
        weight = self.weight_mu.addcmul(self.weight_sigma, for_weight)
        return F.linear(x, weight, self.bias_mu.addcmul(self.bias_sigma, for_bias))

    def reset_parameters(self) -> None:
        reach = 1 / math.sqrt(self.in_features)
        nn.init.uniform_(self.weight_mu, -reach, reach)
        nn.init.uniform_(self.bias_mu, -reach, reach)
        nn.init.constant_(self.weight_sigma, self.std_init * reach)
        nn.init.constant_(self.bias_sigma, self.std_init / math.sqrt(self.out_features))

    def reset_noise(self) -> None:
        """Draw new epsilons."""
        for epsilon, new in zip(
            (self.weight_epsilon, self.bias_epsilon), self._draw(), strict=True
        ):
            epsilon.copy_(new)

    def _draw(self) -> tuple[Tensor, Tensor]:
        sizes = [self.out_features, self.in_features]
        outputs, inputs = (
            noise_factors(sum(sizes), self.weight_mu.device).to(self.bias).split(sizes)
        )
        return outputs.outer(inputs), outputs


class FixedLayerNorm(nn.Module):
    """Layer normalisation with nothing to learn.

    `weight` is a buffer of ones until the width changes. A mutation then uses it to cancel the
    change in the layer's variance.
    """

    weight: Tensor

    def __init__(self, width: int, eps: float = 1e-5) -> None:
        super().__init__()
        self.normalized_shape = (width,)
        self.eps = eps
        self.register_buffer("weight", torch.ones(width))
        self.register_parameter("bias", None)

    def forward(self, x: Tensor) -> Tensor:
        return F.layer_norm(x, self.normalized_shape, self.weight, None, self.eps)

    def extra_repr(self) -> str:
        return f"{self.normalized_shape}, eps={self.eps}"

    def _load_from_state_dict(
        self, state_dict: dict[str, Tensor], prefix: str, *args: Any, **kwargs: Any
    ) -> None:
        state_dict.setdefault(prefix + "weight", torch.ones_like(self.weight))
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)


class Blend(nn.Module):
    """`x + alpha * (activation(x) - x)`, where `alpha` starts at 0 and is learned."""

    def __init__(self, activation: nn.Module) -> None:
        super().__init__()
        self.activation = activation
        self.alpha = nn.Parameter(torch.zeros(1))

    def forward(self, x: Tensor) -> Tensor:
        return torch.lerp(x, self.activation(x).to(x.dtype), self.alpha.to(x.dtype))  # or bf16
