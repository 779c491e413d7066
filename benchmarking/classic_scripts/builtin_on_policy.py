"""Evolve PPO with `train_on_policy`, then pick up its checkpoints and its elite."""

import tempfile
from pathlib import Path

import torch
from gymnasium.vector import AsyncVectorEnv

from agilerl.algorithms import PPO
from agilerl.algorithms.core.registry import HyperparameterConfig, RLParameter
from agilerl.hpo.mutation import Mutations
from agilerl.hpo.tournament import TournamentSelection
from agilerl.training.train_on_policy import train_on_policy
from agilerl.utils.utils import create_population, make_vect_envs, print_hyperparams
from benchmarking.classic_scripts._observe import fact, parameter_count, show, weights

INIT_HP = {
    "ENV_NAME": "CartPole-v1",
    "ALGO": "PPO",
    "POP_SIZE": 3,
    "BATCH_SIZE": 32,
    "LR": 1e-3,
    "LEARN_STEP": 64,
    "UPDATE_EPOCHS": 2,
    "CHANNELS_LAST": False,
}
NET_CONFIG = {"encoder_config": {"hidden_size": [32]}, "head_config": {"hidden_size": [32]}}

env = make_vect_envs(INIT_HP["ENV_NAME"], num_envs=2)
fact("env is an AsyncVectorEnv", isinstance(env, AsyncVectorEnv))
fact("autoreset", env.metadata["autoreset_mode"])
pop = create_population(
    algo=INIT_HP["ALGO"],
    net_config=NET_CONFIG,
    INIT_HP=INIT_HP,
    observation_space=env.single_observation_space,
    action_space=env.single_action_space,
    hp_config=HyperparameterConfig(
        lr=RLParameter(min=1e-4, max=1e-2), batch_size=RLParameter(min=8, max=64, dtype=int)
    ),
    population_size=INIT_HP["POP_SIZE"],
    num_envs=2,
)
first = pop[0]
show("population", pop)
fact("indices", [agent.index for agent in pop])
fact("fresh agent", (first.algo, first.steps, first.fitness, first.scores, first.mut))
fact("settings", (first.batch_size, first.lr, first.learn_step, first.action_std_init))
fact("mutable", list(first.registry.hp_config.names()))
fact("actor parameters", parameter_count(first.actor))

with tempfile.TemporaryDirectory() as folder:
    pop, fitnesses = train_on_policy(
        env,
        INIT_HP["ENV_NAME"],
        INIT_HP["ALGO"],
        pop,
        INIT_HP=INIT_HP,
        swap_channels=INIT_HP["CHANNELS_LAST"],
        max_steps=256,
        evo_steps=128,
        eval_steps=20,
        tournament=TournamentSelection(2, True, INIT_HP["POP_SIZE"], 1),
        mutation=Mutations(0.2, 0.3, 0.2, 0.2, 0, 0.3, rand_seed=1),
        checkpoint=128,
        checkpoint_path=f"{folder}/ppo.pt",
        save_elite=True,
        elite_path=f"{folder}/elite.pt",
    )
    show("trained population", pop)
    show("fitnesses", fitnesses)
    fact("fitnesses per generation", [len(generation) for generation in fitnesses])
    fact("steps", [agent.steps for agent in pop])
    show("agent.steps", pop[0].steps)
    show("agent.fitness", pop[0].fitness)
    show("agent.scores", pop[0].scores)
    show("agent.mut", pop[0].mut)
    fact("files", sorted(path.name for path in Path(folder).iterdir()))
    print_hyperparams(pop)

    elite = PPO.load(f"{folder}/elite.pt")
    show("elite", elite)
    fact("elite history", (elite.steps, len(elite.fitness)))
    show("elite action", elite.get_action(env.reset(seed=0)[0]))

    restored = PPO(env.single_observation_space, env.single_action_space)
    restored.load_checkpoint(f"{folder}/ppo_1_256.pt")
    fact("checkpoint weights", torch.equal(weights(restored.actor), weights(pop[1].actor)))
    fact("checkpoint settings", (restored.lr, restored.index) == (pop[1].lr, pop[1].index))
env.close()
