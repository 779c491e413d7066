"""Atomic, versioned files. Nothing here imports torch."""

__all__: list[str] = []
