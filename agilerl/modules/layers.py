"""Layers that let a network grow without changing what it computes."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

__all__ = ["Blend", "FixedLayerNorm"]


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
