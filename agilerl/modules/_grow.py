"""Making a network wider or deeper without changing what it computes."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from agilerl.modules._blocks import PROBES, BatchNorm, Block, Conv, Reader
from agilerl.modules._origins import adopt, amplify_noise, leading, rearrange, replace
from agilerl.modules.activations import GumbelSoftmax, NewGELU
from agilerl.modules.layers import Blend, NoisyLinear

# How far new units under layer norm stray from the layer's mean, in standard deviations.
_SPREAD = 0.03

# Activations that are linear for large inputs, and the input from which they are.
_LINEAR_FROM: dict[type, float] = {
    nn.ELU: 0.0,
    nn.GELU: 2.0,
    nn.LeakyReLU: 0.0,
    nn.PReLU: 0.0,
    nn.ReLU: 0.0,
    nn.Softplus: 4.0,
    NewGELU: 2.0,
}
# The others are linear near zero, for inputs with about this standard deviation.
_LINEAR_WITHIN: dict[type, float] = {nn.Identity: 1.0, nn.Sigmoid: 0.1, nn.Tanh: 0.05}
_NARROW = 0.02


def widen(block: Block, readers: Sequence[Reader], count: int) -> None:
    """Add `count` units to `block`. The readers' outputs stay as they are."""
    old = block.width
    source = leading(old, old + count)
    shares_mass = isinstance(block.layer, nn.Linear) and isinstance(
        block.activation, (nn.Softmax, GumbelSoftmax)
    )
    for reader in readers:
        rearrange(reader.layer, "weight", (1, reader.positions(old, source)))
    if shares_mass and block.norm is None:
        _split_units(block, readers, count)
        return

    weight, bias, gain = block.layer.weight, block.bias, 1.0
    if block.layer_norm is None:
        new_weight, new_bias = _fresh_rows(weight, count), bias.new_zeros(count)
    else:
        rows = _rows_at_the_mean(torch.cat([weight, bias[:, None]], 1), count)
        new_weight, new_bias = rows[:, :-1], rows[:, -1]
        # Units at the mean dilute the variance. Scaling the layer restores it, so that even the
        # norm's epsilon counts as before, and the norm's weight undoes the scaling.
        gain = math.sqrt((old + count) / (old + count * _SPREAD**2))
    replace(block.layer, "weight", gain * torch.cat([weight, new_weight]), (0, source))
    replace(block.layer, "bias", gain * torch.cat([bias, new_bias]), (0, source))
    amplify_noise(block.layer, gain)

    # Under a softmax, new units must start with next to none of the mass.
    fills = {"weight": 1, "bias": -8 if shares_mass else 0, "running_mean": 0, "running_var": 1}
    for name, fill in fills.items():
        if block.norm is not None and (values := getattr(block.norm, name, None)) is not None:
            grown = torch.cat(
                [values / gain if name == "weight" else values, bias.new_zeros(count)]
            )
            grown[old:] = fill
            replace(block.norm, name, grown, (0, source))


def _fresh_rows(weight: Tensor, count: int) -> Tensor:
    """Random incoming weights on the scale of the existing ones."""
    return torch.randn(count, *weight.shape[1:]).to(weight) * weight.square().mean().sqrt()


def _rows_at_the_mean(rows: Tensor, count: int) -> Tensor:
    """Rows near the mean of `rows`, whose own mean is exactly that if there are several.

    Each strays by a random mix of the existing rows' deviations, so by the same share of the
    layer's standard deviation whatever the scale of the input.
    """
    mix = torch.randn(count, len(rows))
    if count > 1:
        mix = (mix - mix.mean(0)) * math.sqrt(count / (count - 1))
    mean = rows.mean(0)
    return mean + _SPREAD / math.sqrt(len(rows)) * mix.to(rows) @ (rows - mean)


def _split_units(block: Block, readers: Sequence[Reader], count: int) -> None:
    """Widen a softmax, whose new units can only take their mass from copies of old ones."""
    old, weight = block.width, block.layer.weight
    parent = torch.arange(old + count) % old
    copies = parent.bincount()[parent].to(weight)
    family = (parent[:, None] == parent).to(weight) / copies
    source, parent = leading(old, old + count), parent.to(weight.device)
    replace(block.layer, "weight", weight[parent], (0, source))
    replace(block.layer, "bias", block.bias[parent] - copies.log(), (0, source))
    for reader in readers:
        outgoing = reader.columns(old)[:, parent]
        # Noise that sums to zero over each unit's copies lets them learn apart.
        noise = 0.1 * _fresh_rows(outgoing, len(outgoing))
        values = reader.layer.weight.clone()
        values.narrow(1, reader.start, old + count).copy_(outgoing + noise - noise @ family)
        replace(reader.layer, "weight", values)


def deepen(last: Block, activation: nn.Module) -> Block:
    """A block that passes on the output of `last`, which has no layer norm."""
    width = last.width
    if not isinstance(last.activation, (nn.ReLU, nn.Identity)):
        activation = Blend(activation)
    new = Block(_identity(last), None, adopt(activation, last.layer))
    if isinstance(last.norm, BatchNorm):
        # Batch norm passes its input on if its weight and bias are that input's statistics.
        normal = torch.randn(PROBES, width).to(last.bias)
        variance, mean = torch.var_mean(
            last.activation(normal * last.norm.weight + last.norm.bias), 0
        )
        new.norm = norm = adopt(type(last.norm)(width), last.norm)
        replace(norm, "running_mean", mean)
        replace(norm, "running_var", variance)
        replace(norm, "weight", (variance + norm.eps).sqrt())
        replace(norm, "bias", mean)
    return new


def deepen_normalised(last: Block, activation: nn.Module, inputs: Tensor) -> Block:
    """A block that takes over the layer norm and activation of `last`, whose `inputs` are given.

    `last` gets a norm that holds its new activation in the linear region. The new layer is a
    multiple of the identity, and its norm cancels that multiple and the shift.
    """
    assert last.norm is not None
    norm = adopt(nn.LayerNorm(last.width), last.norm)
    normal = norm(last.layer(inputs))
    if (threshold := _LINEAR_FROM.get(type(activation))) is not None:
        replace(norm, "bias", norm.bias + threshold + (-normal.min()).clamp(min=4))
    else:
        replace(norm, "weight", norm.weight * _LINEAR_WITHIN.get(type(activation), _NARROW))
    new = Block(_identity(last), last.norm, last.activation)
    last.norm, last.activation = norm, adopt(activation, last.layer)

    # An Adam step moves an output by about lr * sum(|input|), and the shift makes that sum large.
    # This multiple leaves the step as small beside the signal as it is in an ordinary layer.
    passed = last(inputs)
    signal = passed.std(1, correction=0).mean().clamp(min=1e-4)
    multiple = (5 * passed.abs().mean()).clamp(min=1) / signal
    replace(new.layer, "weight", new.layer.weight * multiple)
    return new


def _identity(neighbour: Block) -> nn.Linear | Conv:
    """A layer of the neighbour's kind that passes its output on. A noisy one starts quiet."""
    width = neighbour.width
    layer: nn.Linear | Conv
    if isinstance(neighbour.layer, NoisyLinear):
        layer = NoisyLinear(width, width, std_init=0)
    elif isinstance(neighbour.layer, nn.Linear):
        layer = nn.Linear(width, width)
    else:
        layer = type(neighbour.layer)(width, width, 1)
    layer.weight.copy_(torch.eye(width).view_as(layer.weight))
    assert layer.bias is not None
    layer.bias.zero_()
    return adopt(layer, neighbour.layer)
