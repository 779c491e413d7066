"""What this machine's cores do with nothing but float32 matrix products to compute."""

import timeit
from functools import partial
from typing import Any

import numpy as np
import torch

from benchmarking.speed.jobs import group

SIZES = (128, 256, 512, 1024)
MULTIPLY_ADDS = 2**30  # in one timing
TIMINGS = 128  # in the loop that ranks share


def seconds_for(multiply_adds: float, size: int, library: Any, repeat: int = 1) -> float:
    """The shortest time in which `library`, torch or NumPy, does so much on square matrices."""
    left, right, out = library.asarray(np.ones((3, size, size), np.float32))
    product = partial(library.matmul, left, right, out=out)
    return min(timeit.repeat(product, number=round(multiply_adds / size**3), repeat=repeat))


def best_rate() -> float:
    """Multiply-adds a second, for the best size and library. A slower one would raise the floor."""
    times = (
        seconds_for(MULTIPLY_ADDS, size, library, 5) for size in SIZES for library in (torch, np)
    )
    return MULTIPLY_ADDS / min(times)


def loop(scale: float, seed: int) -> dict[str, Any]:
    """A fixed number of products that fit in the cache, divided between ranks that never talk."""
    with group.joined() as ranks:
        group.start_together()
        seconds = seconds_for(MULTIPLY_ADDS * max(1, TIMINGS * scale) / ranks, SIZES[0], np)
    return {"seconds": seconds, "ranks": ranks}
