"""The five probe tasks, and the ways in which they show a state and take an action."""

import itertools
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces

#: A state has one bit for each part of the observation.
Bits = tuple[int, ...]
_IMAGE = (1, 3, 3)


class Probe(gym.Env):
    """A task of one or two steps. Each list has an entry for every state, or None where there is
    no one right answer.

    Attributes:
        sample_obs: The observation, as a batch of one.
        sample_actions: With Box actions, the action that `q_values` is for, as a batch of one.
        q_values: Each discrete action's value, or that of `sample_actions`.
        v_values: The state's value, where it does not depend on the policy.
        policy_values: Each discrete action's probability, or the best Box action.
    """

    _view: ClassVar[str] = ""  # or "Image", or "Dict" for a number and an image
    _continuous: ClassVar[bool] = False
    _levels: ClassVar[int] = 2  # that a bit can have
    _choices: ClassVar[int] = 1
    _width: ClassVar[int] = 1  # of a Box action

    def __init__(self) -> None:
        parts: dict[str, gym.Space] = {
            "discrete": spaces.Discrete(self._levels),
            "box": spaces.Box(0, 1, _IMAGE, np.float32),
        }
        views = {"": parts["discrete"], "Image": parts["box"], "Dict": spaces.Dict(parts)}
        self.observation_space = views[self._view]
        self.action_space = (
            spaces.Box(0, 1, (self._width,), np.float32)
            if self._continuous
            else spaces.Discrete(self._choices)
        )
        self.sample_obs = [self._show(bits, 1) for bits in self._states()]
        self._solve(gamma=0.99)

    def _states(self) -> list[Bits]:
        return list(itertools.product(range(self._levels), repeat=1 + (self._view == "Dict")))

    def _reward(self, bits: Bits, action: Any) -> float:
        raise NotImplementedError

    def _value(self, bits: Bits, action: Any, gamma: float) -> float:
        return self._reward(bits, action)

    def _best(self, bits: Bits) -> list[float]:
        """The best Box action."""
        return [1.0]

    def _solve(self, gamma: float) -> None:
        states = self._states()
        tried: list[Any] = [range(self._choices)] * len(states)
        if self._continuous:
            tried = self.sample_actions = [np.array([self._best(b)], np.float32) for b in states]
        self.q_values = [
            [self._value(bits, action, gamma) for action in actions]
            for bits, actions in zip(states, tried, strict=True)
        ]
        self.v_values = [list(q) if self._choices == 1 else None for q in self.q_values]
        self.policy_values = [
            self._policy(*each) for each in zip(states, self.q_values, strict=True)
        ]

    def _policy(self, bits: Bits, q: list[float]) -> list[float] | None:
        if self._continuous:
            return self._best(bits) if self._choices > 1 else None
        return [float(value == max(q)) for value in q] if len(set(q)) > 1 else None

    def _show(self, bits: Bits, *batch: int) -> Any:
        number = np.full((*batch, 1), bits[0]) if batch else bits[0]
        image = np.full((*batch, *_IMAGE), bits[-1], np.float32)
        return {"": number, "Image": image, "Dict": {"discrete": number, "box": image}}[self._view]

    def _first(self) -> Bits:
        states = self._states()
        return states[self.np_random.integers(len(states))]

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._bits = self._first()
        return self._show(self._bits), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        return self._show(self._bits), self._reward(self._bits, action), True, False, {}


class ConstantReward(Probe):
    """One step that pays 1. Tests the value loss and the optimizer."""

    _levels = 1

    def _reward(self, bits: Bits, action: Any) -> float:
        return 1.0


class ObsDependentReward(Probe):
    """One step that pays 1 or -1: by the bit shown, or by whether a Dict's two parts agree."""

    def _reward(self, bits: Bits, action: Any) -> float:
        return 1.0 if bits[0] == (1 if len(bits) == 1 else bits[1]) else -1.0


class DiscountedReward(Probe):
    """Two steps, of which the second pays 1. The expected values are for a discount of 0.99."""

    def _states(self) -> list[Bits]:
        return [(0,), (1,)]

    def _first(self) -> Bits:
        return (0,)

    def _value(self, bits: Bits, action: Any, gamma: float) -> float:
        return 1.0 if bits[0] else gamma

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        (last,), self._bits = self._bits, (1,)
        return self._show(self._bits), float(last), bool(last), False, {}


class FixedObsPolicy(Probe):
    """One step in which action 1 is best. A Box action pays minus its squared distance from it."""

    _levels, _choices = 1, 2

    def _reward(self, bits: Bits, action: Any) -> float:
        if self._continuous:
            return -float(np.square(np.ravel(action) - self._best(bits)).sum())
        return 1.0 if self._is_right(bits, int(np.ravel(action)[0])) else -1.0

    def _is_right(self, bits: Bits, action: int) -> bool:
        return action == 1


class Policy(FixedObsPolicy):
    """One step in which the best action is the bit shown, one-hot for a Box."""

    _levels, _width = 2, 2

    def _best(self, bits: Bits) -> list[float]:
        return [0.0, 1.0] if all(bits) else [1.0, 0.0]

    def _is_right(self, bits: Bits, action: int) -> bool:
        return all(bit == action for bit in bits)


def variants(module: str) -> dict[str, type[Probe]]:
    """Every task with each kind of action and observation, as classes of `module`."""
    tasks = ConstantReward, ObsDependentReward, DiscountedReward, FixedObsPolicy, Policy
    found = {}
    for task, actions, view in itertools.product(tasks, ("", "ContActions"), ("", "Image", "Dict")):
        name = f"{task.__name__}{actions}{view}Env"
        body = {"__module__": module, "__doc__": task.__doc__}
        found[name] = type(name, (task,), body | {"_view": view, "_continuous": bool(actions)})
    return found
