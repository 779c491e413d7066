"""Wrap agents in `RSNorm`, then train, evolve, save and load them."""

import tempfile

import numpy as np
import torch
from gymnasium import spaces

from agilerl.algorithms import DQN, PPO
from agilerl.components.data import Transition
from agilerl.components.replay_buffer import ReplayBuffer
from agilerl.hpo.mutation import Mutations
from agilerl.hpo.tournament import TournamentSelection
from agilerl.utils.utils import make_vect_envs
from agilerl.wrappers.agent import RSNorm
from benchmarking.classic_scripts._observe import fact, show


def rounded(values):
    return torch.as_tensor(values).double().round(decimals=2).tolist()


def statistics(rms):
    return rounded(rms.mean), rounded(rms.var), rounded(rms.count)


VECTOR, ACTIONS = spaces.Box(-100, 100, (2,)), spaces.Discrete(2)
agent = RSNorm(PPO(VECTOR, ACTIONS, lr=1e-3))
show("mean", agent.obs_rms.mean)
fact("fresh", statistics(agent.obs_rms))
agent.get_action(np.float32([[2, 10], [4, 30]]))
show("action", agent.get_action(np.float32([[9, 20], [5, 20]])))
fact("after two batches", statistics(agent.obs_rms))
fact("normalised", rounded(agent.normalize_observation(torch.tensor([[12.0, 0.0]]))))
agent.set_training_mode(False)
agent.get_action(np.float32([[50, 50], [60, 60]]))
fact("after evaluation", statistics(agent.obs_rms))
agent.batch_size = 8
fact("forwarded", (agent.algo, agent.lr, agent.agent.batch_size))

child = agent.clone(index=3)
fact("clone", (type(child).__name__, child.index, statistics(child.obs_rms)))

both = spaces.Dict(speed=VECTOR, position=VECTOR)
fact("keys", sorted(RSNorm(DQN(both, ACTIONS)).obs_rms))

env = make_vect_envs("CartPole-v1", num_envs=2)
pop = DQN.population(
    2, env.single_observation_space, env.single_action_space, wrapper_cls=RSNorm, batch_size=8
)
memory, tournament = ReplayBuffer(500), TournamentSelection(2, True, 2, 1)
mutations = Mutations(0.2, 0.4, 0.2, 0.4, 0, 0, rand_seed=1)
for _ in range(2):
    for member in pop:
        member.set_training_mode(True)
        obs, _ = env.reset()
        for _ in range(32):
            action = member.get_action(obs, epsilon=0.5)
            next_obs, reward, done, _, _ = env.step(action)
            row = Transition(obs=obs, action=action, reward=reward, next_obs=next_obs, done=done)
            row = row.to_tensordict()
            row.batch_size = [2]
            memory.add(row)
            if len(memory) >= member.batch_size:
                loss = member.learn(memory.sample(member.batch_size))
            obs = next_obs
        member.test(env, max_steps=20, loop=1)
    elite, pop = tournament.select(pop)
    pop = mutations.mutation(pop)
show("loss", loss)
show("trained population", pop)
fact("counts", [rounded(member.obs_rms.count) for member in pop])
fact("replay is raw", bool(memory.sample(64)["obs"][:, 2].abs().max() < 0.5))

with tempfile.TemporaryDirectory() as folder:
    pop[0].save_checkpoint(f"{folder}/agent.pt")
    loaded = DQN.load(f"{folder}/agent.pt")
    show("loaded", loaded)
    fact("loaded statistics", torch.equal(loaded.obs_rms.mean, pop[0].obs_rms.mean))
env.close()
