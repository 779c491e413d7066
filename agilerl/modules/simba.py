"""SimBa (arXiv:2410.09754): an MLP of residual blocks, which gains from being large."""

import math
from collections.abc import Iterable
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, nn

from agilerl.modules import _checks, _shrink
from agilerl.modules._blocks import PROBES, Block, Reader, as_input
from agilerl.modules._inputs import as_rows
from agilerl.modules._origins import adopt, leading, replace
from agilerl.modules._residual import Parts, Residual, like, resize, select, without_weakest
from agilerl.modules.activations import get_activation
from agilerl.modules.base import Device, MutationType, mutation

__all__ = ["EvolvableSimBa", "create_simba"]

_NODE_STEPS = (16, 32, 64)


class _SimBaBlock(nn.Module):
    def __init__(self, width: int, scale_factor: int) -> None:
        super().__init__()
        self.layer_norm = nn.LayerNorm(width)
        self.linear1 = nn.Linear(width, scale_factor * width)
        self.linear2 = nn.Linear(scale_factor * width, width)
        for layer in self.linear1, self.linear2:
            nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
            nn.init.zeros_(layer.bias)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.linear2(self.linear1(self.layer_norm(x)).relu())


class EvolvableSimBa(Residual):
    """A linear layer, `num_blocks` residual blocks, a layer norm and a linear layer, in `model`.

    A block adds to its input a layer norm, a linear layer that is `scale_factor` times as wide, a
    ReLU, and a linear layer back to `hidden_size`.
    """

    _LAYOUT = ("num_inputs", "hidden_size", "scale_factor")

    def __init__(
        self,
        num_inputs: int,
        num_outputs: int,
        hidden_size: int,
        num_blocks: int,
        output_activation: str | None = None,
        scale_factor: int = 4,
        min_blocks: int = 1,
        max_blocks: int = 4,
        min_mlp_nodes: int = 16,
        max_mlp_nodes: int = 500,
        device: Device = "cpu",
        name: str = "simba",
        random_seed: int | None = None,
    ) -> None:
        blocks = num_blocks, min_blocks, max_blocks
        super().__init__(num_outputs, output_activation, blocks, device, name, random_seed)
        self.num_inputs = _checks.size("num_inputs", num_inputs)
        self.hidden_size = _checks.size("SimBa's hidden_size", hidden_size)
        self.scale_factor = _checks.size("scale_factor", scale_factor)
        self.min_mlp_nodes, self.max_mlp_nodes = _checks.limits(
            "mlp_nodes", min_mlp_nodes, max_mlp_nodes
        )
        self._build()

    def forward(self, x: Any) -> Tensor:
        """[batch, num_outputs] from a tensor or array: a batch of any shape, or one vector."""
        return self.model(as_rows(as_input(x, self.model[0]), self.num_inputs))

    @mutation(MutationType.LAYER)
    def add_block(self) -> dict[str, int] | None:
        """Add a block that adds nothing yet. At the limit, add nodes."""
        if self.num_blocks >= self.max_blocks:
            return self.add_node()
        new = _SimBaBlock(self.hidden_size, self.scale_factor)
        new.linear2.weight.zero_()
        self._install([*self._blocks(), adopt(new, self.model[0])])
        return None

    @mutation(MutationType.LAYER)
    def remove_block(self) -> dict[str, int] | None:
        """Remove the block that adds least. At the limit, add nodes."""
        if self.num_blocks <= self.min_blocks:
            return self.add_node()
        probes = self._probes()
        streams = self._streams(probes)
        wanted = self.model[-3:-1](streams[-1])
        added = torch.stack(streams).diff(dim=0).flatten(1).norm(dim=1)
        self._install(without_weakest(self._blocks(), added.unbind()))
        self._refit(probes, wanted)
        return None

    @mutation(MutationType.NODE)
    def add_node(self, numb_new_nodes: int | None = None) -> dict[str, int]:
        """Raise `hidden_size`, keeping the outputs. Past the limit, do nothing."""
        count = self._pick_step("numb_new_nodes", numb_new_nodes, _NODE_STEPS)
        if self.hidden_size + count <= self.max_mlp_nodes:
            self._widen(count)
        return {"numb_new_nodes": count}

    @mutation(MutationType.NODE)
    def remove_node(self, numb_new_nodes: int | None = None) -> dict[str, int]:
        """Drop the least used nodes. Past the limit, do nothing."""
        count = self._pick_step("numb_new_nodes", numb_new_nodes, _NODE_STEPS)
        if self.hidden_size - count >= self.min_mlp_nodes:
            self._narrow(count)
        return {"numb_new_nodes": count}

    def _widen(self, count: int) -> None:
        """New units carry the mean of the old, which every norm turns to exactly zero.

        So their outgoing weights can be random, and that lets them learn apart. They dilute the
        variance, which a gain on every writer restores, and which the norms' weights then undo.
        """
        old, new = self.hidden_size, self.hidden_size + count
        source, gain = leading(old, new), math.sqrt(new / old)
        for block in self._blocks():
            resize([block.linear1], [Reader(block.linear2)], self.scale_factor * new)
        for writer in self._writers():
            for name in "weight", "bias":
                values = getattr(writer, name)
                means = values.mean(0).expand(count, *values.shape[1:])
                replace(writer, name, gain * torch.cat([values, means]), (0, source))
        for norm, reader in self._readers():
            replace(norm, "weight", norm.weight / gain)
            select([norm], [], source)
            columns = 0.1 * like(reader.weight, (len(reader.weight), count))
            replace(reader, "weight", torch.cat([reader.weight, columns], 1), (1, source))
        self.hidden_size = new
        self._refresh()

    def _narrow(self, count: int) -> None:
        probes, readers = self._probes(), self._readers()
        streams = self._streams(probes)
        normed = [norm(stream) for (norm, _), stream in zip(readers, streams, strict=True)]
        wanted = self.model[-2](normed[-1])
        uses = [
            nn.functional.normalize(x.std(0) * reader.weight.norm(dim=0), dim=0)
            for (_, reader), x in zip(readers, normed, strict=True)
        ]
        keep = torch.stack(uses).sum(0).topk(self.hidden_size - count).indices.sort().values
        for block, x in zip(self._blocks(), normed, strict=False):
            inner = Block(block.linear1, None, nn.ReLU())
            _shrink.narrow(inner, [Reader(block.linear2)], self.scale_factor * count, x)
        select(self._writers(), [], keep)
        for (norm, reader), stream, x in zip(readers, streams, normed, strict=True):
            # The norm's weight makes up for the change in variance, and the bias for the means.
            spread = stream.std(1, correction=0).mean().clamp(min=1e-12)
            gain = stream[:, keep].std(1, correction=0).mean() / spread
            dropped = x.mean(0).index_fill(0, keep, 0)
            replace(reader, "bias", reader.bias + reader.weight @ dropped)
            replace(norm, "weight", norm.weight * gain.clamp(0.1, 10))
            select([norm], [Reader(reader)], keep)
        self.hidden_size -= count
        self._refit(probes, wanted)

    def _refit(self, probes: Tensor, wanted: Tensor) -> None:
        """Bring the last linear layer's outputs back towards `wanted`."""
        features, last = self.model[:-2](probes), self._output_block()
        weight, bias = _shrink._ridge(features, wanted - last.layer(features))
        replace(last.layer, "weight", last.layer.weight + weight)
        replace(last.layer, "bias", last.bias + bias)
        self._refresh()

    def _writers(self) -> list[Any]:
        """The layers whose outputs add up to the residual stream."""
        return [self.model[0], *(block.linear2 for block in self._blocks())]

    def _readers(self) -> list[tuple[Any, Any]]:
        """Each norm on the stream, and the layer after it."""
        inner = [(block.layer_norm, block.linear1) for block in self._blocks()]
        return [*inner, (self.model[-3], self.model[-2])]

    def _streams(self, x: Tensor) -> list[Tensor]:
        """What each of `_readers` gets."""
        blocks: Iterable[nn.Module] = self._blocks()
        return list(accumulate(blocks, lambda s, block: block(s), initial=self.model[0](x)))

    def _probes(self) -> Tensor:
        probes = self._parent_probes() if self._parent_probes else None
        probes = torch.randn(PROBES, self.num_inputs) if probes is None else probes
        return as_input(probes, self.model[0])

    def _new_parts(self) -> Parts:
        width, name = self.hidden_size, self.name
        first, last = nn.Linear(self.num_inputs, width), nn.Linear(width, self.num_outputs)
        for layer in first, last:
            nn.init.orthogonal_(layer.weight)
            nn.init.zeros_(layer.bias)
        return [
            (f"{name}_linear_layer_input", first),
            *self._numbered(_SimBaBlock(width, self.scale_factor) for _ in range(self.num_blocks)),
            (f"{name}_layer_norm_output", nn.LayerNorm(width)),
            (f"{name}_linear_layer_output", last),
            (f"{name}_activation_output", get_activation(self.output_activation)),
        ]


def create_simba(
    input_size: int,
    output_size: int,
    hidden_size: int,
    num_blocks: int,
    output_activation: str | None = None,
    scale_factor: float = 4.0,
    device: Device = "cpu",
    name: str = "simba",
) -> nn.Sequential:
    """The layers of an `EvolvableSimBa`, for use in a module of your own."""
    sizes = input_size, output_size, hidden_size, num_blocks
    factor: Any = int(scale_factor) if scale_factor % 1 == 0 else scale_factor  # else refused
    return EvolvableSimBa(*sizes, output_activation, factor, device=device, name=name).model
