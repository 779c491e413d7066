"""The evolvable Transformer-XL (arXiv:1901.02860), whose memory is the episode so far."""

import math
from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from agilerl.errors import SettingError, unknown_name
from agilerl.modules import _checks, _grow, _shrink
from agilerl.modules._blocks import PROBES, Block, Reader, as_input
from agilerl.modules._recurrent import Recurrent
from agilerl.modules.base import Device, MutationType, mutation, preserve_parameters
from agilerl.typing import BatchDimension

__all__ = ["EvolvableTransformerXL"]

_NODE_STEPS = (16, 32, 64)
_ENCODINGS = ("absolute", "learned", "none")


class EvolvableTransformerXL(Recurrent):
    """A linear embedding, `num_layers` pre-norm transformer layers and a linear layer, in `model`.

    At each step a layer attends to its present input and to its inputs at the `memory_length` steps
    before, within the episode. No gradient flows into a stored input.

    The hidden state has `<name>_memory`, [memory_length, sequence, num_layers * dim + 1]: the
    layers' inputs at each of those steps, and its number in the episode.

    `positional_encoding` is "absolute" for sinusoids of that number, "learned" for a table in which
    steps past `max_episode_steps` share the last row, or "none". Mutations change `hidden_size`,
    the widths of the feed-forward layers, which by default are `dim`.
    """

    _OUTPUT = "output"

    def __init__(
        self,
        input_size: int,
        num_outputs: int,
        dim: int = 384,
        num_layers: int = 3,
        num_heads: int = 4,
        memory_length: int = 119,
        positional_encoding: str = "absolute",
        max_episode_steps: int = 1024,
        hidden_size: Sequence[int] | None = None,
        output_activation: str | None = None,
        min_mlp_nodes: int = 16,
        max_mlp_nodes: int = 2048,
        device: Device = "cpu",
        name: str = "trxl",
        random_seed: int | None = None,
    ) -> None:
        super().__init__(input_size, num_outputs, output_activation, device, name, random_seed)
        self.dim, self.num_heads = _checks.size("dim", dim), _checks.size("num_heads", num_heads)
        if dim % num_heads:
            raise SettingError(f"dim is {dim}, which is not a multiple of num_heads, {num_heads}.")
        self.num_layers = _checks.size("num_layers", num_layers)
        self.memory_length = _checks.size("memory_length", memory_length)
        if positional_encoding not in _ENCODINGS:
            raise unknown_name("positional encoding", positional_encoding, _ENCODINGS)
        self.positional_encoding = positional_encoding
        self.max_episode_steps = _checks.size("max_episode_steps", max_episode_steps)
        widths = [dim] * num_layers if hidden_size is None else hidden_size
        self.hidden_size = _checks.sizes("hidden_size", widths)
        if len(self.hidden_size) != num_layers:
            raise SettingError(f"hidden_size needs a width for each of {num_layers} layers.")
        self.min_mlp_nodes, self.max_mlp_nodes = _checks.limits(
            "mlp_nodes", min_mlp_nodes, max_mlp_nodes
        )
        self.model = self._new_model().to(device)

    @property
    def hidden_state_architecture(self) -> dict[str, tuple[int, Any, int]]:
        return {"memory": (self.memory_length, BatchDimension, self.num_layers * self.dim + 1)}

    @mutation(MutationType.NODE)
    def add_node(
        self, hidden_layer: int | None = None, numb_new_nodes: int | None = None
    ) -> dict[str, int]:
        """Widen a feed-forward layer, keeping the outputs. Past the limit, do nothing."""
        number = self._pick_layer(hidden_layer, self.num_layers)
        count = self._pick_step("numb_new_nodes", numb_new_nodes, _NODE_STEPS)
        if self.hidden_size[number] + count <= self.max_mlp_nodes:
            layer = self._layers[number]
            _grow.widen(layer.block, [Reader(layer.down)], count)
            self.hidden_size[number] += count
        return {"hidden_layer": number, "numb_new_nodes": count}

    @mutation(MutationType.NODE)
    def remove_node(
        self, hidden_layer: int | None = None, numb_new_nodes: int | None = None
    ) -> dict[str, int]:
        """Drop a feed-forward layer's least used nodes. Past the limit, do nothing."""
        number = self._pick_layer(hidden_layer, self.num_layers)
        count = self._pick_step("numb_new_nodes", numb_new_nodes, _NODE_STEPS)
        if self.hidden_size[number] - count >= self.min_mlp_nodes:
            layer = self._layers[number]
            probes = layer.second_norm(as_input(torch.randn(PROBES, self.dim), layer.up))
            _shrink.narrow(layer.block, [Reader(layer.down)], count, probes)
            self.hidden_size[number] -= count
        return {"hidden_layer": number, "numb_new_nodes": count}

    def recreate_network(self) -> None:
        """Follow widths that were set by hand, keeping the weights that overlap."""
        built = [layer.block.width for layer in self._layers], self._output_block().width
        if built != (self.hidden_size, self.num_outputs):
            self.model = preserve_parameters(self.model, self._new_model())

    @property
    def _layers(self) -> Any:
        return self.model[f"{self.name}_layers"]

    def _new_model(self) -> nn.ModuleDict:
        layers = (_Layer(self.dim, self.num_heads, width) for width in self.hidden_size)
        parts: dict[str, nn.Module] = {
            "embedding": nn.Linear(self.input_size, self.dim),
            "layers": nn.ModuleList(layers),
            "norm": nn.LayerNorm(self.dim),
        }
        if self.positional_encoding == "learned":
            parts["positions"] = nn.Embedding(self.max_episode_steps, self.dim)
        named = {f"{self.name}_{key}": part for key, part in parts.items()}
        return nn.ModuleDict(named | self._output_parts(self.dim))

    @property
    def _span(self) -> int:
        return self.memory_length

    def _advance(self, x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        outputs, traces = self._attend(x, state, x.new_zeros(x.shape[:2], dtype=torch.bool))
        return outputs, torch.cat([state, traces], 1)[:, -self.memory_length :]

    @classmethod
    def _unroll(
        cls, modules: Sequence[Self], x: Tensor, state: Tensor, starts: Tensor
    ) -> tuple[Tensor, Tensor]:
        (module,) = modules
        outputs, traces = module._attend(x[0], state[0], starts[0])
        return outputs[None], traces[None]

    def _attend(self, x: Tensor, state: Tensor, starts: Tensor) -> tuple[Tensor, Tensor]:
        span, steps = self.memory_length, torch.arange(x.shape[1], device=x.device)
        # How many steps of its episode came before each. A trace counts its own step too.
        began = torch.where(starts, steps, -state[:, -1, -1:].long())
        began = began.cummax(1).values if len(steps) > 1 else began  # which ONNX lacks
        age = steps - began
        distance = span + steps[:, None] - torch.arange(span + len(steps), device=x.device)
        visible = (distance >= 0) & (distance <= age.clamp(max=span)[..., None])
        positions = self._positions(torch.cat([(state[..., -1].long() - 1).clamp(min=0), age], 1))

        x, inputs = self.model[f"{self.name}_embedding"](x).to(state.dtype), []
        for layer, memory in zip(self._layers, state[..., :-1].split(self.dim, -1), strict=True):
            inputs.append(x.detach())
            x = layer(x, torch.cat([memory, x], 1) + positions, visible)
        traces = torch.cat([*inputs, (age + 1).to(x.dtype)[..., None]], -1)
        return self.model[f"{self.name}_norm"](x), traces

    def _positions(self, age: Tensor) -> Tensor | float:
        if self.positional_encoding == "learned":
            return self.model[f"{self.name}_positions"](age.clamp(max=self.max_episode_steps - 1))
        if self.positional_encoding == "none":
            return 0.0
        # Sines and cosines in turn, of wavelengths from 2 pi to 10,000 times that.
        feature = torch.arange(self.dim, device=age.device)
        frequency = 1e-4 ** (feature // 2 * 2 / self.dim)
        return torch.addcmul(feature % 2 * (math.pi / 2), age[..., None], frequency).sin_()


class _Layer(nn.Module):
    def __init__(self, dim: int, heads: int, width: int) -> None:
        super().__init__()
        self.heads = heads
        self.first_norm, self.second_norm = nn.LayerNorm(dim), nn.LayerNorm(dim)
        self.query, self.key, self.value = (nn.Linear(dim, dim, bias=False) for _ in range(3))
        self.mix = nn.Linear(dim, dim)
        self.up, self.activation, self.down = (
            nn.Linear(dim, width),
            nn.ReLU(),
            nn.Linear(width, dim),
        )

    @property
    def block(self) -> Block:
        return Block(self.up, None, self.activation)

    def forward(
        self,
        x: Tensor,  # [sequence, step, dim]
        context: Tensor,  # [sequence, place, dim], the memory and then x, with their positions
        visible: Tensor,  # [sequence, step, place]
    ) -> Tensor:
        context, steps = self.first_norm(context), x.shape[1]
        query = self.query(context[:, -steps:]).unflatten(-1, (self.heads, -1))
        key, value = (part.weight.unflatten(0, (self.heads, -1)) for part in (self.key, self.value))
        # Keys and values are linear in the context. Moving their weights to the other side of the
        # products costs a matrix product for each step, and not one for each place.
        probe = torch.einsum("bshe,hed->bshd", query * query.shape[-1] ** -0.5, key)
        scores = torch.einsum("bshd,bpd->bshp", probe, context)
        weights = F.softmax(scores.masked_fill(~visible[:, :, None], -math.inf), -1)
        read = torch.einsum("bshp,bpd->bshd", weights, context)
        x = x + self.mix(torch.einsum("bshd,hed->bshe", read, value).flatten(2))
        return x + self.down(self.block(self.second_norm(x)))
