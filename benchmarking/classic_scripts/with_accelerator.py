"""Both built-in loops under an `Accelerator` of one process."""

import contextlib
import tempfile

from accelerate import Accelerator

from agilerl.components.replay_buffer import ReplayBuffer
from agilerl.hpo.mutation import Mutations
from agilerl.hpo.tournament import TournamentSelection
from agilerl.training.train_off_policy import train_off_policy
from agilerl.training.train_on_policy import train_on_policy
from agilerl.utils.utils import create_population, make_vect_envs
from benchmarking.classic_scripts._observe import fact, show

accelerator = Accelerator(cpu=True)
env = make_vect_envs("CartPole-v1", num_envs=4, should_async_vector=False)

for algo, train, extra in [
    ("PPO", train_on_policy, {}),
    ("DQN", train_off_policy, {"memory": ReplayBuffer(500)}),
]:
    pop = create_population(
        algo,
        None,
        {"BATCH_SIZE": 16, "LEARN_STEP": 32 if algo == "PPO" else 4},
        env.single_observation_space,
        env.single_action_space,
        population_size=2,
        num_envs=4,
        accelerator=accelerator,
    )
    # With an accelerator, AgileRL passes models between generations through the working directory.
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        pop, fitnesses = train(
            env,
            "CartPole-v1",
            algo,
            pop,
            max_steps=128,
            evo_steps=64,
            eval_steps=10,
            tournament=TournamentSelection(2, True, 2, 1),
            mutation=Mutations(0.4, 0.3, 0.2, 0.3, 0, 0, rand_seed=1, accelerator=accelerator),
            verbose=False,
            accelerator=accelerator,
            **extra,
        )
    agent = pop[0]
    show(f"{algo} fitnesses", fitnesses)
    fact(f"{algo} steps", agent.steps)
    fact(f"{algo} keeps the accelerator", agent.accelerator is accelerator)
    agent.unwrap_models()
    agent.wrap_models()
    show(f"{algo} action", agent.get_action(env.reset()[0]))
env.close()
