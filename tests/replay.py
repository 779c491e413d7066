"""Environments whose replayed rows say where they came from, and an agent that keeps its rows."""

from typing import ClassVar

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces

from agilerl.algorithms import DQN
from agilerl.spaces._observations import as_tensor, take_rows
from agilerl.utils.utils import make_vect_envs
from tests.agents import net


class Serial(gym.Env):
    """Shows an episode's name, its time and its length, and pays the sum of the first two.

    Episodes of even length terminate, and the others are truncated.
    """

    observation_space = spaces.Box(0, 10, (3,), np.float32)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.obs = np.float32([self.np_random.random(), 0, self.np_random.integers(1, 8)])
        return self.obs, {}

    def step(self, action):
        name, t, length = self.obs
        self.obs, ended = np.float32([name, t + 1, length]), t + 1 == length
        return self.obs, float(name + t), ended and not length % 2, ended and length % 2 == 1, {}


class Noise(gym.Env):
    """Frames that never repeat, in episodes of 20 to 60 steps."""

    observation_space = spaces.Box(0, 255, (84, 84), np.uint8)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = self.np_random.integers(20, 60)
        return self._frame(), {}

    def _frame(self):
        return np.frombuffer(self.np_random.bytes(84 * 84), np.uint8).reshape(84, 84)

    def step(self, action):
        self.left -= 1
        return self._frame(), 0.0, self.left == 0, False, {}


def stacked_noise():
    return gym.wrappers.FrameStackObservation(Noise(), 4)


def vector(make=Serial, num_envs=2):
    return make_vect_envs(make_env=make, num_envs=num_envs, should_async_vector=False)


def held_bytes(value):
    """The size of every array that an object holds."""
    if isinstance(value, (np.ndarray, torch.Tensor)):
        return value.nbytes
    if isinstance(value, (list, tuple, dict)):
        return sum(map(held_bytes, value.values() if isinstance(value, dict) else value))
    return held_bytes(vars(value)) if type(value).__module__.startswith("agilerl.") else 0


class Witness(DQN):
    """Learns nothing, and keeps what the loop gives it. A row's error is 1 more than its time."""

    _REPLAY_FIELDS = ("weights", "n_step")
    batches: ClassVar[list] = []  # each with its member's index, and the size of its cohort
    explorations: ClassVar[list] = []

    @classmethod
    def several(cls, env, size, **settings):
        cls.batches.clear()
        cls.explorations.clear()
        both = env.single_observation_space, env.single_action_space
        return cls.population(size, *both, **{"net_config": net(), "batch_size": 8} | settings)

    @classmethod
    def rows(cls, index, *key):
        """A field of all of a member's batches."""
        parts = [batch for member, _, batch in cls.batches if member == index]
        for name in key:
            parts = [part[name] for part in parts]
        return torch.cat(parts).squeeze(-1).numpy()

    @classmethod
    def _explore(cls, cohort, obs, mask, exploration):
        cls.explorations.append(exploration)
        return super()._explore(cohort, obs, mask, exploration)

    @classmethod
    def _replay(cls, cohort, rows, schedule):
        parts = iter(as_tensor(schedule.index).split(schedule.counts.ravel().tolist()))
        for member, counts in zip(cohort.members, schedule.counts, strict=True):
            for index in [next(parts) for _ in counts]:
                if len(index):
                    cls.batches.append((member.index, len(cohort), take_rows(rows, index)))
        return {"loss": as_tensor(np.count_nonzero(schedule.counts, axis=1)).float()}

    @classmethod
    def _replay_weighted(cls, cohort, fields):
        for m, (member, count) in enumerate(zip(cohort.members, cohort.rows.counts, strict=True)):
            if count:
                own = {name: fields[name][m, :count] for name in ("obs", "weights")}
                cls.batches.append((member.index, len(cohort), own))
        offsets = torch.tensor([getattr(member, "offset", 1.0) for member in cohort.members])
        return {"loss": torch.ones(len(cohort))}, fields["obs"][..., 1] + offsets[:, None]
