"""Wrappers for agents and for environments."""

__all__: list[str] = []
