"""Evolve double DQN with `train_off_policy`, then go on training from its checkpoints."""

import tempfile
from pathlib import Path

import torch
from gymnasium.vector import SyncVectorEnv

from agilerl.algorithms.core.registry import HyperparameterConfig, RLParameter
from agilerl.algorithms.dqn import DQN
from agilerl.components.replay_buffer import ReplayBuffer
from agilerl.hpo.mutation import Mutations
from agilerl.hpo.tournament import TournamentSelection
from agilerl.training.train_off_policy import train_off_policy
from agilerl.utils.utils import create_population, make_vect_envs
from benchmarking.classic_scripts._observe import fact, parameter_count, show, weights

INIT_HP = {"BATCH_SIZE": 16, "LR": 1e-3, "LEARN_STEP": 4, "TAU": 0.01, "DOUBLE": True}

env = make_vect_envs("CartPole-v1", num_envs=4, should_async_vector=False)
fact("env is a SyncVectorEnv", isinstance(env, SyncVectorEnv))
pop = create_population(
    "DQN",
    None,
    INIT_HP,
    env.single_observation_space,
    env.single_action_space,
    HyperparameterConfig(
        lr=RLParameter(min=1e-4, max=1e-2), learn_step=RLParameter(min=1, max=16, dtype=int)
    ),
    population_size=3,
)
fact("settings", (pop[0].algo, pop[0].double, pop[0].tau, pop[0].gamma, int(pop[0].action_dim)))
fact("default network parameters", parameter_count(pop[0].actor))
memory = ReplayBuffer(max_size=256)

with tempfile.TemporaryDirectory() as folder:
    pop, fitnesses = train_off_policy(
        env=env,
        env_name="CartPole-v1",
        algo="DQN",
        pop=pop,
        memory=memory,
        INIT_HP=INIT_HP,
        max_steps=200,
        evo_steps=128,
        eval_steps=20,
        eval_loop=2,
        learning_delay=32,
        target=500.0,
        tournament=TournamentSelection(2, True, 3, 2),
        mutation=Mutations(0.2, 0.2, 0.2, 0.2, 0.2, 0.2, rand_seed=1),
        checkpoint=128,
        checkpoint_path=f"{folder}/dqn.pt",
        overwrite_checkpoints=True,
        save_elite=True,
        elite_path=f"{folder}/elite.pt",
        verbose=False,
    )
    show("population", pop)
    show("fitnesses", fitnesses)
    fact("fitnesses per generation", [len(generation) for generation in fitnesses])
    fact("steps", [agent.steps for agent in pop])
    show("agent.scores", pop[0].scores)
    fact("memory", (len(memory), memory.is_full))
    show("batch from the loop's memory", memory.sample(8))
    fact("files", sorted(path.name for path in Path(folder).iterdir()))
    show("elite action", DQN.load(f"{folder}/elite.pt").get_action(env.reset(seed=0)[0]))
    loaded = [DQN.load(f"{folder}/dqn_{slot}.pt") for slot in range(3)]

fact("checkpoint weights", torch.equal(weights(loaded[2].actor), weights(pop[2].actor)))
before = weights(loaded[0].actor)
pop, fitnesses = train_off_policy(
    env, "CartPole-v1", "DQN", loaded, memory, max_steps=384, evo_steps=128, verbose=False
)
fact("steps after going on", [agent.steps for agent in pop])
fact("trained in place without evolution", not torch.equal(before, weights(loaded[0].actor)))
env.close()
