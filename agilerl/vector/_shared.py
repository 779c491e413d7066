"""A user's own environment, in any autoreset mode or not vectorised at all."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode

from agilerl.errors import SettingError
from agilerl.spaces._actions import mask_array
from agilerl.spaces._observations import map_tree
from agilerl.vector import _normalisers as normalisers
from agilerl.vector._lanes import Lanes, Step, checked, draw_seed, spaces_of


class _AsVector:
    """One plain environment, as a vector environment that does not reset itself."""

    num_envs, autoreset_mode = 1, AutoresetMode.DISABLED

    def __init__(self, env: Any) -> None:
        self.env = env

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        obs, info = checked(
            "reset", self.env.reset() if seed is None else self.env.reset(seed=seed)
        )
        return map_tree(lambda part: np.asarray(part)[None], obs), info

    def step(self, actions: np.ndarray) -> tuple[Any, ...]:
        obs, *signals, info = checked("step", self.env.step(actions[0]))
        return map_tree(lambda part: np.asarray(part)[None], obs), *signals, info


def _autoreset_mode(env: Any) -> AutoresetMode:
    # The attribute comes first: environments of one class may share one metadata dict.
    mode = getattr(getattr(env, "unwrapped", env), "autoreset_mode", None)
    mode = mode or getattr(env, "metadata", {}).get("autoreset_mode", AutoresetMode.NEXT_STEP)
    return AutoresetMode(mode)


class VectorLanes(Lanes):
    """One member on a Gymnasium environment. Every lane steps, live or not."""

    def __init__(self, env: Any) -> None:
        if not (hasattr(env, "step") and hasattr(env, "reset")):
            raise SettingError(f"env must be a Gymnasium environment, not {env!r}.")
        self.env = env if hasattr(env, "num_envs") else _AsVector(env)
        super().__init__(1, self.env.num_envs)
        self._mode, self._action_space = _autoreset_mode(self.env), spaces_of(env)[1]
        self.returns = np.zeros(self.shape)

    def reset(self, seed: int | None = None) -> "VectorLanes":
        self.returns[:] = 0
        obs, info = self.env.reset() if seed is None else self.env.reset(seed=seed)
        self.carry_on(obs, info, False)
        return self

    def carry_on(self, obs: Any, info: dict[str, Any], ended: Any) -> None:
        """Take up the environment after a step that gave `obs` and `info`."""
        self.ended, self.info = self._column(ended, bool), info
        self._resetting = self.ended & (self._mode == AutoresetMode.NEXT_STEP)
        self.obs, self.mask = map_tree(lambda part: np.array(part)[None], obs), self._mask(info)
        if self.mask is not None:
            self.mask[self._resetting] = True  # the environment ignores these lanes' actions

    def _step(self, actions: np.ndarray, live: np.ndarray) -> Step:
        valid = live & ~self._resetting
        obs, reward, terminated, truncated, info = self.env.step(actions[0])
        reward = np.where(valid, self._column(reward, float), 0)
        terminated, truncated = self._column(terminated, bool), self._column(truncated, bool)
        ended = terminated | truncated
        self.carry_on(obs, info, ended)
        next_obs, next_mask = self.obs, self._mask(info)
        if self._mode == AutoresetMode.SAME_STEP and ended.any():
            next_obs = map_tree(np.copy, self.obs)
            for env in np.flatnonzero(ended):
                map_tree(
                    lambda a, b, e=env: np.copyto(a[0, e, ...], b, "unsafe"),
                    next_obs,
                    info["final_obs"][env],
                )
            if next_mask is not None:
                final = self._mask(info.get("final_info", {}))
                next_mask = np.where(ended[..., None], True if final is None else final, next_mask)
        elif self._mode == AutoresetMode.DISABLED and ended.any():
            obs, info = self.env.reset(options={"reset_mask": ended[0].copy()})
            self.carry_on(obs, info, ended)
            if next_mask is not None:  # a partial reset reports on the lanes that it reset
                restarted = True if self.mask is None else self.mask
                self.mask = np.where(ended[..., None], restarted, next_mask)
        return Step(next_obs, next_mask, reward, terminated & valid, truncated & valid, valid)

    def _column(self, values: Any, dtype: type) -> np.ndarray:
        column: np.ndarray = np.array(values, dtype).reshape(1, -1)
        return column if column.shape == self.shape else np.broadcast_to(column, self.shape)

    def _mask(self, info: dict[str, Any]) -> np.ndarray | None:
        if info.get("action_mask") is None or isinstance(self._action_space, spaces.Box):
            return None
        mask = mask_array(self._action_space, info["action_mask"]).reshape(*self.shape, -1)
        return mask | ~self._column(info.get("_action_mask", True), bool)[..., None]


class SharedPool:
    """One environment of unknown recipe. It is reset at each handover, so it holds no episode."""

    kind = "shared"

    def __init__(self, env: Any, seed: int, reason: str) -> None:
        self.env, self._rng = env, np.random.default_rng(seed)
        self.description = f"members take turns on the given environment, because {reason}"

    @contextmanager
    def training(self, slots: list[int]) -> Iterator[Lanes]:
        yield VectorLanes(self.env).reset(draw_seed(self._rng))

    @contextmanager
    def evaluation(self, slots: list[int], num_envs: int, seed: int) -> Iterator[Lanes]:
        with normalisers.evaluating(self.env):
            yield VectorLanes(self.env).reset(seed)

    def state(self) -> dict[str, Any]:
        return {
            "rng": self._rng.bit_generator.state,
            "normalisers": normalisers.statistics(self.env),
        }

    def restore(self, state: dict[str, Any]) -> bool:
        self._rng.bit_generator.state = state["rng"]
        normalisers.set_statistics(self.env, state["normalisers"])
        return True

    def close(self) -> None:
        """The environment is the user's to close."""
