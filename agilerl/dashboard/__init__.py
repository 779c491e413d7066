"""A live, read-only web page over run folders. Nothing here imports torch."""

from agilerl.dashboard._server import Dashboard

__all__ = ["Dashboard"]
