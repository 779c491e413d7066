"""The one form in which training and evaluation see environments.

A lane is one environment of one member. Whatever its autoreset mode, a step gives the true next
observation, both end flags, and whether the row is a transition at all.
"""

import math
import warnings
from abc import ABC, abstractmethod
from typing import Any, NamedTuple, Protocol

import gymnasium as gym
import numpy as np

from agilerl import work
from agilerl.errors import SettingError


class Step(NamedTuple):
    """Arrays [member, env, ...], which nothing writes to afterwards."""

    next_obs: Any  # `Lanes.obs` itself, unless an ended episode was restarted in this step
    next_mask: np.ndarray | None
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    valid: np.ndarray  # false for a reset step and for a lane that was not live


class Lanes(ABC):
    """A cohort's environments."""

    obs: Any  # what to act on, [member, env, ...]
    mask: np.ndarray | None  # its legal actions, [member, env, action]
    returns: np.ndarray  # of the running episodes so far, [member, env]
    #: Whether observations are tensors and actions should be, so that neither visits the host.
    on_device = False

    def __init__(self, members: int, num_envs: int) -> None:
        self.shape = members, num_envs
        self.scores: list[list[float]] = [[] for _ in range(members)]  # of finished episodes

    def step(self, actions: np.ndarray, live: np.ndarray) -> Step:
        """Step the lanes where `live` [member, env] is true. The others wait where they are."""
        self.start_step(actions, live)
        return self.finish_step()

    def start_step(self, actions: np.ndarray, live: np.ndarray) -> None:
        """The first half of `step`. Environments in other processes work until `finish_step`."""
        self._started = actions, live

    def finish_step(self) -> Step:
        with work.ENVIRONMENT:
            step = self._step(*self._started)
        self.returns += step.reward
        for lane in (step.terminated | step.truncated).ravel().nonzero()[0].tolist():
            index = divmod(lane, self.shape[1])
            score, self.returns[index] = self.returns[index], 0
            if not math.isfinite(score):
                warnings.warn("The environment gave a reward of NaN or infinity.", stacklevel=1)
            self.scores[index[0]].append(score)
        return step

    @abstractmethod
    def _step(self, actions: np.ndarray, live: np.ndarray) -> Step:
        """Rows that are not valid have no reward and neither flag."""


class Pool(Protocol):
    """A population's environments. A slot is a position in the population.

    One set of lanes is in use at a time: `training` and `evaluation` do not nest.
    """

    description: str
    #: "private", "native", or "shared" if there is one environment, on which members take turns.
    kind: str

    def training(self, slots: list[int]) -> Any:
        """A context manager that gives these slots' training lanes."""

    def evaluation(self, slots: list[int], num_envs: int, seed: int) -> Any:
        """A context manager that gives fresh lanes, whose episodes start alike in every slot."""

    def state(self) -> Any: ...

    def restore(self, state: Any) -> bool:
        """Carry on from `state`. False if the environments cannot be put back exactly."""

    def close(self) -> None: ...


def spaces_of(env: Any) -> tuple[gym.Space, gym.Space]:
    """The observation and action spaces of one of `env`'s environments."""
    if hasattr(env, "single_action_space"):
        return env.single_observation_space, env.single_action_space
    return env.observation_space, env.action_space


_RESULTS = {
    "reset": ("observation", "info"),
    "step": ("observation", "reward", "terminated", "truncated", "info"),
}


def checked(method: str, result: Any) -> Any:
    """What an environment's `reset` or `step` returned, if that has Gymnasium's form."""
    names = _RESULTS[method]
    if (
        isinstance(result, (tuple, list))
        and len(result) == len(names)
        and hasattr(result[-1], "get")
    ):
        return result
    parts = result if isinstance(result, tuple) else [result]
    raise SettingError(
        f"The environment's {method}() must return ({', '.join(names)}), with a dict as info, but "
        f"it returned ({', '.join(type(part).__name__ for part in parts)})."
    )


def draw_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**31 - 2**20))  # vector environments add an index to it


def channels_first(observation: np.ndarray) -> np.ndarray:
    """Lanes of images [member, env, height, width, channel] with the channel moved forward."""
    return np.moveaxis(observation, -1, 2) if observation.ndim == 5 else observation
