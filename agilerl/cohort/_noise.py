"""Noisy layers in an arena. For a while, their means are replaced by the noisy weights."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from agilerl.cohort._arena import Arena
from agilerl.cohort._member import parts_of
from agilerl.modules.layers import NoisyLinear, noise_factors


def noisy_layers(network: nn.Module) -> list[NoisyLinear]:
    return [part for part in parts_of(network) if isinstance(part, NoisyLinear)]


class Noise:
    """The noise of one network of every member.

    An entry's noise is the product of its output's factor and its input's. A bias has the first
    factor, which is 1, for its input's.
    """

    def __init__(self, arena: Arena, networks: Sequence[nn.Module]) -> None:
        self._values, self._grads = arena.values.view(-1), arena.grads.view(-1)
        self._factors, self._added = 1, list[Tensor]()
        nothing = torch.zeros(0, dtype=torch.int64)
        means, sigmas, outputs, inputs = ([nothing] for _ in range(4))
        for m, network in enumerate(networks):
            for layer in noisy_layers(network):
                means += (arena.positions(m, t) for t in (layer.weight_mu, layer.bias_mu))
                sigmas += (arena.positions(m, t) for t in (layer.weight_sigma, layer.bias_sigma))
                rows, columns = map(self._new_factors, layer.weight_mu.shape)
                outputs += rows.repeat_interleave(len(columns)), rows
                inputs += columns.repeat(len(rows)), torch.zeros_like(rows)
        self._means, self._sigmas, self._outputs, self._inputs = (
            torch.cat([part.flatten() for part in index]).to(arena.device)
            for index in (means, sigmas, outputs, inputs)
        )

    def _new_factors(self, count: int) -> Tensor:
        self._factors += count
        return torch.arange(self._factors - count, self._factors)

    def add(self) -> None:
        """Draw noise, and add it to the means."""
        factors = noise_factors(self._factors, self._values.device)
        factors[:1].fill_(1)
        epsilon = factors.index_select(0, self._outputs).mul_(factors.index_select(0, self._inputs))
        means, sigmas = (self._values.index_select(0, at) for at in (self._means, self._sigmas))
        self._added = [means, epsilon]
        self._values.scatter_(0, self._means, means.addcmul(sigmas, epsilon))

    def pass_back(self) -> None:
        """The noisy weights' gradient is the means'. The sigmas' is that times the noise."""
        if self._added:
            slopes = self._grads.index_select(0, self._means).mul_(self._added[1])
            self._grads.scatter_(0, self._sigmas, slopes)

    def remove(self) -> None:
        """Put back the means, exactly as they were."""
        if self._added:
            self._values.scatter_(0, self._means, self._added[0])
            self._added = []
