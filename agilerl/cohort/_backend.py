"""The interface between a cohort and whatever runs its networks."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn


class Rows:
    """How many leading rows of a [member, row] batch are each member's. With none, it sits out."""

    def __init__(self, counts: Sequence[int], device: torch.device) -> None:
        self.counts, self.device = tuple(counts), device
        self.array = np.array(counts, np.int64)
        self.most, self.even = max(counts), min(counts) == max(counts)

    @cached_property
    def active(self) -> Tensor:  # [member], 1 or 0
        return torch.from_numpy(self.array > 0).to(self.device, torch.float32)

    @cached_property
    def mask(self) -> Tensor:  # [member, row]
        return torch.from_numpy(np.arange(self.most) < self.array[:, None]).to(self.device)

    @cached_property
    def weights(self) -> Tensor:  # [member, row], which average over a member's own rows
        return self.mask / self.mask.sum(1, keepdim=True).clamp(min=1)


class Backend(Protocol):
    name: str

    def forward(self, networks: tuple[str, ...], x: Any, rows: Rows) -> tuple[Tensor, ...]:
        """The outputs of networks that share an encoder."""

    def parameter(self, network: str, name: str) -> Tensor: ...

    def step(
        self, optimizer: str, loss: Tensor, rows: Rows, lr: Tensor, max_norm: Tensor | None
    ) -> None: ...

    def follow(self, target: str, source: str, tau: Tensor) -> None: ...


@contextmanager
def inference_behaviour(module: nn.Module) -> Iterator[None]:
    """Without gradients, dropout is off and batch norm uses its running statistics."""
    parts = () if torch.is_grad_enabled() else module.named_modules()
    training = [part for _, part in parts if part.training]
    for part in training:
        vars(part)["training"] = False
    try:
        yield
    finally:
        for part in training:
            vars(part)["training"] = True
