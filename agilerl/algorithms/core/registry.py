"""What an agent declares for evolution: its networks, and which hyperparameters may mutate."""

import math
from collections.abc import ItemsView, Iterator
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np
from torch import nn

from agilerl.algorithms.core._optimizers import Trains
from agilerl.errors import SettingError

__all__ = ["HyperparameterConfig", "NetworkGroup", "RLParameter"]


class _Unregistered(SettingError, AttributeError):
    """AgileRL raises AttributeError here."""


@dataclass
class RLParameter:
    """A mutation multiplies the value by one of the two factors, and keeps it in [min, max].

    The value lives on the agent and keeps the type that it has there, which overrides `dtype`.
    """

    min: float
    max: float
    shrink_factor: float = 0.8
    grow_factor: float = 1.2
    dtype: type = float

    def __post_init__(self) -> None:
        for name in "min", "max", "shrink_factor", "grow_factor":
            value = getattr(self, name)
            if not isinstance(value, Real) or math.isnan(value):
                raise SettingError(f"RLParameter's {name} must be a number, not {value!r}.")
        if self.min > self.max:
            raise SettingError(f"RLParameter's min, {self.min}, is above its max, {self.max}.")
        if self.shrink_factor <= 0 or self.grow_factor <= 0:
            raise SettingError(
                f"RLParameter's factors must be above 0, not {self.shrink_factor} and "
                f"{self.grow_factor}."
            )

    def _mutated(self, value: float, whole: bool, rng: np.random.Generator) -> float:
        factor = self.shrink_factor if rng.random() < 0.5 else self.grow_factor
        if not whole:
            return float(min(max(value * factor, self.min), self.max))
        # A small whole number would round back to itself for ever.
        step = round(value * factor - value) or np.sign(factor - 1)
        return int(min(max(value + step, np.ceil(self.min)), np.floor(self.max)))


class HyperparameterConfig:
    """The agent's attributes that may mutate: `HyperparameterConfig(lr=RLParameter(...))`."""

    def __init__(self, **kwargs: RLParameter) -> None:
        for name, parameter in kwargs.items():
            if not isinstance(parameter, RLParameter):
                raise SettingError(f"{name} must be an RLParameter, not {parameter!r}.")
        self.config = kwargs

    def __getattr__(self, name: str) -> RLParameter:
        if name not in vars(self).get("config", ()):
            raise AttributeError(f"This HyperparameterConfig has no {name!r}.")
        return self.config[name]

    def __getitem__(self, name: str) -> RLParameter:
        return self.config[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.config)

    def __len__(self) -> int:
        return len(self.config)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, HyperparameterConfig) and self.config == other.config

    def __repr__(self) -> str:
        return f"HyperparameterConfig({', '.join(f'{k}={v}' for k, v in self.items())})"

    def names(self) -> list[str]:
        return list(self.config)

    def items(self) -> ItemsView[str, RLParameter]:
        return self.config.items()

    def sample(self) -> tuple[str, RLParameter]:
        """One entry at random."""
        return list(self.items())[np.random.randint(len(self))]


@dataclass
class NetworkGroup:
    """A network that is trained, for `register_network_group`.

    Args:
        eval_network: The network, which must be an attribute of the agent.
        shared_networks: Its targets, which follow every change to its architecture.
        policy: Whether it is the one that acts. Mutations are chosen from the policy's.
    """

    eval_network: nn.Module
    shared_networks: nn.Module | list[nn.Module] | None = None
    policy: bool = False


@dataclass
class MutationRegistry:
    """Attributes are held by name, since mutating and loading replace their values."""

    hp_config: HyperparameterConfig = field(default_factory=HyperparameterConfig)
    hooks: list = field(default_factory=list)
    policy: str = "actor"
    targets: dict[str, str] = field(default_factory=dict)
    optimizers: dict[str, Trains] = field(default_factory=dict)

    def _add_group(self, group: NetworkGroup, agent: Any) -> None:
        if not isinstance(group, NetworkGroup):
            raise SettingError(f"register_network_group takes a NetworkGroup, not {group!r}.")
        shared = [] if group.shared_networks is None else group.shared_networks
        members = [group.eval_network, *(shared if isinstance(shared, (list, tuple)) else [shared])]
        source, *targets = names = [_path_to(network, agent) for network in members]
        if inner := [name for name in names if "." in name]:
            raise _Unregistered(f"A group holds whole networks, and {inner[0]} is part of one.")
        for target, network in zip(targets, members[1:], strict=True):
            if target == source or _shapes(network) != _shapes(group.eval_network):
                raise SettingError(f"{target} must be a copy of {source}, to be its target.")
        self.targets |= dict.fromkeys(targets, source)
        self.policy = source if group.policy else self.policy


def _path_to(part: object, agent: Any) -> str:
    """The attribute of `agent` that is `part`, or else the dotted path to it in a network."""
    paths = [name for name, value in vars(agent).items() if value is part]
    for name, network in agent._networks().items():
        inside = *network.named_modules(prefix=name), *network.named_parameters(prefix=name)
        paths += (path for path, value in inside if value is part)
    if not paths or not isinstance(part, (nn.Module, nn.Parameter)):
        raise _Unregistered(
            f"This {type(part).__name__} is not a network of the agent's. Assign a network to an "
            "attribute first, as in self.actor = ..., and pass that."
        )
    return paths[0]


def _shapes(network: nn.Module) -> list[tuple[int, ...]]:
    return [parameter.shape for parameter in network.parameters()]
