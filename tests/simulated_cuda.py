"""CUDA graphs on a CPU: a stand-in for the parts of `torch.cuda` that the graphs back end uses.

Like the real thing, a capture takes no effect, and a replay runs no Python of what was captured.
It repeats the same ATen calls on the same addresses, and does not keep that memory alive. Where
a GPU would fail or silently go wrong, this raises.
"""

import weakref
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from itertools import count
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from torch import Tensor
from torch.utils import dlpack
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from agilerl.cohort import _captured, _cuda, _fronts, _stackable

aten = torch.ops.aten


def _refuse(what):
    raise RuntimeError(f"called a synchronizing CUDA operation: {what}")


class NoHostTraffic(TorchDispatchMode):
    """Raises on whatever reads a tensor on the host, or makes one from the host's data."""

    @classmethod
    def _should_skip_dynamo(cls):
        return False  # or torch imports its compiler

    def __enter__(self):
        self._patches = ExitStack()
        self._patches.enter_context(mock.patch.object(Tensor, "is_cpu", False))
        for name in "numpy", "tolist":
            refuse = mock.patch.object(Tensor, name, lambda *_, name=name, **__: _refuse(name))
            self._patches.enter_context(refuse)
        return super().__enter__()

    def __exit__(self, *error):
        self._patches.close()
        return super().__exit__(*error)

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if op in (aten.index.Tensor, aten.index_put_.default, aten.index_put.default):
            reads = any(index is not None and index.dtype == torch.bool for index in args[1])
        else:
            reads = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*op.tags}
        devices = {t.device for t in _tensors(args) if t.ndim} | {kwargs.get("device")} - {None}
        if reads or op is aten.lift_fresh.default or len(devices) > 1:
            _refuse(op)
        return self.run(op, args, kwargs)

    def run(self, op, args, kwargs):
        return op(*args, **kwargs)


def _tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def _memory(storage):
    """The same bytes, without owning them."""
    return torch._C._construct_storage_from_data_pointer(
        storage.data_ptr(), storage.device, storage.nbytes()
    )


def _address(tensor):
    memory, empty = _memory(tensor.untyped_storage()), torch.empty(0, dtype=tensor.dtype)
    return empty.set_(memory, tensor.storage_offset(), tensor.shape, tensor.stride())


class _Tape(NoHostTraffic):
    def __init__(self, lenders):
        super().__init__()
        self.calls, self.own, self.outside, self._before = [], {}, {}, []
        self._lenders, self._random = lenders, torch.get_rng_state()

    def run(self, op, args, kwargs):
        given = {id(s := t.untyped_storage()): s for t in _tensors((args, kwargs))}
        for key, storage in given.items():
            if key not in self.own and key not in self.outside:
                self.outside[key] = weakref.ref(self._owner(storage))
                self._before.append((storage, storage.clone()))
        arguments = tree_map_only(Tensor, _address, (args, kwargs))
        result = op(*args, **kwargs)
        made = {
            i: t for i, t in enumerate(_tensors(result)) if id(t.untyped_storage()) not in given
        }
        self.own |= {id(s := t.untyped_storage()): s for t in made.values()}
        if made or (op._schema.is_mutable and torch.Tag.inplace_view not in op.tags):
            homes = {i: _address(t) for i, t in made.items()}
            self.calls.append((op, *arguments, homes, torch.is_grad_enabled()))
        return result

    def _owner(self, storage):
        start = storage.data_ptr()
        return next((s for s in self._lenders if 0 <= start - s.data_ptr() < s.nbytes()), storage)

    def undo(self):
        torch.set_rng_state(self._random)
        while self._before:
            storage, contents = self._before.pop()
            storage.copy_(contents)


@dataclass
class Device:
    """What the stand-in has done, and the means to make it fail."""

    captures: int = 0
    replays: int = 0
    rejects: bool = False  # CUDA invalidates each capture, and `capture_end` says so
    stream: object = "default"
    sync_mode: object = 0
    generator_is_capturing: bool = False
    pools_in_capture: set = field(default_factory=set)
    graphs: weakref.WeakSet = field(default_factory=weakref.WeakSet)
    used_pools: set = field(default_factory=set)
    lenders: weakref.WeakSet = field(default_factory=weakref.WeakSet)


class _Graph:
    def __init__(self, device):
        self._device = device

    def capture_begin(self, pool, capture_error_mode):
        device = self._device
        assert device.stream != "default", "a capture needs a stream of its own"
        assert pool not in device.used_pools or pool in {g.pool() for g in device.graphs}
        device.used_pools.add(pool)
        device.pools_in_capture.add(pool)
        device.generator_is_capturing = True
        self._pool, self._tape = pool, _Tape(device.lenders).__enter__()

    def capture_end(self):
        device = self._device
        self._tape.__exit__(None, None, None)
        self._tape.undo()
        if device.rejects:
            raise RuntimeError(
                "CUDA error: operation failed due to a previous error during capture"
            )
        device.pools_in_capture.remove(self._pool)
        device.generator_is_capturing = False
        device.captures += 1
        device.graphs.add(self)

    def pool(self):
        return self._pool

    def replay(self):
        assert all(owner() is not None for owner in self._tape.outside.values()), "use after free"
        self._device.replays += 1
        for op, args, kwargs, homes, with_gradients in self._tape.calls:
            with torch.set_grad_enabled(with_gradients):  # some kernels save less without
                result = op(*args, **kwargs)
            results = [result] if isinstance(result, Tensor) else _tensors(result)
            for i, home in homes.items():
                home.copy_(results[i])


class _Stream:
    def wait_stream(self, other):
        assert isinstance(other, _Stream)


def simulate(monkeypatch):
    """Make the CPU a device that has graphs, and takes a GPU's paths."""
    device, pools, to_dlpack = Device(), count(), dlpack.to_dlpack

    @contextmanager
    def on(stream):
        before, device.stream = device.stream, stream
        try:
            yield
        finally:
            device.stream = before

    def lend(view):
        device.lenders.add(view.untyped_storage())
        return to_dlpack(view)

    def end_allocation(index, pool):
        if pool not in device.pools_in_capture:
            raise RuntimeError("endAllocatePool: not currently recording to mempool_id")
        device.pools_in_capture.remove(pool)

    generator = mock.Mock(["clone_state", "graphsafe_set_state"])
    generator.graphsafe_set_state = lambda _: setattr(device, "generator_is_capturing", False)
    cuda = {
        "CUDAGraph": lambda: _Graph(device),
        "current_stream": _Stream,
        "stream": on,
        "device": nullcontext,
        "empty_cache": lambda: None,
        "graph_pool_handle": lambda: (0, next(pools)),
        "default_generators": {None: generator},
        "get_sync_debug_mode": lambda: device.sync_mode,
        "set_sync_debug_mode": lambda mode: setattr(device, "sync_mode", mode),
    }
    assert all(hasattr(torch.cuda, name) for name in cuda)
    core = {"_cuda_clearCublasWorkspaces": lambda: None, "_cuda_endAllocateToPool": end_allocation}
    stand_in = SimpleNamespace(cuda=SimpleNamespace(**cuda), _C=SimpleNamespace(**core))
    monkeypatch.setattr(_cuda, "torch", stand_in)
    monkeypatch.setattr(_cuda, "_side_stream", lambda _: _Stream())
    monkeypatch.setattr(_stackable, "GRAPH_DEVICES", {"cpu"})
    monkeypatch.setattr(_fronts, "LOOPING_DEVICES", set())
    monkeypatch.setattr(_captured, "_given_up", set())
    monkeypatch.setattr(dlpack, "to_dlpack", lend)
    return device


def provide(backend, device, monkeypatch):
    """Ready a test for `backend` on `device`: graphs on a CPU are simulated."""
    if device == "cuda":
        monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
        monkeypatch.setattr(_captured, "_given_up", set())
    elif backend == "graphs":
        simulate(monkeypatch)


#: Each stacked back end with each device that it runs on, for `provide`.
STACKED = [
    ("fused", "cpu"),
    ("eager", "cpu"),
    ("graphs", "cpu"),
    pytest.param("eager", "cuda", marks=pytest.mark.cuda),
    pytest.param("graphs", "cuda", marks=pytest.mark.cuda),
]
MUST_CAPTURE = pytest.mark.filterwarnings("error:.*could not be captured")
