"""Chooses how a population gets its environments."""

from typing import Any

from agilerl.vector._lanes import Pool
from agilerl.vector._native import NativePool, has_native_version
from agilerl.vector._private import PrivatePool
from agilerl.vector._recipe import recipe_of
from agilerl.vector._shared import SharedPool


def open_pool(env: Any, members: int, seed: int) -> Pool:
    """`env` is a Recipe or any Gymnasium environment."""
    recipe = recipe_of(env)
    if isinstance(recipe, str):
        return SharedPool(env, seed, recipe)
    if has_native_version(recipe):
        return NativePool(recipe, members, seed)
    return PrivatePool(recipe, members, seed, None if env is recipe else env)
