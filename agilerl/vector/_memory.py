"""Memory that processes share. It has no name on disk, so it goes with the last one to use it."""

import mmap
import os
import secrets
import sys
import tempfile
from collections.abc import Iterable
from multiprocessing import reduction
from typing import Any

if sys.platform == "win32":

    def share_memory(size: int, connections: Iterable[Any]) -> mmap.mmap:
        """Zeroed memory, which `receive_memory` gives at the other end of each connection."""
        tag = f"agilerl-{secrets.token_hex(8)}"
        memory = mmap.mmap(-1, size, tag)
        for connection in connections:
            connection.send(tag)
        return memory

    def receive_memory(size: int, connection: Any) -> mmap.mmap:
        return mmap.mmap(-1, size, connection.recv())

else:

    def share_memory(size: int, connections: Iterable[Any]) -> mmap.mmap:
        """Zeroed memory, which `receive_memory` gives at the other end of each connection."""
        with _nameless_file() as file:
            file.truncate(size)
            for connection in connections:
                reduction.send_handle(connection, file.fileno(), None)
            return mmap.mmap(file.fileno(), size)

    def receive_memory(size: int, connection: Any) -> mmap.mmap:
        with open(reduction.recv_handle(connection), "r+b") as file:
            return mmap.mmap(file.fileno(), size)

    def _nameless_file() -> Any:
        if hasattr(os, "memfd_create"):  # which a container's small /dev/shm does not limit
            return open(os.memfd_create("agilerl"), "r+b")
        return tempfile.TemporaryFile()
