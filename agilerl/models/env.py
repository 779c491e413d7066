"""The environment."""

from collections.abc import Mapping
from typing import Any, ClassVar

from agilerl.models._spec import Spec

__all__ = ["GymEnvSpec"]


class GymEnvSpec(Spec):
    """A Gymnasium id as `name`, or else `entrypoint`: a `module:callable`, sought in `path`."""

    _ALIASES: ClassVar[Mapping[str, str]] = {"env_config": "config", "env_wrappers": "wrappers"}

    name: str | None = None
    num_envs: int = 16
    entrypoint: str | None = None
    path: str | None = None
    config: dict[str, Any] | None = None
    wrappers: list[Any] | None = None
    """Names or callables, innermost first, each alone or in a pair with its keywords."""
    sync: bool = False
    """Whether to step every environment in this process."""
