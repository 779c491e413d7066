"""A hand-written PPO loop that passes `learn` the 8-tuple, on each kind of action space."""

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces

from agilerl.algorithms.ppo import PPO
from benchmarking.classic_scripts._observe import fact, show, weights

NUM_ENVS = 4


def cartpole_with(action_space):
    return gym.wrappers.TransformAction(
        gym.make("CartPole-v1"), lambda action: int(action[0]), action_space
    )


ENVIRONMENTS = {
    "Discrete": lambda: gym.make("CartPole-v1"),
    "Box": lambda: gym.make("Pendulum-v1"),
    "MultiDiscrete": lambda: cartpole_with(spaces.MultiDiscrete([2, 3])),
    "MultiBinary": lambda: cartpole_with(spaces.MultiBinary(3)),
}

for kind, make_env in ENVIRONMENTS.items():
    env = gym.vector.SyncVectorEnv([make_env] * NUM_ENVS)
    agent = PPO(env.single_observation_space, env.single_action_space, batch_size=32, learn_step=64)
    before = weights(agent.actor)
    obs, info = env.reset(seed=0)
    done = np.zeros(NUM_ENVS)
    for _ in range(2):
        observations, actions, log_probs, rewards, dones, values = [], [], [], [], [], []
        for _ in range(agent.learn_step // NUM_ENVS):
            action, log_prob, _, value = agent.get_action(obs)
            next_obs, reward, terminated, truncated, info = env.step(action)
            next_done = np.logical_or(terminated, truncated).astype(np.int8)
            observations.append(obs)
            actions.append(action)
            log_probs.append(log_prob)
            rewards.append(reward)
            dones.append(done)
            values.append(value)
            obs, done = next_obs, next_done
        loss = agent.learn(
            (observations, actions, log_probs, rewards, dones, values, next_obs, next_done)
        )
        agent.steps[-1] += agent.learn_step

    show(f"{kind} action", agent.get_action(obs))
    show(f"{kind} unbatched action", agent.get_action(obs[0]))
    show(f"{kind} loss", loss)
    fact(f"{kind} learned", not torch.equal(before, weights(agent.actor)))
    show(f"{kind} fitness", agent.test(env, max_steps=10, loop=2))
    fact(f"{kind} history", (agent.steps, len(agent.fitness)))
    env.close()

single = gym.make("CartPole-v1")
agent = PPO(single.observation_space, single.action_space, lr=1e-3)
obs = np.zeros((32, 4), dtype=np.float32)
fact("masked actions", set(agent.get_action(obs, np.tile([0, 1], (32, 1)))[0].tolist()))
show("unvectorised fitness", agent.test(single, max_steps=10, loop=1, vectorized=False))
fact("optimizer rates", {group["lr"] for group in agent.optimizer.optimizer.param_groups})
fact("policy is the actor", agent.get_policy() is agent.actor)
fact("networks", sorted(agent.evolvable_attributes(networks_only=True)))
