"""AgileRL's built-in loop. Stop this script and run it again: it goes on where it was."""

from agilerl.algorithms.core.registry import HyperparameterConfig, RLParameter
from agilerl.hpo.mutation import Mutations
from agilerl.hpo.tournament import TournamentSelection
from agilerl.training.train_on_policy import train_on_policy
from agilerl.utils.utils import create_population, make_vect_envs

if __name__ == "__main__":
    # rand_seed also seeds NumPy and torch, so building this first fixes the whole run.
    mutation = Mutations(
        no_mutation=0.4,
        architecture=0.2,
        new_layer_prob=0.2,
        parameters=0.2,
        activation=0,
        rl_hp=0.2,
        mutate_elite=False,
        rand_seed=0,
    )
    env = make_vect_envs("CartPole-v1", num_envs=16, should_async_vector=False)
    population = create_population(
        "PPO",
        net_config={"encoder_config": {"hidden_size": [64]}, "head_config": {"hidden_size": [64]}},
        INIT_HP={"LR": 1e-3, "BATCH_SIZE": 128, "LEARN_STEP": 1024, "SHARE_ENCODERS": False},
        observation_space=env.single_observation_space,
        action_space=env.single_action_space,
        hp_config=HyperparameterConfig(lr=RLParameter(min=1e-4, max=1e-2)),
        population_size=4,
        num_envs=16,
    )
    population, fitnesses = train_on_policy(
        env,
        "CartPole-v1",
        "PPO",
        population,
        max_steps=40_000,
        evo_steps=10_240,
        tournament=TournamentSelection(2, elitism=True, population_size=4, eval_loop=1),
        mutation=mutation,
        run_dir="runs/classic-loop",
        resume=True,
    )
    print("Return on fresh episodes:", population[0].test(env, loop=1))
