"""Gymnasium's own vectorised implementation of an environment, for all members at once."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium as gym
import numpy as np

from agilerl.vector._lanes import Lanes, Step
from agilerl.vector._recipe import Recipe

#: For each implementation, the arrays that are its whole state, with the lane as their last axis.
#: Pausing a lane, common evaluation episodes and resuming all work by copying these.
_STATE = {
    "gymnasium.envs.classic_control.cartpole:CartPoleVectorEnv": ("state", "steps", "prev_done"),
}


def has_native_version(recipe: Recipe) -> bool:
    if not isinstance(recipe.source, str) or recipe.kwargs or recipe.wrappers:
        return False
    spec = gym.registry.get(recipe.source)
    if spec is None or spec.additional_wrappers or spec.vector_entry_point not in _STATE:
        return False
    env = gym.make_vec(spec, 1, "vector_entry_point")
    env.reset(seed=0)
    return all(hasattr(env, name) for name in _STATE[spec.vector_entry_point])


class _Choices(gym.Space):
    """Checks a batch of discrete actions. MultiDiscrete's check is a quarter of a step's time."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self._allowed = frozenset(range(count))

    def contains(self, x: Any) -> bool:
        return self._allowed.issuperset(x.tolist())


class _NativeEnv:
    """The environment, with next-step autoreset, and what it last showed."""

    def __init__(self, name: str, members: int, num_envs: int, seed: int) -> None:
        self.env = gym.make_vec(name, members * num_envs, "vector_entry_point")
        self.env.action_space = _Choices(int(self.env.single_action_space.n))  # type: ignore[attr-defined]
        self.names = _STATE[str(gym.spec(name).vector_entry_point)]
        self.obs = self.env.reset(seed=seed)[0].reshape(members, num_envs, -1)
        self.resetting = np.zeros((members, num_envs), bool)
        self.returns = np.zeros((members, num_envs))

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: getattr(self.env, name).copy() for name in self.names}

    def step(self, actions: np.ndarray, live: np.ndarray) -> Step:
        waiting = (~live).ravel().nonzero()[0]
        paused = [getattr(self.env, name)[..., waiting] for name in self.names if len(waiting)]
        obs, reward, terminated, truncated, _ = self.env.step(actions.ravel())
        obs = np.ascontiguousarray(obs)
        resetting = terminated | truncated  # a reset step gives no reward and neither flag
        if paused:
            for name, values in zip(self.names, paused, strict=True):
                getattr(self.env, name)[..., waiting] = values
            obs[waiting] = self.obs.reshape(obs.shape)[waiting]
            resetting[waiting] = self.resetting.ravel()[waiting]
            reward[waiting] = terminated[waiting] = truncated[waiting] = 0
        shape, valid = live.shape, live & ~self.resetting
        self.obs, self.resetting = obs.reshape(self.obs.shape), resetting.reshape(shape)
        signals = reward.reshape(shape), terminated.reshape(shape), truncated.reshape(shape)
        return Step(self.obs, None, *signals, valid)


class _NativeLanes(Lanes):
    def __init__(self, env: _NativeEnv, slots: list[int]) -> None:
        super().__init__(len(slots), env.returns.shape[1])
        self._env, self._slots = env, slots
        self.obs, self.mask, self.returns = env.obs[slots], None, env.returns[slots]

    def _step(self, actions: np.ndarray, live: np.ndarray) -> Step:
        shape = self._env.returns.shape
        if self._slots == list(range(shape[0])):
            step = self._env.step(actions, live)
        else:
            all_actions, all_live = np.zeros(shape, actions.dtype), np.zeros(shape, bool)
            all_actions[self._slots], all_live[self._slots] = actions, live
            whole = self._env.step(all_actions, all_live)
            step = Step._make(None if part is None else part[self._slots] for part in whole)
        self.obs = step.next_obs
        return step


class NativePool:
    kind = "native"

    def __init__(self, recipe: Recipe, members: int, seed: int) -> None:
        self.description = (
            f"each member has {recipe.num_envs} environments of its own, "
            "in Gymnasium's native vector version"
        )
        self._name = str(recipe.source)
        self._env = _NativeEnv(self._name, members, recipe.num_envs, seed)

    @contextmanager
    def training(self, slots: list[int]) -> Iterator[Lanes]:
        lanes = _NativeLanes(self._env, slots)
        yield lanes
        self._env.returns[slots] = lanes.returns

    @contextmanager
    def evaluation(self, slots: list[int], num_envs: int, seed: int) -> Iterator[Lanes]:
        one, every = (_NativeEnv(self._name, n, num_envs, seed) for n in (1, len(slots)))
        for name, array in one.arrays().items():
            setattr(every.env, name, np.tile(array, len(slots)))
        every.obs[:] = one.obs
        yield _NativeLanes(every, list(range(len(slots))))

    def state(self) -> dict[str, Any]:
        env = self._env
        return {
            "arrays": env.arrays(),
            "rng": env.env.np_random.bit_generator.state,
            "lanes": {"obs": env.obs, "resetting": env.resetting, "returns": env.returns},
        }

    def restore(self, state: dict[str, Any]) -> bool:
        env = self._env
        env.env.np_random.bit_generator.state = state["rng"]
        for name in env.names:
            setattr(env.env, name, state["arrays"][name])
        env.obs, env.resetting, env.returns = (
            state["lanes"][name] for name in ("obs", "resetting", "returns")
        )
        return True

    def close(self) -> None:
        self._env.env.close()
