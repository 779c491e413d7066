"""An exclusive lock on a file, which the operating system drops when its process dies."""

import os
import sys
import weakref
from io import FileIO
from pathlib import Path

_held: weakref.WeakSet[FileIO] = weakref.WeakSet()


def try_lock(path: Path) -> FileIO | None:
    """Lock `path` until the returned file is closed. None if it is already locked."""
    file = FileIO(path, "a")
    try:
        _lock(file.fileno())
    except (BlockingIOError, PermissionError):
        file.close()
        return None
    _held.add(file)
    return file


if sys.platform == "win32":
    import msvcrt

    def _lock(descriptor: int) -> None:
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)

else:
    import fcntl

    def _lock(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def _close_inherited() -> None:
        # Otherwise an environment worker that outlives a killed run would keep it locked.
        for file in _held:
            file.close()

    os.register_at_fork(after_in_child=_close_inherited)
