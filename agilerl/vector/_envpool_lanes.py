"""All members' environments in one EnvPool, whose threads step whichever lanes are live."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import numpy as np

from agilerl import work
from agilerl.spaces._observations import map_tree
from agilerl.vector._envpool import make_envpool
from agilerl.vector._lanes import Lanes, Step, draw_seed
from agilerl.vector._recipe import Recipe


class EnvPoolLanes(Lanes):
    """Resets a lane in the step that ends its episode, so that every live row is a transition."""

    def __init__(self, env: Any, ids: np.ndarray, obs: Any, returns: np.ndarray) -> None:
        super().__init__(*ids.shape)
        self.obs, self.mask, self.returns = obs, None, returns
        self.info: dict[str, Any] = {}
        self._env, self._ids = env, ids.ravel()
        self._row_of = np.zeros(env.num_envs, int)
        self._row_of[self._ids] = range(ids.size)
        self._clips = env.config.get("reward_clip")  # None, unless this is Atari

    @classmethod
    def starting(cls, env: Any, members: int) -> "EnvPoolLanes":
        """All of a pool's environments, reset."""
        ids = env.all_env_ids.reshape(members, -1)
        obs, info = env.reset()
        order = np.argsort(info["env_id"])[ids]
        return cls(env, ids, map_tree(lambda part: part[order], obs), np.zeros(ids.shape))

    def start_step(self, actions: np.ndarray, live: np.ndarray) -> None:
        super().start_step(actions, live)
        with work.ENVIRONMENT:
            if live.any():
                self._env.send(actions[live], self._ids[live.ravel()])

    def _step(self, actions: np.ndarray, live: np.ndarray) -> Step:
        self._cues = None
        if not live.any():
            return Step(self.obs, None, np.zeros(self.shape), live, live, live)
        obs, reward, terminated, truncated, self.info = self._env.recv()
        rows = self._row_of[self.info["env_id"]]

        def lanes(values: np.ndarray, dtype: type) -> np.ndarray:
            return self._with(np.zeros(self.shape, dtype), rows, values)

        self.obs = next_obs = map_tree(lambda old, new: self._with(old, rows, new), self.obs, obs)
        if (stopped := terminated | truncated).any():
            self._restart(actions, rows[stopped])
        if self._clips is not None:  # its own signals are the learner's, and the game's are in info
            reward, over = self.info["reward"], self.info["terminated"] != 0
            self._cues = lanes(terminated & ~over, bool), np.full(self.shape, self._clips)
            terminated = terminated & over
        signals = lanes(reward, float), lanes(terminated, bool), lanes(truncated, bool)
        return Step(next_obs, None, *signals, live)

    def _restart(self, actions: np.ndarray, rows: np.ndarray) -> None:
        """By an autoreset step, which unlike `reset` goes on with a game after a lost life."""
        ignored = actions.reshape(-1, *actions.shape[2:])[rows]
        obs, *_, info = self._env.step(ignored, self._ids[rows])
        rows = self._row_of[info["env_id"]]
        self.obs = map_tree(lambda old, new: self._with(old, rows, new), self.obs, obs)

    @staticmethod
    def _with(lanes: np.ndarray, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
        changed = lanes.copy()
        changed.reshape(-1, *lanes.shape[2:])[rows] = values
        return changed


class EnvPoolPool:
    kind = "envpool"

    def __init__(self, recipe: Recipe, members: int, seed: int) -> None:
        self.description = f"each member has {recipe.num_envs} environments of its own, in EnvPool"
        self._recipe, self._members, self._rng = recipe, members, np.random.default_rng(seed)
        self._start()

    def _make(self, seeds: list[int]) -> Any:
        return make_envpool(self._recipe.source, self._recipe.kwargs, seeds)

    def _start(self) -> None:
        lanes = self._members * self._recipe.num_envs
        self._env = self._make([draw_seed(self._rng) for _ in range(lanes)])
        self._all = EnvPoolLanes.starting(self._env, self._members)

    @contextmanager
    def training(self, slots: list[int]) -> Iterator[Lanes]:
        def keep(every: np.ndarray, own: np.ndarray) -> None:
            every[slots] = own

        ids, every = self._env.all_env_ids.reshape(self._members, -1)[slots], self._all
        obs, returns = map_tree(lambda part: part[slots], (every.obs, every.returns))
        lanes = EnvPoolLanes(self._env, ids, obs, returns)
        lanes.training = True
        yield lanes
        map_tree(keep, (every.obs, every.returns), (lanes.obs, lanes.returns))

    @contextmanager
    def evaluation(self, slots: list[int], num_envs: int, seed: int) -> Iterator[Lanes]:
        with work.ENVIRONMENT:  # EnvPool takes seeds only as it makes environments
            env = self._make([*range(seed, seed + num_envs)] * len(slots))
            lanes = EnvPoolLanes.starting(env, len(slots))
        with closing(env):
            yield lanes

    def state(self) -> dict[str, Any]:
        return {"rng": self._rng.bit_generator.state}

    def restore(self, state: dict[str, Any]) -> bool:
        """EnvPool's state cannot be read or set, so episodes restart, on seeds not used before."""
        self.close()
        self._rng.bit_generator.state = state["rng"]
        self._start()
        return False

    def close(self) -> None:
        self._env.close()
