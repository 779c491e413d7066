"""Evolution: who replaces whom, and with which change."""

__all__: list[str] = []
