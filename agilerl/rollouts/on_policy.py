"""Fills one agent's rollout buffer, for hand-written loops."""

import warnings
from typing import Any

import numpy as np

from agilerl.algorithms.core._recurrence import remembers
from agilerl.algorithms.core._settings import COUNT
from agilerl.errors import SettingError
from agilerl.rollouts._collect import collect, fill_buffer
from agilerl.rollouts._remember import RolloutMemory
from agilerl.spaces._observations import map_tree
from agilerl.vector._shared import VectorLanes

__all__ = ["collect_rollouts", "collect_rollouts_recurrent"]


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
    A recurrent agent keeps its state between the calls in `agent.hidden_state`.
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
    cohort = agent._cohort()
    memory = RolloutMemory(cohort, buffer.num_envs) if remembers(agent) else None
    if memory is not None and last_obs is not None:
        _carry_on(agent, memory)
    fill_buffer(
        buffer, collect(cohort, lanes, [length], keep_next_obs=True, memory=memory), started
    )
    if memory is not None:
        agent.hidden_state = memory.hidden_state()
    agent.scores += lanes.scores[0]
    obs = map_tree(lambda part: part[0], lanes.obs)
    return lanes.scores[0], obs, lanes.ended[0].copy(), lanes.returns[0], lanes.info


collect_rollouts_recurrent = collect_rollouts


def _carry_on(agent: Any, memory: RolloutMemory) -> None:
    shapes = {key: tuple(part.shape) for key, part in (agent.hidden_state or {}).items()}
    if shapes == agent.get_hidden_state_architecture():
        memory.take_up(agent.hidden_state)
    else:
        warnings.warn(
            "The agent has no hidden state that fits the running episodes, as after a mutation of "
            "its size, so it remembers nothing of them. Leave last_obs out to start new ones.",
            stacklevel=3,
        )
