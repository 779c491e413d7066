import gymnasium as gym
import pytest

from agilerl.errors import SettingError
from agilerl.utils.utils import make_skill_vect_envs
from agilerl.wrappers.learning import Skill
from tests.agents import SUBJECTS
from tests.envs import Counting


class OneStep(Skill):
    def skill_reward(self, observation, reward, terminated, truncated, info):
        return observation, 7 * reward, True, truncated, info


def test_a_skill_sets_the_reward_and_the_end_for_every_member():
    env, ppo = make_skill_vect_envs("CartPole-v1", OneStep, num_envs=2), SUBJECTS["ppo"]
    assert isinstance(env, gym.vector.AsyncVectorEnv)
    pop, fitnesses = ppo.train(env, ppo.population(env, 2), max_steps=32, evo_steps=32)
    assert {*fitnesses[0], *pop[1].scores, pop[0].test(env)} == {7}
    env.close()


def test_a_plain_skill_changes_nothing_and_a_wrong_one_is_named():
    class Bare(Skill):
        def skill_reward(self, observation, reward, *_):
            return reward

    plain, bare = Skill(Counting()), Bare(Counting())
    plain.reset(), bare.reset()
    assert plain.step(0) == ([1], 1, False, False, {})
    with pytest.raises(SettingError, match=r"Bare.skill_reward must return \(observation"):
        bare.step(0)
