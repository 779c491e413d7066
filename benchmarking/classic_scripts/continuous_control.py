"""DDPG and TD3 on Pendulum: a hand-written population loop, and then the built-in one."""

import numpy as np
import torch

from agilerl.algorithms import DDPG, TD3
from agilerl.algorithms.core.registry import HyperparameterConfig, RLParameter
from agilerl.components.data import Transition
from agilerl.components.replay_buffer import ReplayBuffer
from agilerl.hpo.mutation import Mutations
from agilerl.hpo.tournament import TournamentSelection
from agilerl.networks.actors import DeterministicActor
from agilerl.training.train_off_policy import train_off_policy
from agilerl.utils.utils import create_population, make_vect_envs
from benchmarking.classic_scripts._observe import fact, parameter_count, show, weights

NUM_ENVS = 4

env = make_vect_envs("Pendulum-v1", num_envs=NUM_ENVS, should_async_vector=False)
tournament = TournamentSelection(tournament_size=2, elitism=True, population_size=2, eval_loop=1)
mutation = Mutations(0.2, 0.2, 0.2, 0.2, 0, 0.2, rand_seed=1)

for algo, cls, critic in ("DDPG", DDPG, "critic"), ("TD3", TD3, "critic_1"):
    pop = create_population(
        algo=algo,
        net_config={"encoder_config": {"hidden_size": [32]}},
        INIT_HP={"BATCH_SIZE": 16, "LR_ACTOR": 1e-3, "LEARN_STEP": 4, "SHARE_ENCODERS": False},
        observation_space=env.single_observation_space,
        action_space=env.single_action_space,
        hp_config=HyperparameterConfig(lr_critic=RLParameter(min=1e-5, max=1e-1)),
        population_size=2,
        num_envs=NUM_ENVS,
    )
    fact(f"{algo} parameters", [parameter_count(getattr(pop[0], n)) for n in ("actor", critic)])
    fact(f"{algo} networks", sorted(pop[0].evolvable_attributes()))
    memory = ReplayBuffer(max_size=200)
    for agent in pop:
        (obs, info), losses = env.reset(), []
        for _ in range(8):
            action = agent.get_action(obs)
            scaled = DeterministicActor.rescale_action(
                action=torch.from_numpy(action),
                low=agent.action_low,
                high=agent.action_high,
                output_activation=agent.actor.output_activation,
            )
            next_obs, reward, terminated, truncated, info = env.step(scaled.numpy())
            agent.reset_action_noise(np.flatnonzero(terminated | truncated))
            transition = Transition(
                obs=obs, action=action, reward=reward, next_obs=next_obs, done=terminated
            ).to_tensordict()
            transition.batch_size = [NUM_ENVS]
            memory.add(transition)
            if len(memory) >= agent.batch_size:
                losses.append(agent.learn(memory.sample(agent.batch_size)))
            obs = next_obs
        fitness = agent.test(env, max_steps=5, loop=1)
    elite, pop = tournament.select(pop)
    pop = mutation.mutation(pop)

    show(f"{algo} action", action)
    show(f"{algo} noise", agent.action_noise())
    show(f"{algo} losses", tuple(losses[:2]))
    show(f"{algo} fitness", fitness)
    fact(f"{algo} scaling", torch.allclose(scaled, 2 * torch.from_numpy(action), atol=1e-6))
    plain = 2 * agent.actor(torch.from_numpy(obs)).detach().numpy()
    fact(f"{algo} evaluation", np.allclose(agent.get_action(obs, training=False), plain, atol=1e-5))
    fact(f"{algo} updates", agent.learn_counter)

    mutation.rl_hyperparam_mutation(elite)
    rate = getattr(elite, f"{critic}_optimizer").optimizer.param_groups[0]["lr"]
    fact(f"{algo} mutated rate", (elite.mut, rate == elite.lr_critic != 1e-3))
    elite.save_checkpoint("elite.pt")
    fact(f"{algo} loaded", torch.equal(weights(cls.load("elite.pt").actor), weights(elite.actor)))

    pop, fitnesses = train_off_policy(
        env,
        "Pendulum-v1",
        algo,
        pop,
        memory,
        max_steps=64,
        evo_steps=32,
        eval_steps=5,
        tournament=tournament,
        mutation=mutation,
        verbose=False,
    )
    fact(f"{algo} history", (pop[0].steps, len(fitnesses)))
env.close()
