"""Tiny environments whose right values and policies are known, and checks of a learner on them.

They are `{ConstantReward, ObsDependentReward, DiscountedReward, FixedObsPolicy, Policy}`, then
optionally `ContActions`, then optionally `Image` or `Dict`, then `Env`. A check builds an agent
from `algo_args`, calls `learn` `learn_steps` times, and raises AssertionError if it is then wrong.
"""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from agilerl.algorithms.core._settings import COUNT
from agilerl.components.data import Transition
from agilerl.errors import SettingError
from agilerl.rollouts import collect_rollouts
from agilerl.spaces._actions import to_env
from agilerl.spaces._observations import as_tensor, map_tree
from agilerl.utils._probes import Probe, variants

__all__ = [
    "check_policy_on_policy_with_probe_env",
    "check_policy_q_learning_with_probe_env",
    "check_q_learning_with_probe_env",
]
globals().update(_ENVIRONMENTS := variants(__name__))
__all__ += _ENVIRONMENTS

_TOLERANCE = 0.15
_TRANSITIONS, _LONGEST_ROLLOUT, _SAMPLES = 1000, 200, 500


def check_q_learning_with_probe_env(
    env: Any,
    algo_class: type,
    algo_args: dict[str, Any],
    memory: Any,
    learn_steps: int = 10000,
    device: str = "cpu",
) -> None:
    """Checks each discrete action's value, learned from random play."""
    _need(env, spaces.Discrete)
    agent, env = _prepare(env, algo_class, algo_args, learn_steps, device)
    _learn_off_policy(agent, env, memory, learn_steps)
    _compare(env, "q_values", lambda i, obs: agent.actor(agent.preprocess_observation(obs)))


def check_policy_q_learning_with_probe_env(
    env: Any,
    algo_class: type,
    algo_args: dict[str, Any],
    memory: Any,
    learn_steps: int = 10000,
    device: str = "cpu",
) -> None:
    """Checks the critic and the actor for Box actions, learned from random play."""
    _need(env, spaces.Box)
    agent, env = _prepare(env, algo_class, algo_args, learn_steps, device)
    _learn_off_policy(agent, env, memory, learn_steps)
    critic = agent.critic if hasattr(agent, "critic") else agent.critic_1
    actions = [as_tensor(_as_stored(agent, a), torch.device(device)) for a in env.sample_actions]
    _compare(env, "q_values", lambda i, obs: critic(agent.preprocess_observation(obs), actions[i]))
    _compare(env, "policy_values", lambda i, obs: agent.get_action(obs, training=False))


def check_policy_on_policy_with_probe_env(
    env: Any,
    algo_class: type,
    algo_args: dict[str, Any],
    learn_steps: int = 5000,
    device: str = "cpu",
    discrete: bool = True,
) -> None:
    """Checks the value and the mean of sampled actions, after rollouts of at most 200 steps."""
    if not discrete:
        _need(env, spaces.Box)
    agent, env = _prepare(env, algo_class, algo_args, learn_steps, device)
    length = min(agent.learn_step, _LONGEST_ROLLOUT)
    for _ in range(learn_steps):
        if getattr(agent, "use_rollout_buffer", False):
            collect_rollouts(agent, env, length)
            agent.learn()
        else:
            agent.learn(_rollout(agent, env, length))
    agent.set_training_mode(False)

    def mean_action(_: int, obs: Any) -> np.ndarray:
        actions = agent.get_action(map_tree(lambda x: np.repeat(x, _SAMPLES, 0), obs))[0]
        if isinstance(env.action_space, spaces.Discrete):
            return np.bincount(actions, minlength=env.action_space.n) / _SAMPLES
        return actions.mean(0)

    _compare(env, "v_values", lambda i, obs: agent.get_action(obs)[3])
    _compare(env, "policy_values", mean_action)


def _need(env: Any, kind: type) -> None:
    if not isinstance(env.action_space, kind):
        raise SettingError(
            f"This check needs {kind.__name__} actions, but {type(env).__name__} has "
            f"{env.action_space}."
        )


def _prepare(
    env: Any, algo_class: type, algo_args: dict[str, Any], learn_steps: int, device: str
) -> tuple[Any, Any]:
    """The agent, and a seeded copy of the environment with the answers for its discount."""
    COUNT.check("learn_steps", learn_steps)
    both = {"observation_space": env.observation_space, "action_space": env.action_space}
    agent, env = algo_class(**both | {"device": device} | algo_args), copy.deepcopy(env)
    if isinstance(env, Probe):
        env._solve(agent.gamma)
    env.reset(seed=(seed := int(torch.randint(2**31, ()))))
    env.action_space.seed(seed + 1)
    return agent, env


def _as_stored(agent: Any, action: Any) -> Any:
    """An environment's action in the actor's range, which is what replay and critics take."""
    if not isinstance(agent.action_space, spaces.Box):
        return action
    # Two points that every range holds give the scaling.
    quarter, half = (agent._for_env(np.full(agent.action_space.shape, x)) for x in (0.25, 0.5))
    return (0.25 + 0.25 * (np.asarray(action) - quarter) / (half - quarter)).astype(np.float32)


def _learn_off_policy(agent: Any, env: Any, memory: Any, learn_steps: int) -> None:
    rows, (obs, _) = [], env.reset()
    for _ in range(_TRANSITIONS):
        next_obs, reward, terminated, truncated, _ = env.step(action := env.action_space.sample())
        rows.append((obs, _as_stored(agent, action), next_obs, reward, terminated))
        obs = env.reset()[0] if terminated or truncated else next_obs
    columns = map_tree(lambda *steps: np.array(steps), *rows)
    memory.add(Transition(*columns, batch_size=[_TRANSITIONS]).to_tensordict())  # type: ignore[attr-defined, call-arg]
    for _ in range(learn_steps):
        agent.learn(memory.sample(agent.batch_size))
    agent.set_training_mode(False)


def _rollout(agent: Any, env: Any, length: int) -> tuple[Any, ...]:
    steps, (obs, _), done = [], env.reset(), False
    for _ in range(length):
        action, log_prob, _, value = agent.get_action(obs)
        next_obs, reward, terminated, truncated, _ = env.step(to_env(env.action_space, action)[0])
        steps.append((obs, action, log_prob, reward, done, value))
        obs = env.reset()[0] if (done := terminated or truncated) else next_obs
    return (*map(list, zip(*steps, strict=True)), obs, done)


@torch.no_grad()
def _compare(env: Any, name: str, predict: Callable[[int, Any], Any]) -> None:
    answers = zip(env.sample_obs, getattr(env, name, ()), strict=False)
    for i, (obs, expected) in enumerate(answers):
        if expected is not None:
            found = as_tensor(predict(i, obs)).float().numpy(force=True).ravel()
            if not np.allclose(found, np.ravel(expected), rtol=0, atol=_TOLERANCE):
                raise AssertionError(
                    f"{type(env).__name__}.{name}[{i}] is {expected}, but the agent gives "
                    f"{found.round(3)}."
                )
