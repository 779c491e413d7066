"""Small environments whose right answers are known."""

import time

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Counting(gym.Env):
    """Shows 0, 1, ... `length`, pays 1 a step, and then terminates or is truncated."""

    def __init__(self, length=2, truncate=False, start=0):
        self.observation_space = spaces.Box(0, 100, (1,), np.float32)
        self.action_space = spaces.Discrete(2, start=start)
        self.length, self.truncate = length, truncate

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        assert self.action_space.contains(action)
        assert self.t < self.length
        self.t += 1
        ended = self.t == self.length
        obs = np.array([self.t], np.float32)
        return obs, 1.0, ended and not self.truncate, ended and self.truncate, {}


class Matching(gym.Env):
    """One step that pays 1 for repeating the bit that it shows."""

    observation_space = spaces.Discrete(2, start=5)
    action_space = spaces.Discrete(2, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bit = int(self.np_random.integers(2))
        return 5 + self.bit, {}

    def step(self, action):
        return 5, float(action + 1 == self.bit), True, False, {}


class Anything(gym.Env):
    """Random observations of any space. Refuses an action that its space does not contain."""

    def __init__(self, observation_space, action_space, length=5):
        self.observation_space, self.action_space = observation_space, action_space
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self._observe(), {}

    def _observe(self):
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample()

    def step(self, action):
        assert self.action_space.contains(action), action
        self.t += 1
        return self._observe(), float(np.sum(action)), False, self.t == self.length, {}


class Masked(gym.Env):
    """Refuses an illegal action. Its final state has no legal one, as a finished game's has not."""

    observation_space = spaces.Box(0, 1, (4,), np.float32)
    action_space = spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.length = 0, self.np_random.integers(2, 5)
        return self._deal()

    def _deal(self):
        self.mask = np.zeros(4, np.int8)
        if self.t < self.length:
            self.mask[self.np_random.choice(4, 2, replace=False)] = 1
        return self.mask.astype(np.float32), {"action_mask": self.mask.copy()}

    def step(self, action):
        assert self.mask[action], "illegal action"
        self.t += 1
        obs, info = self._deal()
        return obs, float(action), self.t == self.length, False, info


class Cards(Masked):
    """Masks and a Dict observation, in episodes that terminate or are truncated."""

    observation_space = spaces.Dict(hand=Masked.observation_space, turn=spaces.Discrete(5))

    def _deal(self):
        hand, info = super()._deal()
        return {"hand": hand, "turn": self.t}, info

    def step(self, action):
        obs, reward, ended, _, info = super().step(action)
        cut = ended and self.length == 3
        return obs, reward + self.np_random.random(), ended and not cut, cut, info


class Slow(Counting):
    """Takes `seconds` over each step."""

    def __init__(self, seconds=0.002):
        super().__init__(length=5)
        self.seconds = seconds

    def step(self, action):
        time.sleep(self.seconds)
        return super().step(action)


class Painted(Counting):
    """Its picture has odd sides, and brightens with each step."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, length=5, render_mode=None):
        super().__init__(length)
        self.render_mode = render_mode

    def render(self):
        return np.full((31, 45, 3), 40 * self.t, np.uint8) if self.render_mode else None
