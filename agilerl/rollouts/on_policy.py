"""Fills one agent's rollout buffer, for hand-written loops."""

from typing import Any

import numpy as np

from agilerl.algorithms.core._settings import COUNT
from agilerl.errors import SettingError
from agilerl.rollouts._collect import collect, fill_buffer
from agilerl.spaces._observations import map_tree
from agilerl.vector._shared import VectorLanes

__all__ = ["collect_rollouts"]


def collect_rollouts(
    agent: Any,
    env: Any,
    n_steps: int | None = None,
    *,
    last_obs: Any = None,
    last_done: np.ndarray | None = None,
    last_scores: np.ndarray | None = None,
    last_info: dict[str, Any] | None = None,
) -> tuple[list[float], Any, np.ndarray, np.ndarray, dict[str, Any]]:
    """Refill `agent.rollout_buffer` with `n_steps` steps of each environment, ready for `learn()`.

    Returns the returns of the episodes that ended, which also go to `agent.scores`, and then the
    four values to pass as `last_*` next time. Without those, the environment is reset first.
    """
    lanes = VectorLanes(env)
    lanes.training = True
    if getattr(agent, "rollout_buffer", None) is None:
        raise SettingError("collect_rollouts needs an agent built with use_rollout_buffer=True.")
    if agent.rollout_buffer.num_envs != lanes.shape[1]:
        raise SettingError(
            f"env has {lanes.shape[1]} environments, but the agent was built with "
            f"num_envs={agent.rollout_buffer.num_envs}."
        )
    buffer = agent.rollout_buffer
    length = COUNT.check(
        "n_steps", -(-agent.learn_step // buffer.num_envs) if n_steps is None else n_steps
    )
    if length > buffer.capacity:
        raise SettingError(
            f"n_steps is {length}, but the agent's rollout buffer holds {buffer.capacity} steps of "
            "each environment. Raise learn_step."
        )
    if last_obs is None:
        lanes.reset()
    else:
        lanes.carry_on(last_obs, last_info or {}, False if last_done is None else last_done)
        lanes.returns[0] = 0 if last_scores is None else last_scores
    started = lanes.ended[0] | (last_obs is None)
    fill_buffer(buffer, collect(agent._cohort(), lanes, [length], keep_next_obs=True), started)
    agent.scores += lanes.scores[0]
    obs = map_tree(lambda part: part[0], lanes.obs)
    return lanes.scores[0], obs, lanes.ended[0].copy(), lanes.returns[0], lanes.info
