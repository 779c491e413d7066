"""Helpers for writing a module of your own."""

from agilerl.modules.activations import get_activation
from agilerl.modules.mlp import create_mlp
from agilerl.modules.simba import create_simba

__all__ = ["create_mlp", "create_simba", "get_activation"]
