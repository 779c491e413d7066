"""The standard preprocessing of Atari games (Mnih et al. 2015, doi:10.1038/nature14236)."""

from numbers import Integral
from typing import Any, SupportsFloat

import gymnasium as gym
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation

from agilerl.errors import SettingError, require

_Result = tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]
_FIRE = 1


class Atari(gym.Wrapper):
    """Shows a stack of small grey frames, as uint8, oldest first.

    An episode is a whole game and rewards are raw, so a return is the game's score. What only a
    learner should see is in the info, as `life_lost` and `clip_reward`. Training acts on both.

    Args:
        env: A game that skips no frames itself, such as `gym.make("ALE/Pong-v5", frameskip=1)`.
        noop_max: A game starts with up to this many frames of doing nothing.
        frame_skip: The frames that an action lasts. The brighter of the last two is shown.
        screen_size: The side of a frame.
        frame_stack: The frames in an observation.
        fire_reset: Press FIRE at the start of each life, if the game has that button.
        terminal_on_life_loss: In training, no value is carried across a lost life.
        clip_reward: In training, rewards are clipped to [-1, 1].
    """

    def __init__(
        self,
        env: gym.Env,
        noop_max: int = 30,
        frame_skip: int = 4,
        screen_size: int = 84,
        frame_stack: int = 4,
        fire_reset: bool = True,
        terminal_on_life_loss: bool = True,
        clip_reward: bool = True,
    ) -> None:
        game: Any = env.unwrapped
        if not hasattr(game, "ale") or len(env.observation_space.shape or ()) < 2:
            raise SettingError(f"Atari wraps a game of ale-py that shows its screen, not {env}.")
        sizes = {"frame_skip": frame_skip, "screen_size": screen_size, "frame_stack": frame_stack}
        for name, value in {"noop_max": noop_max, **sizes}.items():
            if not isinstance(value, Integral) or value < (name in sizes):
                least = int(name in sizes)
                raise SettingError(f"{name} must be a whole number from {least}, not {value!r}.")
        require("cv2", "atari")
        try:
            env = AtariPreprocessing(env, int(noop_max), int(frame_skip), int(screen_size))
        except ValueError as error:
            raise SettingError(f"{error}: make the game with frameskip=1.") from error
        fires = fire_reset and game.get_action_meanings()[_FIRE] == "FIRE"
        super().__init__(FrameStackObservation(_Lives(env, fires), int(frame_stack)))
        self.terminal_on_life_loss, self.clip_reward = terminal_on_life_loss, clip_reward

    def step(self, action: Any) -> _Result:
        obs, reward, terminated, truncated, info = self.env.step(action)
        info["life_lost"] &= self.terminal_on_life_loss
        return obs, reward, terminated, truncated, info | {"clip_reward": self.clip_reward}


class _Lives(gym.Wrapper):
    """Reports each lost life, and starts the next one: some games would wait for ever."""

    def __init__(self, env: gym.Env, fires: bool) -> None:
        super().__init__(env)
        self._fires = fires

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(seed=seed, options=options)
        if self._fires:
            obs, *_, info = self.env.step(_FIRE)
        self._lives = info["lives"]
        return obs, info

    def step(self, action: Any) -> _Result:
        obs, reward, terminated, truncated, info = self.env.step(action)
        # At 0 lives the game is about to end, which is the end that counts.
        lost = 0 < info["lives"] < self._lives and not (terminated or truncated)
        if lost and self._fires:
            obs, more, terminated, truncated, info = self.env.step(_FIRE)
            reward = float(reward) + float(more)
        self._lives = info["lives"]
        return obs, reward, terminated, truncated, info | {"life_lost": lost}
