"""Hand-written loops over `get_action` and `learn`, with one member of a headline workload."""

import random
import time
from typing import Any

import numpy as np
import torch

from benchmarking.speed.jobs.meters import population_parameter_count
from benchmarking.workloads import GENERATIONS, NUM_ENVS, WORKLOADS


class Loop:
    """One agent and its environment, with the bookkeeping of a training script."""

    def __init__(self, workload: str, scale: float, seed: int) -> None:
        from agilerl.utils.utils import create_population, make_vect_envs

        algo, env_name, settings, net, _, evo_steps, _ = WORKLOADS[workload]
        random.seed(seed)
        np.random.seed(seed)
        torch.manual_seed(seed)
        self.env = make_vect_envs(env_name, num_envs=NUM_ENVS, should_async_vector=False)
        spaces = self.env.single_observation_space, self.env.single_action_space
        (self.agent,) = create_population(algo, net, dict(settings), *spaces, num_envs=NUM_ENVS)
        self.obs, _ = self.env.reset(seed=seed)
        self.steps, self.max_steps = 0, evo_steps * GENERATIONS * scale
        self.scores = np.zeros(NUM_ENVS)
        self.start = time.perf_counter()

    def step(self, action: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        self.obs, reward, terminated, truncated, _ = self.env.step(action)
        done = terminated | truncated
        self.steps += NUM_ENVS
        self.scores += reward
        self.agent.scores.extend(self.scores[done])
        self.scores[done] = 0
        return reward, terminated, done

    def result(self) -> dict[str, Any]:
        seconds = time.perf_counter() - self.start
        parameters = population_parameter_count([self.agent])
        return {
            "seconds": seconds,
            "env_steps": self.steps,
            "best_fitness": float(np.mean(self.agent.scores[-NUM_ENVS:] or np.nan)),
            "first_parameters": parameters,
            "mean_parameters": parameters,
        }


def ppo(workload: str, scale: float, seed: int) -> dict[str, Any]:
    loop = Loop(workload, scale, seed)
    agent, done = loop.agent, np.zeros(NUM_ENVS, dtype=bool)
    while loop.steps < loop.max_steps:
        rollout = []
        for _ in range(agent.learn_step // NUM_ENVS):
            obs, previous_done = loop.obs, done
            action, log_prob, _, value = agent.get_action(obs)
            reward, _, done = loop.step(action)
            rollout.append((obs, action, log_prob, reward, previous_done.astype(np.int8), value))
        agent.learn((*map(list, zip(*rollout, strict=True)), loop.obs, done.astype(np.int8)))
    return loop.result()


def dqn(workload: str, scale: float, seed: int) -> dict[str, Any]:
    from agilerl.components.data import Transition
    from agilerl.components.replay_buffer import ReplayBuffer

    loop = Loop(workload, scale, seed)
    agent, memory, epsilon = loop.agent, ReplayBuffer(max_size=100_000), 1.0
    while loop.steps < loop.max_steps:
        obs = loop.obs
        action = agent.get_action(obs, epsilon)
        epsilon = max(0.1, epsilon * 0.995)
        reward, terminated, _ = loop.step(action)
        transition = Transition(
            obs=obs, action=action, reward=reward, next_obs=loop.obs, done=terminated
        ).to_tensordict()
        transition.batch_size = [NUM_ENVS]
        memory.add(transition)
        if len(memory) >= agent.batch_size:
            for _ in range(NUM_ENVS // agent.learn_step):
                agent.learn(memory.sample(agent.batch_size))
    return loop.result()
