"""Helpers for writing a module of your own."""

from agilerl.modules.activations import get_activation
from agilerl.modules.mlp import create_mlp

__all__ = ["create_mlp", "get_activation"]
