"""Rainbow with prioritised n-step replay: in a hand-written loop, then with `train_off_policy`."""

import tempfile

import numpy as np
import torch

from agilerl.algorithms.core.registry import HyperparameterConfig, RLParameter
from agilerl.algorithms.dqn_rainbow import RainbowDQN
from agilerl.components.data import Transition
from agilerl.components.replay_buffer import MultiStepReplayBuffer, PrioritizedReplayBuffer
from agilerl.components.sampler import Sampler
from agilerl.hpo.mutation import Mutations
from agilerl.hpo.tournament import TournamentSelection
from agilerl.modules import NoisyLinear
from agilerl.networks.q_networks import RainbowQNetwork
from agilerl.training.train_off_policy import train_off_policy
from agilerl.utils.utils import create_population, make_vect_envs
from benchmarking.classic_scripts._observe import fact, parameter_count, show, weights

NUM_ENVS = 4

env = make_vect_envs("CartPole-v1", num_envs=NUM_ENVS, should_async_vector=False)
observation_space, action_space = env.single_observation_space, env.single_action_space
agent = RainbowDQN(observation_space, action_space, batch_size=16, lr=1e-3, combined_reward=True)
fact("settings", (agent.algo, agent.num_atoms, agent.n_step, agent.beta, agent.prior_eps))
fact("default network parameters", parameter_count(agent.actor))
fact("mutation methods", sorted(agent.actor.mutation_methods))
show("support", agent.support)

memory = PrioritizedReplayBuffer(max_size=256, alpha=0.6)
n_step_memory = MultiStepReplayBuffer(max_size=256, n_step=agent.n_step, gamma=agent.gamma)
sampler, n_step_sampler = Sampler(memory=memory), Sampler(memory=n_step_memory)
before = weights(agent.actor)
obs, info = env.reset()
for _ in range(16):
    action = agent.get_action(obs)
    next_obs, reward, terminated, truncated, info = env.step(action)
    transition = Transition(
        obs=obs, action=action, reward=reward, next_obs=next_obs, done=terminated
    ).to_tensordict()
    transition.batch_size = [NUM_ENVS]
    one_step = n_step_memory.add(transition)
    if one_step is not None:
        memory.add(one_step)
    if len(memory) >= agent.batch_size:
        experiences = sampler.sample(agent.batch_size, agent.beta)
        n_experiences = n_step_sampler.sample(experiences["idxs"].flatten())
        result = agent.learn(experiences, n_experiences=n_experiences, per=True)
        memory.update_priorities(*result[1:])
    obs = next_obs

show("action", action)
show("learn", result)
show("learn without priorities", agent.learn(experiences))
fact("trained", not torch.equal(before, weights(agent.actor)))
fact("masked actions", agent.get_action(obs, np.tile([0, 1], (NUM_ENVS, 1))).tolist())
show("fitness", agent.test(env, max_steps=10))

network = RainbowQNetwork(observation_space, action_space, torch.linspace(-5, 5, 11), num_atoms=11)
x = torch.as_tensor(obs)
show("values", values := network(x))
show("probabilities", network(x, q=False))
network.reset_noise()
fact("new noise changes the values", not torch.equal(values, network(x)))
fact("noisy layer", sorted(NoisyLinear(3, 2).state_dict()))

INIT_HP = {"BATCH_SIZE": 16, "LR": 1e-3, "LEARN_STEP": 4, "NUM_ATOMS": 21, "V_MIN": 0, "V_MAX": 100}
pop = create_population(
    "Rainbow DQN",
    {"head_config": {"hidden_size": [32]}},
    INIT_HP,
    observation_space,
    action_space,
    HyperparameterConfig(lr=RLParameter(min=1e-4, max=1e-2)),
    population_size=3,
)
pop, fitnesses = train_off_policy(
    env,
    "CartPole-v1",
    "Rainbow DQN",
    pop,
    PrioritizedReplayBuffer(max_size=256, alpha=0.6),
    INIT_HP=INIT_HP,
    max_steps=200,
    evo_steps=128,
    eval_steps=20,
    per=True,
    tournament=TournamentSelection(2, True, 3, 1),
    mutation=Mutations(0.2, 0.4, 0.2, 0.2, 0, 0.2, rand_seed=1),
    verbose=False,
)
show("population", pop)
fact("steps", [member.steps for member in pop])
fact("beta has risen", pop[0].beta > 0.9)
with tempfile.TemporaryDirectory() as folder:
    pop[0].save_checkpoint(f"{folder}/rainbow.pt")
    loaded = RainbowDQN.load(f"{folder}/rainbow.pt")
fact("checkpoint weights", torch.equal(weights(loaded.actor), weights(pop[0].actor)))
env.close()
