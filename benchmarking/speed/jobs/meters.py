"""Count the work that this process does, and the memory that it holds.

The keys are `env_steps`, `updates`, `update_rows`, `eval_episodes` and `eval_steps`, each summed
over members. Peers are counted from outside, by wrapping public methods. This library counts for
itself, because it would honour a wrapped method by leaving its stacked path.
"""

import functools
import re
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium.vector import SyncVectorEnv
from torch.optim.optimizer import register_optimizer_step_post_hook

TRAINED = ("actor", "critic", "critic_1", "critic_2")


def start_counting(library: str) -> Counter[str]:
    """Live counts of the work that `library` does from now on."""
    if library == "ours":
        from agilerl.work import counters

        return counters
    counts: Counter[str] = Counter()
    register_optimizer_step_post_hook(lambda *_: counts.update(updates=1))
    if library.startswith("agilerl"):
        _watch_agilerl(counts)
    elif library == "sb3":
        _watch_sb3(counts)
    return counts


def seconds_by_phase(library: str) -> dict[str, float]:
    """Where the time has gone so far. Only this library can say."""
    if library != "ours":
        return {}
    from agilerl.work import seconds

    return dict(seconds)


def parameter_count(networks: Iterable[torch.nn.Module]) -> int:
    """Trainable parameters, counting once those that the networks share."""
    parameters = torch.nn.ModuleList(networks).parameters()
    return sum(parameter.numel() for parameter in parameters if parameter.requires_grad)


def population_parameter_count(population: Iterable[Any]) -> int:
    return sum(
        parameter_count(getattr(agent, name) for name in TRAINED if hasattr(agent, name))
        for agent in population
    )


def resident_megabytes(peak: bool = False) -> float:
    # Unlike getrusage's, this peak does not start from the parent process's.
    field = "VmHWM" if peak else "VmRSS"
    kibibytes = re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    return round(int(kibibytes) * 1024 / 1e6, 1)


def before_each_call(owner: object, name: str, observe: Callable[..., None]) -> None:
    """Pass the arguments of each call of a method to `observe` first."""
    method = getattr(owner, name)

    @functools.wraps(method)
    def wrapper(*args: object, **kwargs: object) -> object:
        observe(*args, **kwargs)
        return method(*args, **kwargs)

    setattr(owner, name, wrapper)


def _watch_agilerl(counts: Counter[str]) -> None:
    from agilerl.algorithms import DQN, PPO, TD3

    step, reset = SyncVectorEnv.step, SyncVectorEnv.reset
    testing, live = False, np.zeros(0, dtype=bool)

    def counted_reset(env: SyncVectorEnv, **options: Any) -> tuple[Any, ...]:
        nonlocal live
        if testing:
            counts["eval_episodes"] += env.num_envs
            live = np.ones(env.num_envs, dtype=bool)
        return reset(env, **options)

    def counted_step(env: SyncVectorEnv, actions: np.ndarray) -> tuple[Any, ...]:
        nonlocal live
        _, _, terminated, truncated, _ = result = step(env, actions)
        if testing:  # Only each environment's first episode is scored.
            counts["eval_steps"] += int(np.count_nonzero(live))
            live = live & ~(terminated | truncated)
        else:
            counts["env_steps"] += env.num_envs
        return result

    def flagged(test: Callable[..., float]) -> Callable[..., float]:
        @functools.wraps(test)
        def wrapper(*args: object, **kwargs: object) -> float:
            nonlocal testing
            testing = True
            fitness = test(*args, **kwargs)
            testing = False
            return fitness

        return wrapper

    SyncVectorEnv.step, SyncVectorEnv.reset = counted_step, counted_reset
    for algorithm in PPO, DQN, TD3:
        algorithm.test = flagged(algorithm.test)
    for algorithm in DQN, TD3:
        _count_replay_rows(algorithm, counts)
    _count_policy_rows(PPO, counts)


def _watch_sb3(counts: Counter[str]) -> None:
    from stable_baselines3.common.policies import ActorCriticPolicy
    from stable_baselines3.common.vec_env import VecEnv

    before_each_call(VecEnv, "step", lambda env, _: counts.update(env_steps=env.num_envs))
    _count_policy_rows(ActorCriticPolicy, counts)


def _count_replay_rows(algorithm: type, counts: Counter[str]) -> None:
    def count(_: object, batch: Any, *args: object, **kwargs: object) -> None:
        counts["update_rows"] += len(batch["reward"])

    before_each_call(algorithm, "learn", count)


def _count_policy_rows(policy: type, counts: Counter[str]) -> None:
    """Both peers' PPO call `evaluate_actions` once for each minibatch."""

    def count(_: object, obs: torch.Tensor, *args: object, **kwargs: object) -> None:
        counts["update_rows"] += len(obs)

    before_each_call(policy, "evaluate_actions", count)
