"""Evolvable building blocks: modules whose architecture can change while they keep their skill."""

from agilerl.modules.activations import GumbelSoftmax, NewGELU
from agilerl.modules.base import EvolvableModule, ModuleDict
from agilerl.modules.cnn import EvolvableCNN
from agilerl.modules.dummy import DummyEvolvable
from agilerl.modules.mlp import EvolvableMLP
from agilerl.modules.multi_input import EvolvableMultiInput

__all__ = [
    "DummyEvolvable",
    "EvolvableCNN",
    "EvolvableMLP",
    "EvolvableModule",
    "EvolvableMultiInput",
    "GumbelSoftmax",
    "ModuleDict",
    "NewGELU",
]
