"""The preprocessing that published results assume, which `evolve` gives a suite's id."""

import functools
from dataclasses import replace

import gymnasium as gym
from gymnasium.wrappers import AtariPreprocessing, FlattenObservation

from agilerl.vector._atari import Atari
from agilerl.vector._recipe import Recipe
from agilerl.vector._suites import suite_of


def standardised(recipe: Recipe) -> Recipe:
    suite = suite_of(recipe.source, recipe.backend) if isinstance(recipe.source, str) else None
    if suite == "atari" and recipe.backend == "envpool":
        return replace(recipe, kwargs={"episodic_life": True, "reward_clip": True, **recipe.kwargs})
    if suite == "atari":
        return _with_atari(recipe)
    if suite == "dm-control" and recipe.backend == "gymnasium":
        return replace(recipe, wrappers=[*recipe.wrappers, _flattened])
    return recipe


def _with_atari(recipe: Recipe) -> Recipe:
    """Innermost, unless the user has preprocessing of their own or asks for a kind of screen."""
    own = [getattr(wrapper, "func", wrapper) for wrapper in recipe.wrappers]
    if Atari in own:
        return replace(recipe, kwargs={"frameskip": 1, **recipe.kwargs})
    if AtariPreprocessing in own or "obs_type" in recipe.kwargs:
        return recipe
    atari = functools.partial(Atari, frame_skip=recipe.kwargs.get("frameskip", 4))
    kwargs = {**recipe.kwargs, "frameskip": 1, "obs_type": "grayscale"}
    return replace(recipe, kwargs=kwargs, wrappers=[atari, *recipe.wrappers])


def _flattened(env: gym.Env) -> gym.Env:
    """One vector in place of a Dict of them. A Dict that holds an image stays."""
    space = env.observation_space
    if isinstance(space, gym.spaces.Dict) and all(len(p.shape or ()) < 3 for p in space.values()):
        return FlattenObservation(env)
    return env
