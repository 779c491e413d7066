"""Each suite of environments, by its id alone. The real libraries come with `.[all]`."""

import ctypes.util
import functools
import json
import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import agilerl
from agilerl.algorithms import PPO
from agilerl.cli import main
from agilerl.errors import MissingExtraError, SettingError
from agilerl.training.train_on_policy import train_on_policy
from agilerl.utils.utils import make_vect_envs
from agilerl.vector._recipe import Recipe
from agilerl.vector._standard import standardised
from agilerl.vector._suites import suite_of

SMALL_CNN = {"channel_size": [4], "kernel_size": [8], "stride_size": [8]}
#: An id, its suite, a module that it needs, and the observation's shape at the front door.
SUITES = [
    ("Hopper-v4", "mujoco", "mujoco", (11,)),
    ("LunarLander-v3", "box2d", "Box2D", (8,)),
    ("BreakoutNoFrameskip-v4", "atari", "ale_py", (4, 84, 84)),
    ("dm_control/cartpole-balance-v0", "dm-control", "dm_control", (5,)),
    ("MiniGrid-Empty-5x5-v0", "minigrid", "minigrid", (7 * 7 * (11 + 6 + 3) + 4,)),
    ("starpilot", "procgen", "envpool", (3, 64, 64)),
]
each_suite = pytest.mark.parametrize(
    ("name", "suite", "module", "shape"), SUITES, ids=[row[0] for row in SUITES]
)
pytestmark = pytest.mark.filterwarnings("ignore:.*is out of date")


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def _system_libraries(suite):
    if suite == "procgen" and sys.platform == "linux" and not ctypes.util.find_library("Qt5Gui"):
        pytest.skip("needs Qt 5's runtime")


@each_suite
def test_a_missing_extra_is_named(name, suite, module, shape, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, module, None)
    assert suite_of(name) == suite
    with pytest.raises(MissingExtraError, match=rf"\.\[{suite}\]"):
        make_vect_envs(name, 2)
    assert main(["train", "ppo", "--env-id", name]) != 0
    assert f".[{suite}]" in capsys.readouterr().err


def test_other_ids_belong_to_no_suite(monkeypatch):
    monkeypatch.setitem(gym.registry, "maze", gym.spec("CartPole-v1"))
    assert [suite_of(name) for name in ("CartPole-v1", "Mine-v1", "maze")] == [None] * 3
    assert (suite_of("ALE/Pong-v5"), suite_of("MinerHard-v0")) == ("atari", "procgen")
    assert suite_of("Hopper") == suite_of("Hopper-v5", "envpool") == "mujoco"


@pytest.mark.full
@pytest.mark.usefixtures("_system_libraries")
@each_suite
def test_the_command_trains_on_an_id(name, suite, module, shape, tmp_path, capsys):
    manifest = {
        "algorithm": {"name": "PPO", "learn_step": 32, "batch_size": 32, "update_epochs": 1},
        "environment": {"num_envs": 2},
        "training": {"max_steps": 32, "pop_size": 2, "eval_steps": 10, "eval_envs": 1},
        "network": {"encoder_config": SMALL_CNN} if len(shape) == 3 else {},
    }
    (tmp_path / "small.yaml").write_text(json.dumps(manifest))
    assert main(["train", "small.yaml", "--env-id", name, "--run-dir", "run", "--json"]) == 0
    assert np.isfinite(json.loads(capsys.readouterr().out.splitlines()[-1])["best_fitness"])
    assert agilerl.load("run").observation_space.shape == shape


@pytest.mark.full
@pytest.mark.usefixtures("_system_libraries")
@each_suite
def test_make_vect_envs_takes_an_id(name, suite, module, shape):
    env = make_vect_envs(name, 2)
    space = env.single_observation_space
    if suite == "atari":
        assert space.shape == (210, 160, 3)
    elif suite == "dm-control":
        assert space.keys() == {"position", "velocity"}
    else:
        assert space.shape == shape
    config = {"encoder_config": SMALL_CNN} if len(shape) == 3 else None
    agent = PPO(space, env.single_action_space, net_config=config, learn_step=16, update_epochs=1)
    _, fitnesses = train_on_policy(
        env, name, "PPO", [agent], max_steps=16, evo_steps=16, eval_steps=5, verbose=False
    )
    assert np.isfinite([*fitnesses[0], agent.test(env, max_steps=5, loop=1)]).all()
    env.close()


@pytest.mark.full
def test_ppo_learns_minigrid():
    result = agilerl.evolve(
        "ppo", "MiniGrid-Empty-5x5-v0", population=1, steps=10_000, seed=0, verbose=False
    )
    assert result.best_fitness > 0.85  # the shortest way earns 0.955, and random play about 0.2


@pytest.mark.full
def test_minigrid_loses_only_its_mission():
    name = "MiniGrid-DoorKey-5x5-v0"
    bits, _ = Recipe(name).make().reset(seed=1)
    shown, _ = gym.make(name).reset(seed=1)
    cells = np.split(bits[:-4].reshape(7, 7, 20), [11, 17], axis=-1)
    np.testing.assert_array_equal(np.stack([c.argmax(-1) for c in cells], -1), shown["image"])
    assert bits[-4:].argmax() == shown["direction"] and bits.sum() == 7 * 7 * 3 + 1

    from minigrid.wrappers import FullyObsWrapper, ImgObsWrapper

    assert Recipe(name, wrappers=[ImgObsWrapper]).spaces()[0].shape == (7, 7, 3)
    whole = Recipe(name, wrappers=[FullyObsWrapper]).spaces()[0]
    assert {key: part.shape for key, part in whole.items()} == {"image": (5, 5, 3), "direction": ()}


@pytest.mark.full
@pytest.mark.parametrize("name", ["Hopper-v4", "dm_control/cartpole-balance-v0", "ALE/Pong-v5"])
def test_a_resume_is_exact(name):
    def run(steps, **more):
        config = {"encoder_config": SMALL_CNN} if "ALE" in name else None
        manifest = {"algorithm": {"name": "PPO", "anneal_lr": False}, "training": {"eval_steps": 9}}
        small = {"population": 1, "num_envs": 1, "learn_step": 32, "evo_steps": 32, "seed": 0}
        return agilerl.evolve(
            manifest, name, steps=steps, net_config=config, verbose=False, **small, **more
        )

    whole, half = run(64), run(32)
    resumed = agilerl.resume(half.run_dir, 64, verbose=False)
    for one, other in zip(
        *(r.population[0].actor.parameters() for r in (whole, resumed)), strict=True
    ):
        assert one.equal(other)


@pytest.mark.full
def test_the_front_door_leaves_a_users_own_preprocessing():
    def shape(kwargs=None, *wrappers):
        return standardised(Recipe("ALE/Pong-v5", kwargs or {}, wrappers)).spaces()[0].shape

    from agilerl.wrappers.atari import Atari

    assert shape({"obs_type": "ram"}) == (128,)
    assert shape({"frameskip": 1}, gym.wrappers.AtariPreprocessing) == (84, 84)
    assert shape({}, functools.partial(Atari, screen_size=42, frame_stack=2)) == (2, 42, 42)
    assert shape({}, gym.wrappers.FlattenObservation) == (4 * 84 * 84,)
    assert standardised(Recipe("Pong-v4")).spaces()[0] == spaces.Box(0, 255, (4, 84, 84), np.uint8)
    with pytest.raises(SettingError, match="Did you mean 'ALE/Pong-v5'"):
        make_vect_envs("ALE/Pogn-v5")
