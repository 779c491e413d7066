"""Members that act and learn together: their storage, their optimizer and the back ends."""

__all__: list[str] = []
