"""What runs inside a worker process: it holds one object, and calls its methods when told to."""

import ctypes
import gc
import multiprocessing
import os
import pickle
import random
import signal
import threading
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch

from agilerl.errors import AgileRLError
from agilerl.vector._memory import receive_memory

_PR_SET_PDEATHSIG = 1


class Reply(NamedTuple):
    value: Any  # a method's result, or the exception that it raised if that is one of ours
    warnings: list[tuple[str, type[Warning], str, int]]
    traceback: str | None = None


def serve(connection: Any, make: Callable[[], Any] | bytes, seed: list[int]) -> None:
    """Answer commands until the connection closes. A spawned worker gets `make` as a pickle."""
    _detach(forked=not isinstance(make, bytes))
    _seed_generators(seed)
    warned: list[Any] = []

    def record(message: Any, category: type[Warning], filename: str, lineno: int, *_: Any) -> None:
        warned.append((str(message), _importable(category), filename, lineno))

    warnings.showwarning = record  # type: ignore[assignment]
    servant = None
    with suppress(EOFError, ConnectionError):
        while True:
            method, args, shared_size = connection.recv()
            if shared_size:
                args = (receive_memory(shared_size, connection), *args)
            try:
                servant = servant or (_unpack(make) if isinstance(make, bytes) else make)()
                reply = pickle.dumps(Reply(getattr(servant, method)(*args), warned))
            except BaseException as error:
                ours = error if isinstance(error, AgileRLError) else None
                reply = pickle.dumps(Reply(ours, warned, traceback.format_exc().rstrip()))
            warned.clear()
            connection.send_bytes(reply)
    if servant is not None:
        servant.close()


def pack(make: Callable[[], Any]) -> bytes:
    """`make` for a spawned worker, with the ids that the script has registered."""
    registry = dict(gym.registry)
    return pickle.dumps(gym.vector.utils.CloudpickleWrapper((make, registry)))  # type: ignore[arg-type]


def _unpack(packed: bytes) -> Callable[[], Any]:
    make, registry = pickle.loads(packed).fn
    gym.registry.update(registry)
    return make


def _detach(forked: bool) -> None:
    """Leave Ctrl-C and the cores to the parent, and end when it ends, even in mid-step."""
    gc.freeze()  # or collecting the parent's garbage would close what is the parent's
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    torch.set_num_threads(1)
    multiprocessing.current_process().daemon = False  # an environment may start processes
    parent = multiprocessing.parent_process()
    assert parent is not None

    def follow_parent() -> None:
        parent.join()
        os._exit(1)

    if forked:
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() != parent.pid:
            os._exit(1)
    else:
        threading.Thread(target=follow_parent, daemon=True).start()


def _seed_generators(seed: list[int]) -> None:
    first, second, third = np.random.SeedSequence(seed).generate_state(3).tolist()
    random.seed(first)
    np.random.seed(second)
    torch.default_generator.manual_seed(third)


def _importable(category: type[Warning]) -> type[Warning]:
    try:
        return pickle.loads(pickle.dumps(category))
    except (AttributeError, pickle.PicklingError):
        return next(base for base in category.__mro__ if base.__module__ == "builtins")
