"""A loop of your own over get_action, learn and test. Its agents train one after another."""

import numpy as np

from agilerl.algorithms import DQN
from agilerl.algorithms.core.registry import HyperparameterConfig, RLParameter
from agilerl.components.data import Transition
from agilerl.components.replay_buffer import ReplayBuffer
from agilerl.hpo.mutation import Mutations
from agilerl.hpo.tournament import TournamentSelection
from agilerl.utils.utils import make_vect_envs

NUM_ENVS = 8


def train(agent, env, memory, epsilon, vector_steps=500):
    obs, _ = env.reset()
    ended = np.zeros(NUM_ENVS, bool)
    for _ in range(vector_steps):
        action = agent.get_action(obs, epsilon)
        next_obs, reward, terminated, truncated, _ = env.step(action)
        # The step after an episode's end only resets the environment: it is not valid.
        transition = Transition(
            obs=obs, action=action, next_obs=next_obs, reward=reward, done=terminated, valid=~ended
        )
        memory.add(transition)
        obs, ended = next_obs, terminated | truncated
        if len(memory) >= agent.batch_size:
            agent.learn(memory.sample(agent.batch_size))


if __name__ == "__main__":
    mutation = Mutations(0.4, 0.2, 0.2, 0, 0, 0.4, mutate_elite=False, rand_seed=0)
    tournament = TournamentSelection(2, elitism=True, population_size=3, eval_loop=1)
    env = make_vect_envs("CartPole-v1", NUM_ENVS, should_async_vector=False)
    env.reset(seed=0)
    memory = ReplayBuffer(50_000)
    population = DQN.population(
        3,
        env.single_observation_space,
        env.single_action_space,
        lr=1e-3,
        tau=0.02,
        double=True,
        hp_config=HyperparameterConfig(lr=RLParameter(min=1e-4, max=1e-2)),
    )
    for epsilon in 1.0, 0.5, 0.2, 0.1:
        for agent in population:
            train(agent, env, memory, epsilon)
            agent.test(env)
        elite, population = tournament.select(population)
        population = mutation.mutation(population)
    print("Return on fresh episodes:", elite.test(env))
