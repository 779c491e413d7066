"""A user's MLP or CNN in the one form that can mutate: convolutions, then linear layers."""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from agilerl.modules._blocks import Block, Conv, Norm, as_input
from agilerl.modules._origins import replace
from agilerl.modules.layers import NoisyLinear

_IMAGE_PROBES = 4


class Scale(nn.Module):
    """Multiplies by a constant."""

    def __init__(self, factor: float) -> None:
        super().__init__()
        self.factor = factor

    def forward(self, x: Tensor) -> Tensor:
        return x * self.factor


@dataclass(eq=False)
class Link(Block):
    """A block, and what follows it without weights: pooling, dropout or a scale."""

    tail: list[nn.Module] = field(default_factory=list)

    def whole(self, x: Tensor) -> Tensor:
        return nn.Sequential(*self.tail)(self(x))


class Chain(nn.Sequential):
    """Perhaps a `Scale`, then links. A second input joins in front of the first linear layer."""

    def forward(self, x: Tensor, beside: Tensor | None = None) -> Tensor:
        for part in self:
            if beside is not None and isinstance(part, nn.Linear):
                x, beside = torch.cat([x, beside], 1), None
            x = part(x)
        return x

    @classmethod
    def of(cls, lead: Sequence[nn.Module], links: Sequence[Link]) -> "Chain":
        parts = OrderedDict((f"scale_{i}", part) for i, part in enumerate(lead))
        convolutions = [link for link in links if isinstance(link.layer, Conv)]
        for kind, group in ("conv", convolutions), ("linear", links[len(convolutions) :]):
            if kind == "linear" and convolutions:
                parts["flatten"] = nn.Flatten()
            for i, link in enumerate(group, 1):
                parts.update(
                    link.named(*(f"{kind}_{n}_{i}" for n in ("layer", "norm", "activation")))
                )
                parts.update((f"{kind}_after_{i}_{j}", part) for j, part in enumerate(link.tail))
        return cls(parts)

    def lead(self) -> list[nn.Module]:
        return [part for name, part in self.named_children() if name.startswith("scale_")]

    def links(self) -> tuple[list[Link], list[Link]]:
        """The convolutions, and the linear layers."""
        groups: dict[str, list[Link]] = {"conv": [], "linear": []}
        part: Any
        for name, part in self.named_children():
            kind, role, *_ = *name.split("_"), ""
            if kind not in groups:
                continue
            if role == "layer":
                groups[kind].append(Link(part, None, part))
            elif role == "after":
                groups[kind][-1].tail.append(part)
            else:
                setattr(groups[kind][-1], "norm" if isinstance(part, Norm) else "activation", part)
        return groups["conv"], groups["linear"]


def last_map(
    convolutions: Sequence[Link], kernels: Sequence[Sequence[int]], shape: Sequence[int]
) -> tuple[int, ...] | None:
    """The shape that the convolutions would give with these kernels. None if they do not fit."""
    x = torch.zeros(1, 1, *shape[1:])
    try:
        for link, kernel in zip(convolutions, kernels, strict=True):
            layer: Any = link.layer
            x = nn.Sequential(*link.tail)(layer._conv_forward(x, torch.zeros(1, 1, *kernel), None))
    except RuntimeError:
        return None
    return convolutions[-1].width, *x.shape[2:]


def fold_convolution(convolutions: Sequence[Link], dense: Link, shape: Sequence[int]) -> None:
    """Let `dense` read the last convolution's input, through that link's mean slope on probes."""
    *earlier, last = convolutions
    weight, maps = dense.layer.weight, as_input(torch.rand(_IMAGE_PROBES, *shape), dense.layer)
    for link in earlier:
        maps = link.whole(maps)
    features = last.whole(maps).flatten(1)
    own, beside = weight[:, : features.shape[1]], weight[:, features.shape[1] :]
    slopes = []
    with torch.enable_grad():
        for probe in maps:  # a copy for each of the linear layer's units
            copies = probe.expand(len(own), *probe.shape).clone().requires_grad_()
            slopes += torch.autograd.grad(last.whole(copies).flatten(1), copies, own)
    folded = torch.stack(slopes).mean(0).flatten(1)
    bias = dense.bias + own @ features.mean(0) - folded @ maps.mean(0).flatten()
    replace(dense.layer, "weight", torch.cat([folded, beside], 1), related=False)
    replace(dense.layer, "bias", bias)


def make_dueling(dense: Sequence[Link], num_atoms: int) -> None:
    """Make the hidden layers noisy, and the last a noisy one with a `DuelingMLP`'s outputs."""
    *hidden, last = dense
    for link in hidden:
        noisy = NoisyLinear(link.layer.weight.shape[1], link.width)
        noisy.weight_mu.data, noisy.bias_mu.data = link.layer.weight.data, link.bias.data
        link.layer = noisy
    last.layer = NoisyLinear(last.layer.weight.shape[1], (last.width + 1) * num_atoms)
    last.norm, last.activation, last.tail = None, nn.Identity(), []
