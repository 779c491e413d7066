"""Returns freed memory to the system."""

import ctypes
import sys

_TRIM = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None


def release_freed_memory() -> None:
    """Arenas change size from one generation to the next, and glibc keeps the gaps they leave."""
    if _TRIM is not None:
        _TRIM(0)
