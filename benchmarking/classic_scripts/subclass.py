"""Subclasses that override `learn`, `get_action` and `test`, in the built-in loops."""

import tempfile
from collections import Counter

import numpy as np

from agilerl.algorithms import DQN, PPO
from agilerl.components.replay_buffer import ReplayBuffer
from agilerl.hpo.mutation import Mutations
from agilerl.hpo.tournament import TournamentSelection
from agilerl.training.train_off_policy import train_off_policy
from agilerl.training.train_on_policy import train_on_policy
from agilerl.utils.utils import make_vect_envs
from benchmarking.classic_scripts._observe import fact, show

calls = Counter()


class AlwaysLeft(DQN):
    def get_action(self, obs, epsilon=0.0, action_mask=None):
        return np.zeros_like(super().get_action(obs, epsilon, action_mask))

    def learn(self, experiences):
        calls["DQN.learn"] += 1
        return super().learn(experiences)


class ScoredByIndex(PPO):
    def learn(self, experiences=None):
        calls["PPO.learn"] += 1
        return super().learn(experiences)

    def test(self, env, swap_channels=False, max_steps=None, loop=3):
        self.fitness.append(float(self.index))
        return self.fitness[-1]


env = make_vect_envs("CartPole-v1", num_envs=4, should_async_vector=False)
spaces = env.single_observation_space, env.single_action_space
settings = {
    "max_steps": 128,
    "evo_steps": 64,
    "eval_steps": 10,
    "tournament": TournamentSelection(2, True, 2, 1),
    "mutation": Mutations(0.4, 0.3, 0.2, 0.3, 0, 0, rand_seed=1),
    "verbose": False,
}

memory = ReplayBuffer(500)
pop = AlwaysLeft.population(2, *spaces, batch_size=4, learn_step=4)
pop, _ = train_off_policy(env, "CartPole-v1", "DQN", pop, memory, **settings)
show("DQN population", pop)
fact("stored actions", memory.sample(100)["action"].unique().tolist())
fact("DQN.learn calls", calls["DQN.learn"])
with tempfile.TemporaryDirectory() as folder:
    pop[0].save_checkpoint(f"{folder}/agent.pt")
    show("loaded", AlwaysLeft.load(f"{folder}/agent.pt"))

pop = ScoredByIndex.population(2, *spaces, batch_size=16, learn_step=32, num_envs=4)
pop, fitnesses = train_on_policy(env, "CartPole-v1", "PPO", pop, **settings)
show("PPO population", pop)
fact("fitnesses", [[float(fitness) for fitness in generation] for generation in fitnesses])
fact("PPO.learn calls", calls["PPO.learn"])
env.close()
