"""Environments, all behind one contract: see `lanes.Lanes`."""

__all__: list[str] = []
