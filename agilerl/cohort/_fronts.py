"""Runs the encoders that are not dense: like CNNs as grouped convolutions, the rest one by one."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from agilerl.cohort._backend import Rows, inference_behaviour
from agilerl.cohort._graph import Graph, is_activation
from agilerl.errors import SettingError
from agilerl.modules.cnn import EvolvableCNN
from agilerl.spaces._observations import first_leaf, map_tree

#: The kinds of device on which grouped convolutions are no faster than a loop over members.
LOOPING_DEVICES = {"cpu"}


@dataclass
class Encoded:
    """An input whose encoders have run already."""

    latents: dict[int, Tensor]  # [row, feature], of each member that has rows


def side_by_side(parts: dict[int, Tensor], shape: Sequence[int], device: torch.device) -> Tensor:
    """Some members' [row, feature], padded with zeros to `shape`, [member, row, feature]."""
    (members, rows, width), padded = shape, {}
    for m, part in parts.items():
        padding = 0, width - part.shape[1], 0, rows - part.shape[0]
        padded[m] = F.pad(part.float(), padding) if any(padding) else part.float()
    if len(padded) < members:
        nothing = torch.zeros(rows, width, dtype=torch.float32, device=device)
        padded = dict.fromkeys(range(members), nothing) | padded
    return torch.stack([padded[m] for m in range(members)])


class Fronts:
    def __init__(self, graphs: Sequence[Graph], device: torch.device) -> None:
        self._device = device
        self._encoders: list[Any] = [graph.front for graph in graphs]
        self._widths = [graph.inputs for graph in graphs]
        grouping = device.type not in LOOPING_DEVICES
        self._kinds = [_trunk_kind(encoder) if grouping else None for encoder in self._encoders]

    def __call__(self, x: Any, rows: Rows) -> Tensor:
        """Each member's encoder on its own rows, padded to [member, row, feature]."""
        if isinstance(x, Encoded):
            latents, batch = x.latents, rows.most
        else:
            latents, batch = dict(self._encode(x, rows)), first_leaf(x).shape[1]
        for m, latent in latents.items():
            if latent.shape[1:] != (self._widths[m],) or len(latent) < rows.counts[m]:
                raise SettingError(f"A head does not fit its encoder's output, {latent.shape}.")
        return side_by_side(latents, (len(self._widths), batch, max(self._widths)), self._device)

    def _encode(self, x: Any, rows: Rows) -> Iterator[tuple[int, Tensor]]:
        for members in self._batches(x, rows):
            count = max(rows.counts[m] for m in members)
            yield from zip(members, self._run(members, x, count), strict=True)

    def _batches(self, x: Any, rows: Rows) -> list[list[int]]:
        """The members that run together. Padding at most doubles one's rows."""
        batches: dict[Hashable, list[int]] = {}
        for m, (cnn, kind, count) in enumerate(
            zip(self._encoders, self._kinds, rows.counts, strict=True)
        ):
            if not count:
                continue
            key: Hashable = m
            if kind is not None and _channels_first(cnn, x) is not None:
                modes = tuple(_uses_batch(part) for part in cnn.model)
                key = kind, modes, count if any(modes) else (count - 1).bit_length()
            batches.setdefault(key, []).append(m)
        return list(batches.values())

    def _run(self, members: list[int], x: Any, count: int) -> Iterator[Tensor]:
        encoders = [self._encoders[m] for m in members]
        if len(members) == 1:
            with inference_behaviour(encoders[0]):
                latent = encoders[0](map_tree(lambda t: t[members[0], :count], x))
            yield latent
            return
        images = _channels_first(encoders[0], x)
        assert images is not None
        maps = torch.cat([images[m, :count] for m in members], 1).float()
        for parts in zip(*(_split(cnn)[0] for cnn in encoders), strict=True):
            maps = _side_by_side(parts, maps)
        for cnn, latent in zip(encoders, maps.chunk(len(members), 1), strict=True):
            with inference_behaviour(cnn):
                for part in _split(cnn)[1]:
                    latent = part(latent)
            yield latent


def _split(cnn: EvolvableCNN) -> tuple[list[Any], list[Any]]:
    """The trunk, which works on maps, and the rest."""
    parts = list(cnn.model)
    end = next((i for i, part in enumerate(parts) if type(part) is nn.Flatten), 0)
    return parts[:end], parts[end:]


def _trunk_kind(encoder: nn.Module) -> Hashable:
    """Equal for CNNs whose trunks can run side by side, and None for one that runs alone."""
    if type(encoder) is not EvolvableCNN:
        return None
    kinds: list[Hashable] = []
    for part in _split(encoder)[0]:
        if type(part) is nn.Conv2d and part.bias is not None and part.padding_mode == "zeros":
            kinds.append((part.weight.shape, part.stride, part.padding, part.dilation, part.groups))
        elif type(part) is nn.BatchNorm2d and _is_usual(part):
            kinds.append((part.momentum, part.eps))
        elif is_activation(part):
            kinds.append(type(part).__name__)
        else:
            return None
    return (*encoder.input_shape, *kinds) if kinds else None


def _is_usual(norm: nn.BatchNorm2d) -> bool:
    return all(
        part is not None for part in (norm.weight, norm.bias, norm.running_mean, norm.momentum)
    )


def _uses_batch(part: nn.Module) -> bool:
    return type(part) is nn.BatchNorm2d and part.training and torch.is_grad_enabled()


def _channels_first(cnn: EvolvableCNN, x: Tensor) -> Tensor | None:
    """None if the images do not fit, which the CNN itself will report."""
    channels, height, width = cnn.input_shape
    if x.shape[2:] == (channels, height, width):
        return x
    return x.movedim(-1, 2) if x.shape[2:] == (height, width, channels) else None


def _side_by_side(parts: Sequence[Any], maps: Tensor) -> Tensor:
    """One layer of each member, on maps [row, member * channel, height, width]."""
    first = parts[0]
    if type(first) not in (nn.Conv2d, nn.BatchNorm2d):
        return first(maps)
    weight, bias = torch.cat([p.weight for p in parts]), torch.cat([p.bias for p in parts])
    if type(first) is nn.Conv2d:
        groups = first.groups * len(parts)
        return F.conv2d(maps, weight, bias, first.stride, first.padding, first.dilation, groups)
    means, variances = [p.running_mean for p in parts], [p.running_var for p in parts]
    mean, variance, learning = torch.cat(means), torch.cat(variances), _uses_batch(first)
    maps = F.batch_norm(maps, mean, variance, weight, bias, learning, first.momentum, first.eps)
    if learning:
        moved = *mean.chunk(len(parts)), *variance.chunk(len(parts))
        torch._foreach_copy_([*means, *variances], list(moved))
        torch._foreach_add_([p.num_batches_tracked for p in parts], 1)
    return maps
