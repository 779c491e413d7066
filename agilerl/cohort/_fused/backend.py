"""Runs a cohort's dense layers and its Adam step in compiled kernels, under torch's autograd."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from agilerl.cohort._arena import Arena
from agilerl.cohort._backend import Rows
from agilerl.cohort._fused import kernels
from agilerl.cohort._fused.simd import LANES
from agilerl.cohort._graph import ACTIVATIONS, Graph
from agilerl.cohort._stacked import StackedBackend

_NO_GRADIENT = np.empty((0, 0, 0), np.float32)


def _room(*shape: int) -> np.ndarray:
    """Uninitialised floats. Torch aligns them to cache lines, and NumPy would not."""
    return torch.empty(shape, dtype=torch.float32).numpy()


class _Program:
    """Each member's graph as a table of offsets, with the memory that the kernels work in."""

    def __init__(self, arena: Arena, graphs: Sequence[Graph]) -> None:
        self.values, self.grads = arena.values.numpy(), arena.grads.numpy()
        self.depths = np.array([len(graph.layers) for graph in graphs], np.int64)
        self.table = np.full((len(graphs), self.depths.max(), kernels.COLUMN + 1), -1, np.int64)
        ends = np.cumsum(graphs[0].output_widths).tolist()
        self.columns = [slice(a, b) for a, b in zip([0, *ends], ends, strict=False)]
        # The slack lets `transpose` read a whole block at the end of a tile.
        self.size = LANES * LANES + max(self._tabulate(arena, m, g) for m, g in enumerate(graphs))
        widest = int(self.table[:, :, kernels.OUTPUTS].max())
        self.tile = _room(1, 1, self.size)
        self.slopes = _room(kernels.CHUNK // LANES, self.size)
        self.scratch = _room(kernels.CHUNK * LANES + widest * (kernels.PITCH + 3 * LANES))
        self.spare = _room(0)  # the last backward pass's tiles, for the next forward pass

    def _tabulate(self, arena: Arena, member: int, graph: Graph) -> int:
        """Fill in one member's table, and return the size of its tile."""
        table, free = self.table[member], graph.layers[0].inputs * LANES
        for row, layer in zip(table, graph.layers, strict=False):
            row[: kernels.WEIGHT] = (
                layer.inputs,
                layer.outputs,
                list(ACTIVATIONS).index(layer.activation),
            )
            row[kernels.WEIGHT : kernels.SOURCE] = [
                -1 if tensor is None else arena.offset(member, tensor) for tensor in layer.tensors
            ]
            row[kernels.SOURCE] = table[layer.source, kernels.RESULT] if layer.source >= 0 else 0
            row[kernels.RESULT], row[kernels.NORMED] = free, free + layer.outputs * LANES
            free += (2 * layer.outputs + 1) * LANES
        table[graph.outputs, kernels.COLUMN] = [columns.start for columns in self.columns]
        return free

    def run(self, x: Tensor, rows: np.ndarray, tiles: np.ndarray) -> tuple[Tensor, ...]:
        members, batch, _ = x.shape
        out = np.zeros((members, self.columns[-1].stop, batch + -batch % LANES), np.float32)
        inputs = np.ascontiguousarray(x.detach().numpy(), np.float32)
        kernels.forward(self.table, self.depths, rows, self.values, inputs, tiles, out)
        return tuple(torch.from_numpy(out[:, c, :batch].swapaxes(1, 2)) for c in self.columns)

    def __call__(self, x: Tensor, rows: Rows, anchor: Tensor) -> tuple[Tensor, ...]:
        if torch.is_grad_enabled():
            return _Differentiable.apply(self, rows.array, x, anchor)
        return self.run(x, rows.array, self.tile)


class _Differentiable(torch.autograd.Function):
    """The weights' gradients go straight into the arena, and only the input's back to autograd."""

    @staticmethod
    def forward(ctx: Any, program: _Program, rows: np.ndarray, x: Tensor, _: Tensor) -> Any:
        shape = (x.shape[0], -(-x.shape[1] // LANES), program.size)
        needed = shape[0] * shape[1] * shape[2]
        room = program.spare if program.spare.size >= needed else _room(needed)
        program.spare = room[:0]
        tiles = room[:needed].reshape(shape)
        ctx.saved = program, rows, room, tiles, x.shape
        return program.run(x, rows, tiles)

    @staticmethod
    def backward(ctx: Any, *slopes: Tensor) -> Any:
        (program, rows, room, tiles, shape), ctx.saved = ctx.saved, None
        dout = np.empty((shape[0], program.columns[-1].stop, shape[1]), np.float32)
        for columns, slope in zip(program.columns, slopes, strict=True):
            dout[:, columns] = slope.numpy().swapaxes(1, 2)
        dx = np.zeros(shape, np.float32) if ctx.needs_input_grad[2] else _NO_GRADIENT
        kernels.backward(
            *(program.table, program.depths, rows, program.values, program.grads),
            *(tiles, dout, dx, program.slopes, program.scratch),
        )
        program.spare = room
        return None, None, torch.from_numpy(dx) if dx.size else None, None


class FusedBackend(StackedBackend):
    name = "fused"

    def _program(self, graphs: Sequence[Graph]) -> _Program:
        return _Program(self.arena, graphs)

    def _adam(self, optimizer: str, rows: Rows, lr: Tensor, max_norm: Tensor | None) -> None:
        moments = self.arena.moments[optimizer]
        kernels.adam(
            rows.array,
            self.arena.values.numpy(),
            self.arena.grads.numpy(),
            moments.columns.start,
            moments.means.numpy(),
            moments.squares.numpy(),
            moments.steps.numpy(),
            lr.numpy(),
            np.full(len(lr), np.inf, np.float32) if max_norm is None else max_norm.numpy(),
            np.array([*moments.betas, moments.eps]),
        )
