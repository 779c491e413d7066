"""What the eager and fused back ends have in common: the arena, and encoders that are not dense."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from agilerl.cohort._arena import Arena
from agilerl.cohort._backend import Backend, Rows, inference_behaviour
from agilerl.cohort._graph import Graph, read_graph
from agilerl.cohort._member import Member
from agilerl.errors import SettingError
from agilerl.spaces._observations import first_leaf, map_tree

#: From inputs [member, row, feature], the rows and the anchor, to each network's outputs.
Program = Callable[[Tensor, Rows, Tensor], tuple[Tensor, ...]]


class Gather(torch.autograd.Function):
    """Reads the arena's values at `index`, and adds their gradient to the arena's."""

    @staticmethod
    def forward(ctx: Any, arena: Arena, index: Tensor, anchor: Tensor) -> Tensor:
        ctx.arena, ctx.index = arena, index
        return arena.values.view(-1).index_select(0, index.view(-1)).view(index.shape)

    @staticmethod
    def backward(ctx: Any, *slopes: Tensor) -> Any:
        ctx.arena.grads.view(-1).index_add_(0, ctx.index.view(-1), slopes[0].reshape(-1))
        return None, None, None


def positions(arena: Arena, member: int, tensor: Tensor) -> Tensor:
    """Where each element of a member's tensor lies in the flattened arena."""
    first = member * arena.values.shape[1] + arena.offset(member, tensor)
    return torch.arange(first, first + tensor.numel()).view(tensor.shape)


class StackedBackend(Backend):
    def __init__(self, members: Sequence[Member]) -> None:
        self.members = members
        self.arena = Arena(members)
        # Autograd calls a function's backward only if an input needs a gradient. This is the input.
        self._anchor = torch.zeros((), device=self.arena.device, requires_grad=True)
        self._programs: dict[tuple[str, ...], tuple[list[Graph], Program]] = {}
        self._indices: dict[tuple[str, str], Tensor] = {}
        self._front_grads: dict[Tensor, Tensor] = {}

    @abstractmethod
    def _program(self, graphs: Sequence[Graph]) -> Program: ...

    @abstractmethod
    def _adam(self, optimizer: str, rows: Rows, lr: Tensor, max_norm: Tensor | None) -> None: ...

    def forward(self, networks: tuple[str, ...], x: Any, rows: Rows) -> tuple[Tensor, ...]:
        if networks not in self._programs:
            graphs = [read_graph([getattr(m, name) for name in networks]) for m in self.members]
            self._programs[networks] = graphs, self._program(graphs)
            for m, graph in enumerate(graphs):
                for parameter in graph.front.parameters() if graph.front else ():
                    self._front_grads[parameter] = self.arena.grad(m, parameter)
        graphs, program = self._programs[networks]
        x = x.flatten(2) if graphs[0].front is None else self._fronts(graphs, x, rows)
        # The fused kernel trusts these sizes.
        features = max(graph.layers[0].inputs for graph in graphs)
        if x.shape != (len(graphs), rows.most, features):
            raise SettingError(
                f"{networks[0]} takes {rows.most} rows of {features} features for each of "
                f"{len(graphs)} members, but its input has shape {tuple(x.shape)}."
            )
        return program(x, rows, self._anchor)

    def _fronts(self, graphs: Sequence[Graph], x: Any, rows: Rows) -> Tensor:
        """Each member's encoder on its own rows, padded to a common shape."""
        batch, width = first_leaf(x).shape[1], max(graph.layers[0].inputs for graph in graphs)
        latents = []
        for m, (graph, count) in enumerate(zip(graphs, rows.counts, strict=True)):
            assert graph.front is not None
            if count:
                with inference_behaviour(graph.front):
                    latent = graph.front(map_tree(lambda t, m=m, n=count: t[m, :n], x))
                if latent.shape != (count, graph.layers[0].inputs):
                    raise SettingError(f"A head does not fit its encoder's output, {latent.shape}.")
                latents.append(F.pad(latent, (0, width - latent.shape[1], 0, batch - count)))
            else:
                latents.append(self.arena.values.new_zeros(batch, width))
        return torch.stack(latents)

    def parameter(self, network: str, name: str) -> Tensor:
        if (network, name) not in self._indices:
            tensors = [getattr(getattr(member, network), name) for member in self.members]
            index = torch.stack([positions(self.arena, m, t) for m, t in enumerate(tensors)])
            self._indices[network, name] = index.to(self.arena.device)
        return Gather.apply(self.arena, self._indices[network, name], self._anchor)

    def step(
        self, optimizer: str, loss: Tensor, rows: Rows, lr: Tensor, max_norm: Tensor | None
    ) -> None:
        grads = self.arena.grads[:, self.arena.moments[optimizer].columns].zero_()
        for parameter, grad in self._front_grads.items():
            parameter.grad = grad
        loss.sum().backward()
        if replicas := self.members[0]._replicas:
            replicas.average_(mean := grads.contiguous())
            grads.copy_(mean)
        self._adam(optimizer, rows, lr, max_norm)

    def follow(self, target: str, source: str, tau: Tensor) -> None:
        values, spans = self.arena.values, self.arena.spans
        values[:, spans[target]].lerp_(values[:, spans[source]], tau[:, None])
