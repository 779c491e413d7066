import copy
import functools
import os
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
import yaml
from gymnasium import spaces

import agilerl
from agilerl.errors import CheckpointError, MissingExtraError, SettingError

SMALL = {
    "population": 2,
    "steps": 384,
    "evo_steps": 128,
    "num_envs": 4,
    "seed": 0,
    "backend": "eager",
    "verbose": False,
}
SETTINGS = {
    "ppo": {"learn_step": 64, "batch_size": 32, "update_epochs": 1},
    "dqn": {"learn_step": 8, "batch_size": 32},
}
USER_MODULE = """
import gymnasium as gym

def make(limit=500):
    return gym.make("CartPole-v1", max_episode_steps=limit)

def scaled(env, by):
    return gym.wrappers.TransformReward(env, lambda reward: by * reward)

gym.register("ShortPole-v0", make, kwargs={"limit": 3}, disable_env_checker=True)
"""


class Showing(gym.Env):
    """Four steps of random observations from any space, each with a reward of one."""

    def __init__(self, space):
        self.observation_space, self.action_space = copy.deepcopy(space), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.observation_space.seed(seed)
        self.left = 4
        return self.observation_space.sample(), {}

    def step(self, action):
        self.left -= 1
        return self.observation_space.sample(), 1.0, self.left == 0, False, {}


@pytest.fixture(autouse=True)
def in_an_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture
def user_module(tmp_path):
    (tmp_path / "my_envs.py").write_text(USER_MODULE)
    yield
    forget_user_module()


def forget_user_module():
    sys.modules.pop("my_envs", None)
    gym.registry.pop("ShortPole-v0", None)


def manifest_for(algorithm):
    """Only lr mutates, so that every generation is exactly `evo_steps` long."""
    return {
        "algorithm": {"name": algorithm, **SETTINGS[algorithm]},
        "mutation": {"rl_hp_selection": {"lr": {"min": 1e-12, "max": 0.1}}},
        "training": {"learning_delay": 64} if algorithm == "dqn" else {},
    }


def evolve(algorithm="ppo", env="CartPole-v1", **arguments):
    source = manifest_for(algorithm) if algorithm in SETTINGS else algorithm
    return agilerl.evolve(source, env, **SMALL | arguments)


def course(result):
    """Everything in a run that chance could change."""
    return [(record.members, record.births) for record in result.history]


def recorded(result):
    return yaml.safe_load((result.run_dir / "manifest.yaml").read_text())


def same_weights(first, second):
    pairs = zip(first.actor.parameters(), second.actor.parameters(), strict=True)
    return all(torch.equal(*pair) for pair in pairs)


def test_a_result_agrees_with_its_history_and_its_folder(tmp_path, capsys):
    result = evolve()
    fitness = [member.fitness for record in result.history for member in record.members]
    assert (result.steps, len(result.population), len(result.history)) == (384, 2, 3)
    assert result.best_fitness == max(fitness)
    assert result.run_dir.parent == tmp_path / "runs"
    assert same_weights(agilerl.load(result.run_dir), result.best)
    assert capsys.readouterr().out == ""


def test_a_run_s_manifest_repeats_it_though_the_seed_was_drawn():
    first = evolve(seed=None)
    again = agilerl.evolve(first.run_dir / "manifest.yaml", verbose=False)
    assert again.seed == first.seed
    assert course(again) == course(first) != course(evolve())


@pytest.mark.parametrize("algorithm", ["ppo", "dqn"])
def test_a_stopped_and_then_extended_run_equals_an_unbroken_one(algorithm):
    run = functools.partial(evolve, algorithm)
    stopped = run(steps=256, callback=lambda generation: generation.stop())
    assert (stopped.steps, stopped.stopped_by) == (128, "callback")
    assert agilerl.resume(stopped.run_dir, verbose=False).steps == 256
    extended, unbroken = agilerl.resume(stopped.run_dir, 512, verbose=False), run(steps=512)

    assert course(extended) == course(unbroken)
    assert same_weights(extended.best, unbroken.best)
    assert course(agilerl.resume(stopped.run_dir, verbose=False)) == course(unbroken)
    with pytest.raises(SettingError, match="already taken 512 steps"):
        agilerl.resume(stopped.run_dir, 100)


def test_an_error_says_how_to_resume_and_an_extension_remembers_its_total():
    def fail(generation):
        raise RuntimeError("the simulator crashed")

    run_dir = evolve(steps=128).run_dir
    with pytest.raises(RuntimeError, match=f"(?s)crashed.*agilerl resume .*{run_dir.name}"):
        agilerl.resume(run_dir, 384, callback=fail, verbose=False)
    assert agilerl.resume(run_dir, verbose=False).steps == 384


def test_a_target_ends_the_run():
    result = evolve(target=5)
    assert (result.steps, result.stopped_by) == (128, "target")


def test_one_member_is_never_mutated():
    result = evolve(population=1, lr=0.002)
    members = [member for record in result.history for member in record.members]
    assert {member.mutation for member in members} <= {None, "None"}
    assert result.population[0].lr == 0.002


def test_a_value_outside_a_preset_range_widens_it():
    result = agilerl.evolve(
        "ppo", "CartPole-v1", **SMALL, scheduler="tournament", lr=0.5, ent_coef=0
    )
    assert recorded(result)["mutation"]["rl_hp_selection"]["lr"]["max"] == 0.5
    assert result.best.hp_config.config["lr"].max == 0.5
    assert type(result.best.ent_coef) is float


def test_a_run_starts_from_a_checkpoint_and_resumes_without_it():
    founder = evolve(population=1, steps=128, gamma=0.5, net_config={"latent_dim": 24})
    checkpoint = founder.run_dir / "best.pt"

    result = evolve(checkpoint=founder.run_dir, population=1, steps=128, seed=1, lr=1e-12)

    assert (result.steps, result.best.gamma, result.best.lr) == (128, 0.5, 1e-12)
    torch.testing.assert_close(result.best.actor.state_dict(), founder.best.actor.state_dict())
    with pytest.raises(CheckpointError, match="holds a PPO agent, not a DQN"):
        evolve("dqn", checkpoint=checkpoint)
    with pytest.raises(SettingError, match="gamma"):
        evolve(checkpoint=checkpoint, gamma=7)
    with pytest.raises(SettingError, match="action_std_init cannot change"):
        evolve(checkpoint=checkpoint, action_std_init=-3)
    with pytest.raises(SettingError, match="space"):
        evolve(env="Acrobot-v1", checkpoint=checkpoint)
    assert len(os.listdir("runs")) == 2
    checkpoint.unlink()
    assert agilerl.resume(result.run_dir, 256, verbose=False).population[0].gamma == 0.5


def test_a_named_environment_resumes_from_another_directory(user_module, tmp_path, monkeypatch):
    manifest = {
        "algorithm": {"name": "PPO", **SETTINGS["ppo"]},
        "environment": {
            "entrypoint": "my_envs:make",
            "config": {"limit": 5},
            "wrappers": [["my_envs:scaled", {"by": 3}], "RecordEpisodeStatistics"],
        },
    }
    result = agilerl.evolve(manifest, **SMALL | {"steps": 128})
    forget_user_module()
    sys.path.remove(str(tmp_path))
    monkeypatch.chdir(result.run_dir)

    assert agilerl.resume(".", 256, verbose=False).history[-1].members[0].fitness == 15


def test_a_module_can_register_the_id(user_module):
    assert evolve(env="my_envs:ShortPole-v0", steps=128).best_fitness == 3


def test_importable_callables_are_recorded_by_name():
    limit = functools.partial(gym.wrappers.TimeLimit, max_episode_steps=4)
    result = evolve(env=gym.make, env_kwargs={"id": "CartPole-v1"}, wrappers=[limit], steps=128)
    assert recorded(result)["environment"]["unrecorded"] == []
    assert agilerl.resume(result.run_dir, 256, verbose=False).history[-1].members[0].fitness == 4


@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(0, 255, (12, 12, 3), np.uint8),
        spaces.Dict(position=spaces.Box(-1, 1, (2,)), key=spaces.Discrete(3)),
    ],
    ids=["image", "dict"],
)
@pytest.mark.parametrize("algorithm", ["ppo", "dqn"])
def test_presets_fit_any_observation_and_objects_must_be_passed_again(algorithm, space):
    objects = {"env": lambda space: Showing(space), "env_kwargs": {"space": space}}
    result = evolve(algorithm, **objects, steps=128)
    assert result.best_fitness == 4
    with pytest.raises(SettingError, match="Pass env= and env_kwargs= again"):
        agilerl.resume(result.run_dir, 256)
    assert agilerl.resume(result.run_dir, 256, **objects, verbose=False).steps == 256


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"algorithm": "pop"}, "Did you mean 'ppo'"),
        ({"algorithm": "missing.yaml"}, "Cannot read the manifest missing.yaml"),
        ({"env": "CartPol-v1"}, "CartPole"),
        ({"env": None}, "--env-id"),
        ({"env": gym.make("CartPole-v1")}, "an id or a function"),
        ({"env": "no_such_module:make"}, "Cannot import 'no_such_module'"),
        ({"env": "my_envs:mak"}, "Did you mean 'make'"),
        ({"env": "my_envs.py:make"}, "not a module's name"),
        ({"env": "my_envs:make", "env_kwargs": {"limt": 3}}, r"make\(limit=500\).*'limt'"),
        ({"wrappers": ["TimeLimt"]}, "Did you mean 'TimeLimit'"),
        ({"wrappers": ["TimeLimit"]}, "max_episode_steps"),
        ({"wrappers": "TimeLimit"}, "must be a list"),
        ({"gama": 0.9}, "Did you mean 'gamma'"),
        ({"populaton": 3}, "Did you mean 'population'"),
        ({"pop_size": 2}, "Did you mean 'population'"),
        ({"total_timesteps": 100}, "Did you mean 'steps'"),
        ({"eval_steps": 100}, "Set training.eval_steps in a manifest"),
        ({"n_steps": 128}, "num_steps for each environment"),
        ({"verbos": True}, "Did you mean 'verbose'"),
        ({"net_config": {"hidden_size": [32]}}, "under encoder_config or head_config"),
        ({"lr": "fast"}, "algorithm.lr: .*number"),
        ({"lr": -1}, "lr"),
        ({"net_config": {"latent_dm": 8}}, "latent_dim"),
        ({"device": "gpu"}, "Choose from"),
        ({"device": "cuda:99"}, "torch finds"),
        ({"callback": "stop"}, "callback must be a function"),
        ({"algorithm": "dqn", "env": "Pendulum-v1"}, "Box"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_bad_input_is_refused_and_leaves_no_folder(user_module, arguments, message):
    with pytest.raises(SettingError, match=message):
        evolve(**arguments)
    assert not os.path.exists("runs")


def test_tracking_without_the_extra_is_refused(monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(MissingExtraError):
        evolve(track=True)
    assert not os.path.exists("runs")


def test_a_run_never_overwrites_another():
    first = evolve(steps=128, run_dir="first")
    with pytest.raises(CheckpointError, match="already holds a run"):
        evolve(run_dir="first")
    assert same_weights(agilerl.load("first/best.pt"), first.best)


@pytest.mark.full
def test_the_lunar_lander_manifest_runs_on_box2d_and_resumes_exactly(tmp_path):
    manifest = Path(__file__).parents[2] / "configs" / "lunar_lander.yaml"
    options = {"population": 2, "num_envs": 4, "evo_steps": 600, "verbose": False}
    options["net_config"] = {"latent_dim": 16}
    whole = agilerl.evolve(manifest, steps=6000, run_dir=tmp_path / "whole", **options)

    def stop_early(generation):
        if generation.number == 4:
            generation.stop()

    agilerl.evolve(
        manifest, steps=6000, run_dir=tmp_path / "broken", callback=stop_early, **options
    )
    resumed = agilerl.resume(tmp_path / "broken", verbose=False)
    assert resumed.history[-1].members == whole.history[-1].members


def test_precision_and_env_workers_reach_the_run():
    small = {"population": 2, "evo_steps": 32, "num_envs": 2, "learn_step": 32, "verbose": False}
    result = agilerl.evolve("ppo", "CartPole-v1", steps=32, precision="bf16", **small)
    assert {agent.precision for agent in result.population} == {"bf16"}
    # The native CartPole takes no workers, so its refusal shows that the setting arrived.
    with pytest.raises(SettingError, match="env_workers must be 0"):
        agilerl.evolve("ppo", "CartPole-v1", steps=32, env_workers=1, **small)
    with pytest.raises(SettingError, match="env_workers must be 0"):
        agilerl.resume(result.run_dir, 64, env_workers=1, verbose=False)
