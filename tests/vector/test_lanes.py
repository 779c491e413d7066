import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import NormalizeObservation

from agilerl.cohort import _evaluation as evaluation
from agilerl.cohort._evaluation import mean_returns
from agilerl.components.replay_buffer import ReplayBuffer
from agilerl.errors import MissingExtraError, SettingError
from agilerl.rollouts._collect import collect
from agilerl.utils.utils import make_vect_envs
from agilerl.vector._normalisers import statistics
from agilerl.vector._pools import open_pool
from agilerl.vector._recipe import Recipe, recipe_of
from agilerl.vector._shared import VectorLanes
from tests.agents import SUBJECTS
from tests.envs import Counting, Masked

KINDS = [*AutoresetMode, "recipe", "single"]


def environment(kind, *factories):
    if kind == "recipe":
        return Recipe(factories[0], num_envs=len(factories))
    return factories[0]() if kind == "single" else SyncVectorEnv(factories, autoreset_mode=kind)


def zeros(lanes, live=None):
    return np.zeros(lanes.shape, int)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("truncate", [False, True])
def test_replay_holds_only_true_transitions(kind, truncate):
    dqn, memory, one = SUBJECTS["dqn"], ReplayBuffer(500), Counting(start=3)
    env = environment(kind, *[lambda: Counting(2, truncate, start=3)] * 2)
    pop = [dqn.make(one.observation_space, one.action_space, index=i) for i in range(2)]
    pop, _ = dqn.train(env, pop, memory=memory, max_steps=28, evo_steps=14)
    batch = memory.sample(len(memory))
    columns = (batch[key].flatten().tolist() for key in ("obs", "next_obs", "reward", "done"))
    assert set(zip(*columns, strict=True)) == {(0, 1, 1, 0), (1, 2, 1, 0 if truncate else 1)}
    assert set(batch["action"].flatten().tolist()) == {3, 4}
    assert set(pop[0].scores) == {2}


@pytest.mark.parametrize("kind", KINDS)
def test_a_rollout_bootstraps_from_the_final_observation(kind):
    agent = SUBJECTS["ppo"].make(Counting().observation_space, Counting().action_space)
    pool = open_pool(environment(kind, lambda: Counting(2, True)), 1, 0)
    with pool.training([0]) as lanes:
        rollout = collect(agent._cohort(), lanes, [8])
    valid, cut = rollout.valid.flatten(), rollout.truncated.flatten()
    assert set(rollout.obs.flatten()[valid].tolist()) == {0, 1}
    assert cut.tolist() == (valid & (rollout.obs.flatten() == 1)).tolist()
    final = agent.critic(np.array([2.0])).item()
    assert rollout.next_value.flatten()[cut].tolist() == pytest.approx(
        [final] * cut.sum(), abs=1e-6
    )


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", SUBJECTS)
def test_masks_are_honoured_in_exploring_and_evaluating(kind, name):
    subject = SUBJECTS[name]
    agent = subject.make(Masked.observation_space, Masked.action_space)
    _, fitnesses = subject.train(
        environment(kind, *[Masked] * 3), [agent], max_steps=96, evo_steps=48
    )
    assert np.isfinite(fitnesses).all()  # and Masked refused no action


def test_each_environment_counts_one_episode():
    lanes = VectorLanes(SyncVectorEnv([lambda: Counting(2), lambda: Counting(10)]))
    assert mean_returns(zeros, lanes.reset(), None).tolist() == [6]
    assert mean_returns(zeros, lanes.reset(), 4).tolist() == [3]


def test_an_endless_episode_is_cut(monkeypatch):
    monkeypatch.setattr(evaluation, "ENDLESS_STEPS", 7)
    with pytest.warns(UserWarning, match="had not ended"):
        assert mean_returns(zeros, VectorLanes(Counting(99)).reset(), None).tolist() == [7]


@pytest.mark.parametrize("name", ["CartPole-v1", "Acrobot-v1"])
def test_members_share_evaluation_starts_but_not_training_ones(name):
    pool = open_pool(Recipe(name, num_envs=2), 3, 0)
    assert ("native" in pool.description) == (name == "CartPole-v1")
    with pool.training([0, 1, 2]) as lanes:
        live = np.array([[True] * 2, [False] * 2, [True] * 2])
        before = lanes.obs
        after = lanes.step(zeros(lanes), live).next_obs
    assert len(np.unique(before.reshape(6, -1), axis=0)) == 6
    assert (after == before).all(-1).tolist() == (~live).tolist()
    with pool.evaluation([0, 2], 4, seed=5) as pair:
        starts = pair.obs
        mean_returns(zeros, pair, 20)
    with pool.evaluation([1], 4, seed=5) as single:
        assert (starts == single.obs).all()
    with pool.training([1, 2]) as lanes:
        assert (lanes.obs == after[1:]).all()


def test_evaluation_uses_a_normaliser_without_moving_it():
    pool = open_pool(Recipe(lambda: Counting(50), wrappers=[NormalizeObservation]), 1, 0)
    with pool.training([0]) as lanes:
        for _ in range(10):
            lanes.step(zeros(lanes), np.ones((1, 1), bool))
    with pool.evaluation([0], 1, 0) as lanes:
        assert lanes.obs.item() == pytest.approx(-5 / np.sqrt(10), 1e-3)  # of 0, 1, ... 10
    shared = gym.wrappers.vector.NormalizeObservation(gym.make_vec("CartPole-v1", 2, "sync"))
    before = statistics(shared)
    with open_pool(shared, 1, 0).evaluation([0], 2, 0) as lanes:
        mean_returns(zeros, lanes, 5)
    np.testing.assert_equal(statistics(shared), before)


def test_an_environment_that_does_not_replay_restarts():
    class Unseeded(Counting):
        def reset(self, **options):
            return super().reset(**options)[0] + np.random.random(), {}

    pool = open_pool(Recipe(Unseeded), 1, 0)
    assert not open_pool(Recipe(Unseeded), 1, 0).restore(pool.state())


@pytest.mark.parametrize(
    "change",
    [
        lambda env: env.set_attr("gravity", 1.0),
        lambda env: setattr(env.envs[0].unwrapped, "gravity", 1.0),
        gym.wrappers.vector.NormalizeReward,
    ],
)
def test_a_changed_environment_is_used_and_not_copied(change):
    env = make_vect_envs("CartPole-v1", 2, should_async_vector=False)
    env.reset(seed=0)
    env.step(env.action_space.sample())
    assert isinstance(recipe_of(env), Recipe)
    assert open_pool(change(env) or env, 2, 0).kind == "shared"


def test_the_default_is_an_async_environment_with_a_recipe():
    env = make_vect_envs("CartPole-v1", 2, max_episode_steps=3)
    try:
        assert isinstance(env, gym.vector.AsyncVectorEnv)
        assert env.metadata["autoreset_mode"] == AutoresetMode.NEXT_STEP
        with open_pool(env, 1, 0).evaluation([0], 2, 0) as lanes:
            assert mean_returns(zeros, lanes, None).tolist() == [3]
    finally:
        env.close()


def test_bad_environments_are_named(monkeypatch):
    with pytest.raises(SettingError, match="Did you mean 'CartPole-v1'"):
        make_vect_envs("CartPol-v1")
    with pytest.raises(SettingError, match="colour"):
        make_vect_envs("CartPole-v1", colour=1)
    monkeypatch.setitem(sys.modules, "Box2D", None)
    with pytest.raises(MissingExtraError, match="'box2d' extra"):
        make_vect_envs("LunarLander-v3")


@pytest.mark.parametrize(
    ("method", "result", "message"),
    [
        ("reset", np.zeros(2), r"reset\(\) must return \(observation, info\).*\(ndarray\)"),
        (
            "step",
            (np.zeros(1), 0.0, False, {}),
            r"step\(\) must return.*\(ndarray, float, bool, dict\)",
        ),
        ("reset", (np.zeros(5), {}), r"observation of shape \(5,\), where its space has \(1,\)"),
        ("reset", (np.zeros(1), {"action_mask": [1, 1, 1]}), r"action mask of shape \(3,\)"),
    ],
)
def test_an_environment_that_breaks_the_contract_is_told_how(method, result, message):
    broken = type("Broken", (Counting,), {method: lambda *args, **kwargs: result})
    pool = Recipe(broken, num_envs=2)
    with pytest.raises(SettingError, match=message), open_pool(pool, 1, 0).training([0]) as lanes:
        lanes.step(zeros(lanes), np.ones((1, 2), bool))


def test_a_nan_reward_and_a_long_episode_are_pointed_out():
    env = gym.wrappers.TransformReward(Counting(5001), lambda _: np.nan)
    with pytest.warns(UserWarning, match="reward of NaN"), pytest.warns(match="still running"):
        assert np.isnan(mean_returns(zeros, VectorLanes(env).reset(), None))
