"""Making a network narrower or shallower, and losing as little as possible.

A mutation has no data. It runs made-up inputs (probes) through the network, and refits the layer
after the cut to give what it gave before.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from agilerl.modules._blocks import PROBES, BatchNorm, Block, Conv, Reader, through
from agilerl.modules._origins import amplify_noise, rearrange, replace

# The ridge penalty, as a share of the features' variance. Probes are only like real inputs, so a
# fit must not lean on directions in which they barely vary.
_RIDGE = 1e-3


def narrow(block: Block, readers: Sequence[Reader], count: int, inputs: Tensor | None) -> None:
    """Drop the `count` least used units. Without probe `inputs`, use is judged by the weights."""
    old = block.width
    before = None if inputs is None else block(inputs)
    spread = _spread(block, inputs)
    if before is None:
        activity = spread if block.norm is None else spread * block.norm.weight.abs()
    else:
        activity = before.std(0)
        activity += 0.1 * activity.mean()  # A unit that the probes miss may still be in use.
    use = activity * sum(reliance(reader, old) for reader in readers)
    keep = use.topk(old - count).indices.sort().values

    outgoing = [reader.columns(old) for reader in readers]
    for reader in readers:
        rearrange(reader.layer, "weight", (1, reader.positions(old, keep)))
    for part in (block.layer, block.norm):
        for name in ("weight", "bias", "running_mean", "running_var"):
            if part is not None and getattr(part, name, None) is not None:
                rearrange(part, name, (0, keep))
    if (norm := block.layer_norm) is not None:
        # The reverse of what widening does: keep the variance, and undo that in the norm.
        kept = _spread(block, inputs).square().mean()
        gain = (spread.square().mean() / kept).sqrt().where(kept > 0, 1).clamp(0.1, 10)
        replace(block.layer, "weight", block.layer.weight * gain)
        replace(block.layer, "bias", block.bias * gain)
        amplify_noise(block.layer, gain)
        replace(norm, "weight", norm.weight / gain)

    if inputs is not None and before is not None:
        after = block(inputs)
        for reader, columns in zip(readers, outgoing, strict=True):
            weight, bias = _ridge(after, before @ columns.T - after @ columns[:, keep].T)
            beside = reader.layer.weight.shape[1] - reader.start - len(keep)
            weight = F.pad(weight, (reader.start, beside))
            replace(reader.layer, "weight", reader.layer.weight + weight)
            replace(reader.layer, "bias", reader.bias + bias)


def _spread(block: Block, inputs: Tensor | None) -> Tensor:
    """Each unit's typical size before its activation, and before any layer norm's division."""
    units = block.layer.weight.flatten(1) if inputs is None else block.layer(inputs).T
    if block.layer_norm is not None:
        units = units - units.mean(0)
    spread = units.square().mean(1).sqrt()
    return torch.ones_like(spread) if isinstance(block.norm, BatchNorm) else spread


def reliance(reader: Reader, units: int) -> Tensor:
    """How much a reader relies on each unit. Every reader has an equal say."""
    weights = reader.columns(units).transpose(0, 1).reshape(units, -1).norm(dim=1)
    return F.normalize(weights, dim=0)


def _ridge(features: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """The weight and bias of a linear layer that maps `features` to about `targets`."""
    centred = (features - features.mean(0)).float()
    gram = centred.T @ centred
    gram.diagonal().add_(_RIDGE * gram.diagonal().mean() + 1e-6)
    solved = torch.linalg.solve_ex(gram, centred.T @ (targets - targets.mean(0)).float()).result
    weight = solved.T.to(features)
    return weight, targets.mean(0) - weight @ features.mean(0)


def drop_linear(blocks: list[Block], inputs: Tensor, position: int | None = None) -> int:
    """Take a hidden block out of `blocks`, refit the next, and return its position.

    Unless that is given, it is the block that the outputs miss least.
    """
    outputs = through(blocks, inputs)
    fits, errors = [], []
    for i, block in enumerate(blocks[:-1]):
        following, onward = blocks[i + 1], block(inputs)
        targets = following.layer(onward)
        if block.layer_norm is not None and following.layer_norm is not None:
            # No linear layer can divide each row by its own deviation, as the block's norm does.
            # It need not: the next norm ignores a row's scale.
            deviation = block.layer(inputs).std(1, correction=0, keepdim=True) + 1e-6
            targets = (targets - targets.mean(1, keepdim=True)) * deviation
            targets /= targets.std(correction=0) + 1e-6
        weight, bias = _ridge(inputs, targets)
        rest = following.finish(F.linear(inputs, weight, bias))
        errors.append((through(blocks[i + 2 :], rest) - outputs).square().mean())
        fits.append((weight, bias))
        inputs = onward
    if position is None:
        position = len(errors) - 1 if outputs.is_meta else int(torch.stack(errors).argmin())
    del blocks[position]
    replace(blocks[position].layer, "weight", fits[position][0], related=False)
    replace(blocks[position].layer, "bias", fits[position][1])
    return position


def drop_convolution(block: Block, dense: Block, image: Sequence[int]) -> None:
    """Fold a linear approximation of `block`, which reads `image`, into the layer after it."""
    layer = block.layer
    assert isinstance(layer, Conv)
    slope, offset = _linearised(block)
    axes = zip(image[1:], layer.kernel_size, layer.stride, strict=True)
    steps, unread = zip(*(divmod(side - k, stride) for side, k, stride in axes), strict=True)
    weight = dense.layer.weight.view(dense.width, block.width, -1)
    bias = dense.bias + weight.sum(2) @ (slope * block.bias + offset)
    maps = (weight * slope[:, None]).unflatten(2, [count + 1 for count in steps])
    transposed = getattr(F, f"conv_transpose{len(steps)}d")
    folded = transposed(maps, layer.weight, stride=layer.stride, output_padding=unread)
    replace(dense.layer, "weight", folded.flatten(1), related=False)
    replace(dense.layer, "bias", bias)


def _linearised(block: Block) -> tuple[Tensor, Tensor]:
    """For each channel, the line that best fits the norm and activation on non-negative maps."""
    weight = block.layer.weight
    patches = torch.randn(PROBES, *weight.shape[1:]).relu().to(weight)
    x = block.layer(patches)
    mode = block.norm is not None and block.norm.training
    if block.norm is not None:
        block.norm.eval()
    x, y = x.flatten(1), block.finish(x).flatten(1)
    if block.norm is not None:
        block.norm.train(mode)
    slope = ((x - x.mean(0)) * y).mean(0) / x.var(0, correction=0).clamp(min=1e-12)
    return slope, y.mean(0) - slope * x.mean(0)
