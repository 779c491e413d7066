"""The process group of a job that was started as several ranks. A lone process has none."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from torch import distributed


@contextmanager
def joined() -> Iterator[int]:
    """Join the other ranks, as a script's `Accelerator()` would. Gives the number of ranks."""
    if "RANK" not in os.environ:
        yield 1
        return
    distributed.init_process_group("gloo", timeout=timedelta(minutes=2))
    yield distributed.get_world_size()
    distributed.destroy_process_group()


def start_together() -> None:
    if distributed.is_initialized():
        distributed.barrier()
