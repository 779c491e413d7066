"""How to make an environment, and vector environments that remember it."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any

import gymnasium as gym
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from agilerl.errors import MissingExtraError, SettingError, require, unknown_name


@dataclass(frozen=True)
class Recipe:
    source: str | Callable[..., gym.Env]  # a registered id, or a factory
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    wrappers: Sequence[Callable[[gym.Env], gym.Env]] = ()
    num_envs: int = 1
    workers: int | None = None  # how many processes step the copies; None leaves it to be measured
    in_processes: bool | None = None  # the script's `should_async_vector`, if it had one
    watched: bool = False  # whether a callback runs, which may change the user's own environments

    def __post_init__(self) -> None:
        if not self.num_envs >= 1 or self.num_envs % 1:
            raise SettingError(f"num_envs must be a whole number above 0, not {self.num_envs!r}.")
        check_workers(self.workers)

    def make(self, with_checks: bool = True) -> gym.Env:
        """Gymnasium's checks around a registered id change no result, so one copy needs them."""
        source = self.source
        if isinstance(source, str):
            env = (_make_registered if with_checks else _make_unchecked)(source, self.kwargs)
        else:
            env = source(**self.kwargs)
        for wrapper in self.wrappers:
            env = wrapper(env)
        if not isinstance(env, gym.Env):
            raise SettingError(f"{source!r} must make one gymnasium.Env, but it made {env!r}.")
        return env

    def spaces(self) -> tuple[gym.Space, gym.Space]:
        """One environment's observation and action spaces."""
        env = self.make()
        env.close()
        return env.observation_space, env.action_space

    def vectorised(self, in_processes: bool = False) -> gym.vector.VectorEnv:
        if in_processes and isinstance(self.source, str):
            self.spaces()  # fail here, and not in a worker
        env = (_AsyncEnv if in_processes else _SyncEnv)([self.make] * self.num_envs)
        env.recipe = replace(self, in_processes=in_processes)
        return env


def check_workers(workers: Any) -> int | None:
    if workers is None:
        return None
    if isinstance(workers, bool) or not isinstance(workers, Integral) or int(workers) < 0:
        raise SettingError(f"env_workers must be a whole number from 0, or None, not {workers!r}.")
    return int(workers)


def check_box2d(name: str) -> None:
    spec = gym.registry.get(name)
    if spec is not None and ".box2d" in str(spec.entry_point):
        for module in "Box2D", "pygame":
            require(module, "box2d")


def _make_registered(name: str, kwargs: Mapping[str, Any]) -> gym.Env:
    check_box2d(name)
    try:
        return gym.make(name, **kwargs)
    except gym.error.DependencyNotInstalled as error:
        raise MissingExtraError(f"{name} needs a package that is missing. {error}") from error
    except gym.error.NamespaceNotFound as error:
        raise SettingError(
            f"Unknown environment {name!r}. {error} If a package registers it on import, install "
            f"that, and name it too: 'package:{name}'."
        ) from error
    except gym.error.UnregisteredEnv as error:
        raise unknown_name("environment", name, gym.registry) from error
    except (gym.error.Error, ImportError) as error:
        raise SettingError(f"The environment {name!r} cannot be made. {error}") from error
    except TypeError as error:
        if "keyword argument" not in str(error):
            raise
        raise SettingError(f"The environment {name!r} cannot be made. {error}") from error


def _make_unchecked(name: str, kwargs: Mapping[str, Any]) -> gym.Env:
    env = _make_registered(name, {**kwargs, "disable_env_checker": True})
    if type(env) is gym.wrappers.TimeLimit and type(env.env) is gym.wrappers.OrderEnforcing:
        env.env = env.env.env
    return env


class _Remembers:
    """Forgets its recipe once a script may have changed its environments: copies would differ."""

    recipe: Recipe | None = None

    def set_attr(self, name: str, values: Any) -> None:
        self.recipe = None
        super().set_attr(name, values)  # type: ignore[misc]

    def call(self, name: str, *args: Any, **kwargs: Any) -> Any:
        if name not in ("render", "spec", "np_random", "np_random_seed"):
            self.recipe = None
        return super().call(name, *args, **kwargs)  # type: ignore[misc]


class _AsyncEnv(_Remembers, AsyncVectorEnv):
    pass


class _SyncEnv(_Remembers, SyncVectorEnv):
    @property
    def envs(self) -> list[gym.Env]:
        if not sys._getframe(1).f_globals["__name__"].startswith("gymnasium."):
            self.recipe = None
        return vars(self)["envs"]

    @envs.setter
    def envs(self, envs: list[gym.Env]) -> None:
        vars(self)["envs"], self.recipe = envs, None


def remembered(env: Any) -> Recipe | None:
    """The recipe that `env` is or holds, without trying it."""
    if isinstance(env, _Remembers):
        return env.recipe
    return env if isinstance(env, Recipe) else None


def recipe_of(env: Any) -> Recipe | str:
    """The recipe that makes more of `env`, or why there is none."""
    if isinstance(env, Recipe):
        recipe = env
    elif not isinstance(env, _Remembers):
        wrapped = isinstance(getattr(env, "unwrapped", None), _Remembers)
        return "it has vector wrappers" if wrapped else "it did not come from make_vect_envs"
    elif env.recipe is None:
        return "the script reached into it (envs, call or set_attr) after make_vect_envs"
    else:
        recipe = env.recipe
    if not isinstance(recipe.source, str):
        first, second = recipe.make(), recipe.make()
        if first.unwrapped is second.unwrapped:
            if env is recipe:
                raise SettingError("The environment factory must make a new one at each call.")
            return "its factory returns the same object each time"
        first.close()
        second.close()
    return recipe
