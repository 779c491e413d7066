"""The back end that records the eager one's calls as CUDA graphs, and replays them."""

import warnings
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from agilerl.cohort._backend import Function, Rows, form
from agilerl.cohort._cuda import Recorder
from agilerl.cohort._eager import EagerBackend
from agilerl.cohort._graph import read_graph
from agilerl.cohort._member import Member, parts_of
from agilerl.cohort._reusable import ReusableArena
from agilerl.spaces._observations import map_tree

if TYPE_CHECKING:
    from agilerl.cohort._cohort import Cohort

#: Calls of a kind that run eagerly first, so that all that is made on first use exists.
WARM_UPS = 2
#: The kinds of call that a cohort remembers. The one that was used longest ago makes room.
MOST_RECORDINGS = 64
#: Devices on which a capture has failed. Each failure can leak memory, so one is the last.
_given_up: set[torch.device] = set()


class _FixedRows(Rows):
    """The rows that a graph sees: `counts` are run, and its tensors say which of them matter."""

    def __init__(self, counts: Sequence[int], device: torch.device, exact: bool) -> None:
        super().__init__(counts, device)
        self.even &= exact
        self._tensors = self.active, self.mask, self.weights
        self._shown = self.counts

    def show(self, rows: Rows) -> None:
        self.array = rows.array
        if rows.counts != self._shown:
            for own, given in zip(
                self._tensors, (rows.active, rows.mask, rows.weights), strict=True
            ):
                own.copy_(given)
            self._shown = rows.counts


@dataclass
class _Recording:
    """One kind of call. It keeps alive what its graph points at and the cohort does not own."""

    rows: _FixedRows
    calls: int = 0
    graph: torch.cuda.CUDAGraph | None = None
    inputs: Any = None
    outputs: tuple[Tensor, ...] = ()
    stepped: Sequence[str] = ()  # the optimizers, once for each step
    codec: object = None


class GraphsBackend(EagerBackend):
    name = "graphs"
    arena: ReusableArena
    _ARENA = ReusableArena

    def __init__(self, members: Sequence[Member]) -> None:
        super().__init__(members)
        self._recorder = Recorder(self.arena.device)
        self._recordings: OrderedDict[Hashable, _Recording] = OrderedDict()
        self._stepped: list[str] | None = None  # a list while a capture lasts
        self._front_parts = _front_parts(members)

    def seat(self, members: Sequence[Member]) -> bool:
        """Give the graphs to members built like the last. False if the arena is still in use."""
        self.members, self._front_parts = members, _front_parts(members)
        self._fronts.clear()
        self._front_grads.clear()
        return self.arena.hand_over(members)

    def call(
        self,
        cohort: "Cohort",
        function: Function,
        inputs: tuple[Any, ...],
        numbers: dict[str, float],
    ) -> tuple[Tensor, ...]:
        if not self._can_record(cohort.lead, inputs):
            return super().call(cohort, function, inputs, numbers)
        rows, recording = cohort.rows, self._recording(cohort, function, inputs, numbers)
        constants = {name: cohort.constant(name, value) for name, value in numbers.items()}
        cohort.refresh_settings()

        def run(inputs: tuple[Any, ...]) -> tuple[Tensor, ...]:
            cohort.rows = recording.rows
            try:
                return function(cohort, *inputs, **constants)
            finally:
                cohort.rows = rows

        if recording.graph is None and recording.calls >= WARM_UPS:
            try:
                self._capture(recording, run, inputs)
                recording.codec = cohort.lead._codec
            except Exception as error:
                self._give_up(function, error)
        recording.rows.show(rows)
        if recording.graph is None:
            with self._recorder.aside():
                outputs = run(_each(Tensor.contiguous, inputs))
            recording.calls += 1
            return outputs
        _each(Tensor.copy_, recording.inputs, inputs)
        recording.graph.replay()
        for optimizer in recording.stepped:
            cohort.count_steps(optimizer, rows.array)
        return tuple(output.clone() for output in recording.outputs)

    def descend(self, optimizer: str, rows: Rows, lr: Tensor, max_norm: Tensor | None) -> None:
        super().descend(optimizer, rows, lr, max_norm)
        if self._stepped is not None:
            self._stepped.append(optimizer)

    def _batch_sizes(self) -> list[int]:
        return [1] * len(self.members)  # a graph serves any batch sizes, so its buckets must too

    def _can_record(self, lead: Member, inputs: tuple[Any, ...]) -> bool:
        """A replay would skip a user's Python, a reduction over ranks and a script's autograd."""
        device, learning = self.arena.device, torch.is_grad_enabled()
        return not (
            device in _given_up
            or torch.is_inference_mode_enabled()
            or torch.is_autocast_enabled(device.type)
            or (learning and (lead._replicas is not None or _needs_gradient(inputs)))
            or lead._why_alone()
        )

    def _recording(
        self, cohort: "Cohort", function: Function, inputs: Any, numbers: dict[str, float]
    ) -> _Recording:
        # Dense layers run every row and mask the loss, so one graph serves whoever sits out. An
        # encoder learns from its own rows only: padding is dear there, and batch norm would see it.
        rows, learning = cohort.rows, torch.is_grad_enabled()
        exact = len(cohort) == 1 or (learning and bool(self._front_parts))
        counts = rows.counts if exact else (rows.most,) * len(cohort)
        modes = learning and tuple(part.training for part in self._front_parts)
        key = function, form(inputs), tuple(numbers), counts, modes, cohort.lead._switches()
        if key in self._recordings:
            self._recordings.move_to_end(key)
        else:
            if len(self._recordings) == MOST_RECORDINGS:
                self._recordings.popitem(last=False)
            self._recordings[key] = _Recording(_FixedRows(counts, rows.device, exact))
        return self._recordings[key]

    def _capture(
        self, recording: _Recording, run: Callable[[Any], tuple[Tensor, ...]], inputs: Any
    ) -> None:
        fixed = _each(lambda t: t.clone(memory_format=torch.contiguous_format), inputs)
        recording.rows.array = np.zeros_like(recording.rows.array)  # no step is taken, or counted
        self._stepped = recording.stepped = []
        try:
            graph, recording.outputs = self._recorder.capture(lambda: run(fixed))
        finally:
            self._stepped = None
        recording.graph, recording.inputs = graph, fixed

    def _give_up(self, function: Function, error: Exception) -> None:
        _given_up.add(self.arena.device)
        self._recordings.clear()
        cause = f"{type(error).__name__}: {error}".splitlines()[0]
        warnings.warn(
            f"{getattr(function, '__qualname__', function)} could not be captured as a CUDA graph "
            f"({cause}). Work on {self.arena.device} goes on eagerly, and nothing was lost. With "
            "backend='eager', no capture is tried.",
            RuntimeWarning,
            stacklevel=2,
        )


def _front_parts(members: Sequence[Member]) -> list[torch.nn.Module]:
    """Every module of the encoders that are not dense."""
    fronts = (read_graph([n]).front for member in members for n in member._networks().values())
    return [part for front in fronts if front is not None for part in parts_of(front)]


def _each(function: Callable[..., Any], *trees: Any) -> Any:
    return map_tree(lambda *leaves: None if leaves[0] is None else function(*leaves), *trees)


def _needs_gradient(tree: Any) -> bool:
    if isinstance(tree, (tuple, Mapping)):
        return any(map(_needs_gradient, tree if isinstance(tree, tuple) else tree.values()))
    return tree is not None and tree.requires_grad
