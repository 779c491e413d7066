"""The running statistics in Gymnasium's NormalizeObservation and NormalizeReward wrappers."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

_STATISTICS = ("obs_rms", "return_rms")
_RUNNING_RETURNS = ("discounted_reward", "accumulated_reward")


def normalisers(env: Any) -> list[Any]:
    found = []
    while env is not None:
        if any(name in vars(env) for name in _STATISTICS):
            found.append(env)
        found += (wrapper for part in vars(env).get("envs", ()) for wrapper in normalisers(part))
        env = vars(env).get("env")
    return found


def statistics(env: Any) -> list[dict[str, Any]]:
    return [
        {
            name: {key: np.array(v) for key, v in vars(value).items()}
            if name in _STATISTICS
            else np.array(value)
            for name, value in vars(wrapper).items()
            if name in _STATISTICS + _RUNNING_RETURNS
        }
        for wrapper in normalisers(env)
    ]


def set_statistics(env: Any, saved: list[dict[str, Any]]) -> None:
    for wrapper, own in zip(normalisers(env), saved, strict=True):
        for name, value in own.items():
            if name in _STATISTICS:
                vars(getattr(wrapper, name)).update({k: v.copy()[()] for k, v in value.items()})
            else:
                setattr(wrapper, name, value.copy()[()])


@contextmanager
def frozen(*envs: Any) -> Iterator[None]:
    updating = [w for env in envs for w in normalisers(env) if w.update_running_mean]
    for wrapper in updating:
        wrapper.update_running_mean = False
    try:
        yield
    finally:
        for wrapper in updating:
            wrapper.update_running_mean = True
