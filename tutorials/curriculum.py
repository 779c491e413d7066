"""A curriculum: learn to swing, and then to reach a flag that random play never finds."""

from agilerl.hpo.mutation import Mutations
from agilerl.hpo.tournament import TournamentSelection
from agilerl.training.train_on_policy import train_on_policy
from agilerl.utils.utils import create_population, make_skill_vect_envs, make_vect_envs
from agilerl.wrappers.learning import Skill

TASK = "MountainCar-v0"


class Swing(Skill):
    """Pays for pushing the way that the car is going."""

    def step(self, action):
        self.push = action - 1  # left, not at all, or right
        return super().step(action)

    def skill_reward(self, observation, reward, terminated, truncated, info):
        return observation, 100 * self.push * observation[1], terminated, truncated, info


class Hurry(Skill):
    """The task's own cost for each step, less a little for speed."""

    def skill_reward(self, observation, reward, terminated, truncated, info):
        return observation, reward + 10 * abs(observation[1]), terminated, truncated, info


if __name__ == "__main__":
    mutation = Mutations(0.6, 0.2, 0.2, 0.2, 0, 0, mutate_elite=False, rand_seed=0)
    task = make_vect_envs(TASK, num_envs=8, should_async_vector=False)
    population = create_population(
        "PPO",
        net_config={"encoder_config": {"hidden_size": [32]}, "head_config": {"hidden_size": [32]}},
        INIT_HP={"LR": 3e-3, "BATCH_SIZE": 128, "LEARN_STEP": 512, "SHARE_ENCODERS": False},
        observation_space=task.single_observation_space,
        action_space=task.single_action_space,
        population_size=2,
        num_envs=8,
    )
    # max_steps counts an agent's steps in all lessons so far.
    for skill, max_steps in (Swing, 20_000), (Hurry, 30_000):
        lesson = make_skill_vect_envs(TASK, skill, num_envs=8)
        population, _ = train_on_policy(
            lesson,
            skill.__name__,
            "PPO",
            population,
            max_steps=max_steps,
            evo_steps=5_120,
            tournament=TournamentSelection(2, elitism=True, population_size=2, eval_loop=1),
            mutation=mutation,
        )
        lesson.close()
    print("Return on the task itself:", population[0].test(task, loop=1))
