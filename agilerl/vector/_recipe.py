"""How to make an environment, and vector environments that remember it."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from agilerl.errors import MissingExtraError, SettingError, unknown_name
from agilerl.vector._envpool import is_envpool, make_envpool
from agilerl.vector._minigrid import without_mission
from agilerl.vector._suites import import_suite, suite_of


@dataclass(frozen=True)
class Recipe:
    source: Any  # a registered id, a factory, or an EnvPool to copy
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    wrappers: Sequence[Callable[[gym.Env], gym.Env]] = ()
    num_envs: int = 1
    workers: int | None = None  # how many processes step the copies; None leaves it to be measured
    in_processes: bool | None = None  # the script's `should_async_vector`, if it had one
    watched: bool = False  # whether a callback runs, which may change the user's own environments
    backend: str = "gymnasium"  # or "envpool", which has no single environments to `make`

    def __post_init__(self) -> None:
        if not self.num_envs >= 1 or self.num_envs % 1:
            raise SettingError(f"num_envs must be a whole number above 0, not {self.num_envs!r}.")
        check_workers(self.workers)
        if isinstance(self.source, str) and suite_of(self.source, self.backend) == "procgen":
            object.__setattr__(self, "backend", "envpool")  # which has its only maintained build
        if self.backend == "envpool":
            self._check_for_envpool()

    def _check_for_envpool(self) -> None:
        if not (isinstance(self.source, str) or is_envpool(self.source)):
            raise SettingError(
                f"EnvPool runs only its own environments, by id, and not {self.source!r}. "
                "Use the gymnasium back end."
            )
        if self.wrappers:
            raise SettingError(
                "EnvPool steps its environments in C++, where wrappers cannot go. Use its own "
                "options as the environment's keyword arguments, or the gymnasium back end."
            )
        if self.workers:
            raise SettingError(
                "env_workers must be 0, because EnvPool has threads instead. "
                "Its option num_threads sets their number."
            )

    def make(self, with_checks: bool = True) -> gym.Env:
        """Gymnasium's checks around a registered id change no result, so one copy needs them."""
        source = self.source
        if isinstance(source, str):
            env = (_make_registered if with_checks else _make_unchecked)(source, self.kwargs)
        else:
            env = source(**self.kwargs)
        if hasattr(env, "agent_iter"):
            raise needs_self_play(env)
        for wrapper in self.wrappers:
            env = wrapper(env)
        if not isinstance(env, gym.Env):
            raise SettingError(f"{source!r} must make one gymnasium.Env, but it made {env!r}.")
        if isinstance(source, str) and suite_of(source) == "minigrid":
            return without_mission(env)
        return env

    def spaces(self) -> tuple[gym.Space, gym.Space]:
        """One environment's observation and action spaces."""
        by_envpool = self.backend == "envpool"
        env = make_envpool(self.source, self.kwargs, [0]) if by_envpool else self.make()
        env.close()
        return env.observation_space, env.action_space

    def vectorised(self, in_processes: bool = False) -> gym.vector.VectorEnv:
        if self.backend == "envpool":  # whose reset takes no seed
            options = dict(self.kwargs)
            seed = options.pop("seed") if "seed" in options else np.random.randint(2**30)
            return make_envpool(self.source, options, range(seed, seed + self.num_envs))
        if in_processes and isinstance(self.source, str):
            self.spaces()  # fail here, and not in a worker
        env = (_AsyncEnv if in_processes else _SyncEnv)([self.make] * self.num_envs)
        env.recipe = replace(self, in_processes=in_processes)
        return env


def needs_self_play(game: object) -> SettingError:
    return SettingError(
        f"{game} is a turn-based (AEC) game, which is learned by self-play. Add --self-play to the "
        "command, `self_play: true` to the manifest or self_play=True to evolve, or make an "
        "agilerl.self_play.SelfPlayEnv of it."
    )


def check_workers(workers: Any) -> int | None:
    if workers is None:
        return None
    if isinstance(workers, bool) or not isinstance(workers, Integral) or int(workers) < 0:
        raise SettingError(f"env_workers must be a whole number from 0, or None, not {workers!r}.")
    return int(workers)


def check_box2d(name: str) -> None:
    if suite_of(name) == "box2d":
        import_suite(name)


def _make_registered(name: str, kwargs: Mapping[str, Any]) -> gym.Env:
    import_suite(name)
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
        unknown = unknown_name("environment", name, gym.registry)
        advice = f" If a module of yours registers it, write module:{name}."
        raise SettingError(f"{unknown}{advice * ('Did you' not in str(unknown))}") from error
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


class Remembers:
    """Forgets its recipe once a script may have changed its environments: copies would differ."""

    recipe: Recipe | None = None
    why_no_recipe = "the script reached into it (envs, call or set_attr) after make_vect_envs"

    def set_attr(self, name: str, values: Any) -> None:
        self.recipe = None
        super().set_attr(name, values)  # type: ignore[misc]

    def call(self, name: str, *args: Any, **kwargs: Any) -> Any:
        self._note_call(name)
        return super().call(name, *args, **kwargs)  # type: ignore[misc]

    def _note_call(self, name: str) -> None:
        if name not in ("render", "spec", "np_random", "np_random_seed"):
            self.recipe = None


class _AsyncEnv(Remembers, AsyncVectorEnv):
    pass


class _SyncEnv(Remembers, SyncVectorEnv):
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
    if isinstance(env, Remembers):
        return env.recipe
    return env if isinstance(env, Recipe) else None


def recipe_of(env: Any) -> Recipe | str:
    """The recipe that makes more of `env`, or why there is none."""
    maker = "make_multi_agent_vect_envs" if hasattr(env, "possible_agents") else "make_vect_envs"
    if isinstance(env, Recipe):
        recipe = env
    elif not isinstance(env, Remembers):
        wrapped = isinstance(getattr(env, "unwrapped", None), Remembers)
        return "it has vector wrappers" if wrapped else f"it did not come from {maker}"
    elif env.recipe is None:
        return env.why_no_recipe
    else:
        recipe = env.recipe
    if recipe.backend == "gymnasium" and not isinstance(recipe.source, str):
        first, second = recipe.make(), recipe.make()
        if getattr(first, "unwrapped", first) is getattr(second, "unwrapped", second):
            if env is recipe:
                raise SettingError("The environment factory must make a new one at each call.")
            return "its factory returns the same object each time"
        first.close()
        second.close()
    return recipe
