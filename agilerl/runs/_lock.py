"""An exclusive lock on a file, which the operating system drops when its process dies."""

import os
import sys
import time
import weakref
from io import FileIO
from pathlib import Path

_TRIES = 20  # since `is_locked` holds the lock for a moment
_held: weakref.WeakSet[FileIO] = weakref.WeakSet()


def try_lock(path: Path) -> FileIO | None:
    """Lock `path` until the returned file is closed. None if it is already locked."""
    file = FileIO(path, "a")
    for _ in range(_TRIES):
        if _lock(file.fileno(), shared=False):
            _held.add(file)
            return file
        time.sleep(0.01)
    file.close()
    return None


def is_locked(path: Path) -> bool:
    """Whether a process that is alive holds the lock. It writes nothing."""
    try:
        with FileIO(path) as file:
            return not _lock(file.fileno(), shared=True)
    except FileNotFoundError:
        return False


if sys.platform == "win32":
    import msvcrt

    def _lock(descriptor: int, shared: bool) -> bool:
        try:
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        except PermissionError:
            return False
        return True

else:
    import fcntl

    def _lock(descriptor: int, shared: bool) -> bool:
        try:
            fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            return False
        return True

    def _close_inherited() -> None:
        # Otherwise an environment worker that outlives a killed run would keep it locked.
        for file in _held:
            file.close()

    os.register_at_fork(after_in_child=_close_inherited)
