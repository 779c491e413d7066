"""EnvPool, as a back end and as a script's own environment."""

import json
import sys

import gymnasium as gym
import numpy as np
import pytest

import agilerl
from agilerl.algorithms import DQN
from agilerl.cli import main
from agilerl.components.replay_buffer import ReplayBuffer
from agilerl.errors import MissingExtraError, SettingError
from agilerl.vector._pools import open_pool
from agilerl.vector._recipe import Recipe
from tests.agents import SUBJECTS
from tests.envs import Counting

full = pytest.mark.full
QUIET = {"env_backend": "envpool", "seed": 0, "verbose": False}


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def own_pool(name="CartPole-v1", **options):
    import envpool

    return envpool.make(name, "gymnasium", **options)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"env": "CartPole-v1", "wrappers": [gym.wrappers.ClipReward]}, "wrappers cannot go"),
        ({"env": Counting}, "only its own environments"),
        ({"env": "CartPole-v1", "env_workers": 2}, "num_threads"),
        ({"env": "CartPole-v1", "env_kwargs": {"seed": 1}}, "sets EnvPool's seed"),
        pytest.param({"env": "CartPol-v1"}, "Did you mean 'CartPole-v1'", marks=full),
        pytest.param({"env": "CartPole-v1", "env_kwargs": {"mass": 1}}, "'mass'", marks=full),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(SettingError, match=message):
        agilerl.evolve("ppo", **arguments, **QUIET)


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "envpool", None)
    with pytest.raises(MissingExtraError, match=r"\.\[envpool\]"):
        agilerl.evolve("ppo", "CartPole-v1", **QUIET)


@full
def test_the_command_learns_and_says_that_a_resume_is_not_exact(capsys):
    command = "train ppo --env-id CartPole-v1 --env-backend envpool --population 2 --seed 0"
    assert main([*command.split(), "--total-timesteps", "30000", "--run-dir", "run", "--json"]) == 0
    assert json.loads(capsys.readouterr().out.splitlines()[-1])["best_fitness"] > 150
    with pytest.warns(UserWarning, match="not exact"):
        result = agilerl.resume("run", 35_000, verbose=False)
    assert result.steps >= 35_000
    info = json.loads((result.run_dir / "run.json").read_text())["info"]
    assert not info["exact_resume"] and "in EnvPool" in " ".join(info["path"])


@full
def test_a_seed_fixes_the_run():
    def fitnesses():
        result = agilerl.evolve("dqn", "CartPole-v1", population=2, steps=2000, **QUIET)
        return [member.fitness for record in result.history for member in record.members]

    assert fitnesses() == fitnesses()


@full
def test_lanes_are_a_members_own_and_evaluation_leaves_them():
    pool = open_pool(Recipe("CartPole-v1", num_envs=2, backend="envpool"), 3, 0)
    right, live = np.ones((2, 2), int), np.array([[False, True], [True, True]])
    with pool.training([2, 0]) as lanes:
        start = lanes.obs
        step = lanes.step(right, live)
    assert len(np.unique(start.reshape(4, -1), axis=0)) == 4
    assert (lanes.obs != start).any(-1).tolist() == live.tolist() == (step.reward == 1).tolist()

    starts = []
    for seed in 5, 5, 7:
        with pool.evaluation([0, 1], 2, seed) as fresh:
            starts.append(fresh.obs)
            fresh.step(right, live)
    assert (starts[0] == starts[1][::-1]).all() and (starts[0] != starts[2]).all()
    assert (starts[0][:, 0] != starts[0][:, 1]).all()

    with pool.training([0, 2]) as again:
        np.testing.assert_array_equal(again.obs, lanes.obs[::-1])
        np.testing.assert_array_equal(again.returns, live[::-1])
    pool.close()


@full
@pytest.mark.parametrize("batch_size", [3, 2])
def test_a_scripts_own_pool_fills_replay_with_true_transitions(batch_size):
    env = own_pool(num_envs=3, batch_size=batch_size, max_episode_steps=4)
    dqn, memory = SUBJECTS["dqn"], ReplayBuffer(500)
    pop, fitnesses = dqn.train(
        env, dqn.population(env, 2), memory=memory, max_steps=48, evo_steps=48
    )
    batch = memory.sample(len(memory))
    obs, next_obs = batch["obs"].numpy(), batch["next_obs"].numpy()
    np.testing.assert_allclose(next_obs[:, 0], obs[:, 0] + 0.02 * obs[:, 1], atol=1e-6)  # Euler
    assert len(memory) == 96 and not batch["done"].any()
    assert {*fitnesses[0], *pop[0].scores, pop[0].test(env, loop=2)} == {4}


@full
def test_a_test_on_a_pool_made_for_training_scores_the_whole_game():
    class Firing(DQN):
        def get_action(self, obs, **_):
            self.steps_taken += 1
            return np.ones(len(obs), int)

    env = own_pool("SpaceInvaders-v5", episodic_life=True, reward_clip=True)
    small = {"encoder_config": {"channel_size": [2], "kernel_size": [8], "stride_size": [8]}}
    agent = Firing(env.observation_space, env.action_space, net_config=small)
    agent.steps_taken = 0
    assert agent.test(env) >= 100 and agent.steps_taken > 400


@full
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("ALE/Pong-v5", {"task": "pong", "repeat_action_probability": 0.25}),
        ("BeamRiderNoFrameskip-v4", {"task": "beam_rider", "repeat_action_probability": 0}),
        ("dm_control/ball_in_cup-catch-v0", {"task_name": "catch"}),
    ],
)
def test_ids_are_translated(name, options):
    assert Recipe(name, backend="envpool").vectorised().config.items() >= options.items()


@full
@pytest.mark.parametrize("name", ["Hopper-v4", "dm_control/cartpole-balance-v0"])
def test_continuous_actions_and_dict_observations(name):
    manifest = {"algorithm": "ppo", "training": {"eval_steps": 20}}
    result = agilerl.evolve(manifest, name, population=2, steps=64, num_envs=2, **QUIET)
    assert result.best_fitness > 1
