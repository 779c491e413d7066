"""A hand-written DQN population loop: replay, tournament selection and mutation."""

import numpy as np
import torch

from agilerl.algorithms.core.registry import HyperparameterConfig, RLParameter
from agilerl.components.data import Transition
from agilerl.components.replay_buffer import ReplayBuffer
from agilerl.components.sampler import Sampler
from agilerl.hpo.mutation import Mutations
from agilerl.hpo.tournament import TournamentSelection
from agilerl.utils.utils import create_population, default_progress_bar, make_vect_envs
from benchmarking.classic_scripts._observe import fact, show, weights

NUM_ENVS = 4

env = make_vect_envs("CartPole-v1", num_envs=NUM_ENVS, should_async_vector=False)
pop = create_population(
    algo="DQN",
    net_config={"head_config": {"hidden_size": [64]}},
    INIT_HP={"BATCH_SIZE": 16, "LR": 1e-3},
    observation_space=env.single_observation_space,
    action_space=env.single_action_space,
    hp_config=HyperparameterConfig(lr=RLParameter(min=1e-5, max=1e-1)),
    population_size=3,
)
memory = ReplayBuffer(max_size=200)
sampler = Sampler(memory=memory)
tournament = TournamentSelection(tournament_size=2, elitism=True, population_size=3, eval_loop=1)
mutation = Mutations(0.2, 0.2, 0.2, 0.2, 0.2, 0.2, mutate_elite=False, rand_seed=1)
progress = default_progress_bar(128)

while pop[0].steps[-1] < 128:
    for agent in pop:
        obs, info = env.reset()
        for _ in range(16):
            action = agent.get_action(obs, 0.5)
            next_obs, reward, terminated, truncated, info = env.step(action)
            transition = Transition(
                obs=obs, action=action, reward=reward, next_obs=next_obs, done=terminated
            ).to_tensordict()
            transition.batch_size = [NUM_ENVS]
            memory.add(transition)
            if len(memory) >= agent.batch_size:
                loss = agent.learn(sampler.sample(agent.batch_size))
            obs = next_obs
        agent.steps[-1] += 16 * NUM_ENVS
        fitness = agent.test(env, max_steps=10)
        agent.steps.append(agent.steps[-1])
    progress.update(16 * NUM_ENVS)
    elite, pop = tournament.select(pop)
    pop = mutation.mutation(pop)
progress.close()

show("action", action)
show("unbatched action", elite.get_action(obs[0]))
fact("masked actions", elite.get_action(obs, 1.0, np.tile([0, 1], (NUM_ENVS, 1))).tolist())
show("transition", transition)
show("loss", loss)
show("fitness", fitness)
fact("training after test", agent.training)
show("batch", memory.sample(8, return_idx=True))
fact("memory", (len(memory), memory.size, memory.counter, memory.is_full))
memory.clear()
row = Transition(obs=obs[0], action=action[0], reward=1.0, next_obs=obs[0], done=False)
memory.add(row.unsqueeze(0).to_tensordict())
show("batch of an unvectorised row", memory.sample(1))

show("population", pop)
fact("elite is in slot 0, unmutated", (pop[0].index == elite.index, pop[0].mut))
fact("children's indices", [agent.index for agent in pop[1:]])
fact("elite history", (elite.steps, len(elite.fitness)))

child = elite.clone(index=9)
fact("clone", (child.index, torch.equal(weights(child.actor), weights(elite.actor))))
fact("parameter mutation", mutation.parameter_mutation(child).mut)
fact("clone is independent", not torch.equal(weights(child.actor), weights(elite.actor)))
fact("activation mutation", mutation.activation_mutation(child).mut)
fact("hyperparameter mutation", mutation.rl_hyperparam_mutation(child).mut)
fact("no mutation", mutation.no_mutation(child).mut)
fact("architecture mutation", mutation.architecture_mutate(child).mut != "None")
env.close()
