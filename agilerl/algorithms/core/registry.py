"""Which hyperparameters may mutate, and how far."""

import math
from collections.abc import ItemsView, Iterator
from dataclasses import dataclass, field
from numbers import Real

import numpy as np

from agilerl.errors import SettingError

__all__ = ["HyperparameterConfig", "RLParameter"]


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
class MutationRegistry:
    hp_config: HyperparameterConfig = field(default_factory=HyperparameterConfig)
    hooks: list = field(default_factory=list)
