"""One environment, as a vector environment."""

import gymnasium as gym
from gymnasium.vector import SyncVectorEnv

from agilerl.errors import SettingError


class DummyVecEnv(SyncVectorEnv):
    """Steps `env` in this process, with a leading axis of one and next-step autoreset."""

    def __init__(self, env: gym.Env) -> None:
        if not isinstance(env, gym.Env):
            raise SettingError(f"DummyVecEnv takes one gymnasium.Env, not {env!r}.")
        super().__init__([lambda: env])
        self.env = env
