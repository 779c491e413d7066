"""Environments, all behind one contract: see `_lanes.Lanes`."""

__all__: list[str] = []
