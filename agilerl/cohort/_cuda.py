"""Captures CUDA graphs, and leaves the device usable when a capture fails."""

import gc
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, TypeVar
from weakref import WeakSet

import torch

T = TypeVar("T")
#: The kinds of device that have graphs.
GRAPH_DEVICES = {"cuda"}


class Recorder:
    """Its graphs share their working memory: copy one's results before replaying another."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._graphs: WeakSet[torch.cuda.CUDAGraph] = WeakSet()

    @contextmanager
    def aside(self) -> Iterator[None]:
        """On the stream that captures, in order with the work before and after."""
        with torch.cuda.device(self._device):
            main, side = torch.cuda.current_stream(), _side_stream(self._device)
            side.wait_stream(main)
            try:
                with torch.cuda.stream(side):
                    yield
            finally:
                main.wait_stream(side)

    def capture(self, run: Callable[[], T]) -> tuple[torch.cuda.CUDAGraph, T]:
        """A graph of `run`'s kernels, none of which has run yet, and where its results will be.

        `torch.cuda.graph` would empty the allocator's cache for each graph, and after a failure
        it would leave its own stream current.
        """
        # A pool dies with its last graph, and its handle must not be used again.
        sibling = next(iter(self._graphs), None)
        if sibling is None:
            torch.cuda.empty_cache()  # frees dead pools, which nothing can do during a capture
        pool = torch.cuda.graph_pool_handle() if sibling is None else sibling.pool()
        graph = torch.cuda.CUDAGraph()
        with self.aside(), _no_collection(), _own_workspaces(), self._mended_on_failure(pool):
            graph.capture_begin(pool=pool, capture_error_mode="thread_local")
            try:
                with _no_synchronising():
                    results = run()
            except BaseException:
                with suppress(RuntimeError), warnings.catch_warnings(action="ignore"):
                    graph.capture_end()  # its complaints would only hide the cause
                raise
            graph.capture_end()
        self._graphs.add(graph)
        return graph, results

    @contextmanager
    def _mended_on_failure(self, pool: Any) -> Iterator[None]:
        """A capture that CUDA rejects can leave the generator and the allocator in its service."""
        generator = torch.cuda.default_generators[self._device.index]
        state = generator.clone_state()
        try:
            yield
        except Exception:
            generator.graphsafe_set_state(state)
            with suppress(RuntimeError):  # torch has seen to it
                torch._C._cuda_endAllocateToPool(self._device.index, pool)
            raise


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


@contextmanager
def _no_collection() -> Iterator[None]:
    """Destroying one graph while another is being captured ruins the capture."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@contextmanager
def _own_workspaces() -> Iterator[None]:
    """Make cuBLAS take its workspace from the graph's pool, as torch's compiler does.

    The stream's usual workspace may be freed with any graph that was captured on that stream.
    """
    torch._C._cuda_clearCublasWorkspaces()
    try:
        yield
    finally:
        torch._C._cuda_clearCublasWorkspaces()


@contextmanager
def _no_synchronising() -> Iterator[None]:
    """Torch then refuses a host read before CUDA sees it, so the capture can end in good order."""
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # that the mode is a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)
