"""Scripts that call the built-in loops as AgileRL 2.9 and 2.58 spell them."""

import sys

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces

from agilerl.algorithms import DQN, PPO
from agilerl.algorithms.core import RLAlgorithm, SingleAgentAlgorithm
from agilerl.components.replay_buffer import ReplayBuffer
from agilerl.errors import MissingExtraError, SettingError
from agilerl.hpo.mutation import Mutations
from agilerl.hpo.tournament import TournamentSelection
from agilerl.training.train_off_policy import train_off_policy
from agilerl.training.train_on_policy import train_on_policy
from agilerl.utils.utils import make_vect_envs
from agilerl.vector import DummyVecEnv
from agilerl.wrappers.agent import RSNorm
from tests.envs import Counting

SPACES = spaces.Box(0, 100, (1,)), spaces.Discrete(2)


def train(algo, **arguments):
    env = make_vect_envs(make_env=Counting, num_envs=2, should_async_vector=False)
    pop = algo.population(2, *SPACES, "cpu", batch_size=8, learn_step=16)
    arguments |= {"max_steps": 64, "evo_steps": 32, "verbose": False, "env_workers": 0}
    if algo is PPO:
        return train_on_policy(env, "Counting", "PPO", pop, **arguments)
    return train_off_policy(env, "Counting", "DQN", pop, ReplayBuffer(100), **arguments)


@pytest.mark.parametrize("algo", [DQN, PPO])
def test_selection_strategy_is_the_tournament(algo):
    pop, fitnesses = train(
        algo,
        init_hp={"LR": 1e-4},
        mut_p={},
        selection_strategy=TournamentSelection(2, True, 3),
        mutation=Mutations(1, 0, 0, 0, 0, 0),
    )
    assert len(pop) == 3
    assert fitnesses == [[2, 2], [2, 2, 2]]


def test_two_names_for_one_argument_are_refused():
    with pytest.raises(SettingError, match="init_hp and INIT_HP"):
        train(PPO, init_hp={}, INIT_HP={})


def test_tensorboard_without_its_extra_says_so(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    with pytest.raises(MissingExtraError, match="'tensorboard' extra"):
        train(PPO, tensorboard=True)


@pytest.mark.full
@pytest.mark.parametrize("algo", [DQN, PPO])
def test_tensorboard_reads_back_what_a_loop_wrote(algo, tmp_path):
    reader = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    train(algo, tensorboard=True, tensorboard_log_dir="boards")
    (folder,) = (tmp_path / "boards").iterdir()
    events = reader.EventAccumulator(str(folder)).Reload()
    assert [(e.step, e.value) for e in events.Scalars("eval/agent_1/fitness")] == [
        (64, 2),
        (128, 2),
    ]
    assert [e.value for e in events.Scalars("train/agent_0/local_steps")] == [32, 64]
    assert events.Scalars("train/agent_0/lr")[0].value == pytest.approx(1e-4)
    assert "train/mean_loss" in events.Tags()["scalars"]


def test_extra_wrappers_go_on_innermost_first():
    wrappers = [
        lambda env: gym.wrappers.TransformReward(env, lambda reward: reward + 1),
        lambda env: gym.wrappers.TransformReward(env, lambda reward: reward * 10),
    ]
    env = make_vect_envs("CartPole-v1", 2, should_async_vector=False, extra_wrappers=wrappers)
    env.reset()
    assert env.step(np.zeros(2, int))[1].tolist() == [20, 20]
    with pytest.raises(SettingError, match="list of wrapper classes"):
        make_vect_envs("CartPole-v1", extra_wrappers=gym.wrappers.ClipReward)


def test_dummy_vec_env_adds_an_axis_and_resets_on_the_next_step():
    env = DummyVecEnv(Counting(length=1))
    assert (env.num_envs, env.reset()[0].tolist()) == (1, [[0]])
    steps = [[part.tolist() for part in env.step(np.array([0]))[:3]] for _ in range(2)]
    assert steps == [[[[1]], [1], [True]], [[[0]], [0], [False]]]
    assert DQN(*SPACES).test(env) == 1


def test_the_fourth_argument_of_population_is_a_wrapper_or_a_device():
    assert isinstance(DQN.population(1, *SPACES, RSNorm)[0], RSNorm)
    assert DQN.population(1, *SPACES, "meta")[0].device == "meta"
    assert isinstance(DQN.population(1, *SPACES, torch.device("cpu"), RSNorm)[0], RSNorm)
    assert SingleAgentAlgorithm is RLAlgorithm


def test_a_population_resumes_from_a_checkpoint():
    saved = DQN(*SPACES, index=7, lr=0.02, net_config={"latent_dim": 16})
    saved.steps = [40]
    saved.save_checkpoint("agent.pt")
    pop = DQN.population(2, *SPACES, device="cpu", resume_from_checkpoint="agent.pt")
    assert [(a.index, a.steps, a.lr) for a in pop] == [(0, [40], 0.02), (1, [40], 0.02)]
    torch.testing.assert_close(pop[1].actor.state_dict(), saved.actor.state_dict())


def test_only_agents_with_the_given_indices_mutate():
    pop = [DQN(*SPACES, index=index) for index in (5, 6)]
    mutations = Mutations(0, 0, 0, 1, 0, 0)
    assert [agent.mut for agent in mutations.mutation(pop, indices=[6])] == [None, "param"]
    with pytest.raises(SettingError, match="no agent has such an index"):
        mutations.mutation(pop, indices=[0])
