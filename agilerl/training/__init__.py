"""The generation loop and its front doors. Importing this package does not import torch."""

__all__: list[str] = []
