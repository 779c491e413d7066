"""SIGTERM, as a job scheduler sends before it pre-empts: finish the generation, save, and stop."""

import contextlib
import os
import signal
import threading
from collections.abc import Iterator

from agilerl.errors import Terminated
from agilerl.ranks._launch import is_launched

_NOTICE = b"SIGTERM: stopping once this generation is saved. Send it again to stop now.\n"
_asked = threading.Event()


@contextlib.contextmanager
def saving_first() -> Iterator[None]:
    """Not under a launcher, whose SIGTERM says that another rank has failed."""
    if is_launched() or threading.current_thread() is not threading.main_thread():
        yield
        return
    owner = os.getpid()

    def handle(number: int, frame: object) -> None:
        if os.getpid() != owner:  # a process that an environment has forked
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
        stop_if_asked()
        _asked.set()
        with contextlib.suppress(OSError):
            os.write(2, _NOTICE)

    before = signal.signal(signal.SIGTERM, handle)
    try:
        yield
    except Exception as error:
        if not _asked.is_set():
            raise
        stopped = Terminated()  # the environments' workers may have been sent it too
        stopped.__notes__ = getattr(error, "__notes__", [])
        raise stopped from error
    finally:
        signal.signal(signal.SIGTERM, before)
        _asked.clear()


@contextlib.contextmanager
def stopping_now() -> Iterator[None]:
    """For work that has nothing to save, but something to clear away."""

    def handle(number: int, frame: object) -> None:
        raise Terminated

    before = signal.signal(signal.SIGTERM, handle)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def stop_if_asked() -> None:
    if _asked.is_set():
        raise Terminated
