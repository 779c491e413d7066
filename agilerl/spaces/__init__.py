"""Gymnasium spaces to tensors and back."""

__all__: list[str] = []
