import math

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces

from agilerl.algorithms import DQN, PPO
from agilerl.algorithms.c51 import C51
from agilerl.algorithms.core._grouping import form_groups
from agilerl.algorithms.qdagger import QDagger
from agilerl.components.replay_buffer import ReplayBuffer
from agilerl.errors import SettingError
from agilerl.training.train_off_policy import train_off_policy
from agilerl.utils.utils import make_vect_envs
from agilerl.wrappers.agent import RSNorm
from tests.agents import CHOICE, VECTOR, assert_same, net, snapshot

TWO, POSITION = spaces.Discrete(2, start=2), spaces.Box(0, 1, (1,), np.float32)


class Lock(gym.Env):
    """Pays 1 for the whole code. A wrong digit ends the episode."""

    CODE = (1, 0, 0, 1, 1, 0, 1, 0, 0, 0, 1, 1, 0, 1)
    observation_space, action_space = spaces.Discrete(len(CODE) + 1), TWO

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return 0, {}

    def step(self, action):
        right, self.t = action - 2 == self.CODE[self.t], self.t + 1
        won = right and self.t == len(self.CODE)
        return self.t, float(won), bool(won or not right), False, {}


def giving(agent, outputs, network="actor"):
    """Make a network give these outputs for any observation."""
    layer = getattr(agent, network).head_net.get_output_dense()
    layer.weight.data.zero_()
    layer.bias.data.copy_(torch.tensor(outputs))
    return agent


def teachers():
    """Three whose policies are [1/4, 3/4]."""
    c51 = C51(POSITION, TWO, n_atoms=2, v_min=0, v_max=math.log(3))
    return {
        "dqn": giving(DQN(POSITION, TWO), [5, 5 + math.log(3)]),
        "ppo": giving(PPO(POSITION, TWO), [0, math.log(3)]),
        "c51": giving(c51, [30, 0, 0, 30]),
    }


def batch():
    rows = {"obs": np.zeros((1, 1)), "next_obs": np.zeros((1, 1))}
    return rows | {"action": [[2.0]], "reward": [[3.0]], "done": [[1.0]]}


@pytest.mark.parametrize(
    ("teacher", "backend"), [("dqn", "fused"), ("ppo", "eager"), ("c51", "modules")]
)
def test_the_loss_adds_the_divergence_from_any_teacher(teacher, backend):
    agent = QDagger(POSITION, TWO, teacher=teachers()[teacher], temperature=0.5, backend=backend)
    agent.distill_weight = 0.4
    divergence = 0.1 * math.log(0.1 / 0.5) + 0.9 * math.log(0.9 / 0.5)
    assert giving(agent, [1, 1]).learn(batch()) == pytest.approx((3 - 1) ** 2 + 0.4 * divergence)


@pytest.mark.parametrize(
    ("teacher", "returns", "weight"),
    [
        (200, [50] * 9, 1),  # too few to judge by
        (200, [999] + [50] * 10, 0.75),
        (200, [300] * 10, 0),
        (20, [-20] * 10, 1),
        (-100, [-400] * 10, 0.75),
        (-100, [-90] * 10, 0),
        (0, [0] * 10, 0),
    ],
)
def test_the_weight_falls_as_the_student_nears_the_teacher(teacher, returns, weight):
    agent = QDagger(POSITION, TWO, teacher=DQN(POSITION, TWO))
    agent.teacher_return, agent.scores = teacher, returns[:4]
    agent._wean(returns[4:])
    assert agent.distill_weight == weight


def test_the_teacher_is_a_copy_that_is_saved_with_the_student(tmp_path):
    teacher, obs = RSNorm(PPO(VECTOR, CHOICE)), torch.rand(6, 5)
    teacher.get_action(3 * torch.randn(50, 5).numpy())
    teacher.save_checkpoint(path := tmp_path / "teacher.pt")
    expected = teacher.actor.head_net(teacher.actor.encoder(teacher.normalize_observation(obs)))
    agent, direct = (QDagger(VECTOR, CHOICE, teacher=each) for each in (path, teacher))
    giving(teacher, [0, 0, 0])
    path.unlink()
    agent.save_checkpoint(tmp_path / "student.pt")
    other = QDagger(VECTOR, CHOICE, teacher=DQN(VECTOR, CHOICE))
    twin = other.clone()
    other.load_checkpoint(tmp_path / "student.pt")
    students = [agent, direct, agent.clone(), other, QDagger.load(tmp_path / "student.pt")]
    for each in students:
        torch.testing.assert_close(each._teacher.preferences(obs), expected)
    assert [group.slots for group in form_groups([*students, twin])] == [[0, 1, 2, 3, 4], [5]]


def train(pop, memory, **options):
    env = make_vect_envs(make_env=Lock, num_envs=4, should_async_vector=False)
    settings = {"max_steps": 400, "evo_steps": 200, "eps_end": 0, "eps_decay": 0.9} | options
    return train_off_policy(env, "lock", "algo", pop, memory, verbose=False, **settings)


SETTINGS = {"net_config": net(), "lr": 3e-3, "tau": 1, "target_network_frequency": 20}


def students(**settings):
    table = torch.nn.Linear(len(Lock.CODE) + 1, 2, bias=False)
    table.weight.data = 3 * torch.eye(2)[[*Lock.CODE, 0]].T
    teacher = DQN(Lock.observation_space, TWO, actor_network=table)
    own = {"teacher": teacher, "teacher_steps": 600, "offline_steps": 300} | settings
    return QDagger.population(3, Lock.observation_space, TWO, **SETTINGS, **own)


def test_students_open_a_lock_in_steps_that_are_too_few_for_dqn():
    torch.manual_seed(0)
    pop, memory = students(), ReplayBuffer(5000)
    teacher = snapshot(pop[0].teacher)
    pop, fitnesses = train(pop, memory)
    assert np.all(np.array(fitnesses) == 1)
    assert [(a.teacher_return, a.distill_weight, a.steps[-1]) for a in pop] == [(1, 0, 400)] * 3
    after = snapshot(pop[0].teacher)
    assert_same({name: after[name] for name in teacher}, teacher)
    plain = DQN.population(3, Lock.observation_space, TWO, batch_size=32, learn_step=4, **SETTINGS)
    assert np.mean(train(plain, ReplayBuffer(5000))[1]) == 0


def test_the_phases_before_online_training_happen_once():
    pop, memory = students(teacher_steps=100, offline_steps=70, learn_step=4), ReplayBuffer(5000)
    for generations in 1, 2:
        pop, _ = train(pop, memory, max_steps=4 * generations, evo_steps=4)
        assert 60 < memory.counter <= 108 + 3 * 4 * generations  # less the reset steps
        for agent in pop:
            assert {int(s["step"]) for s in agent.optimizer.state.values()} == {70 + generations}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda: {"teacher": None}, "teacher must be a trained agent"),
        (lambda: {"teacher": PPO(POSITION, VECTOR)}, "needs Discrete actions"),
        (lambda: {"teacher": DQN(VECTOR, TWO)}, "teacher's observation_space"),
        (lambda: {"teacher": DQN(POSITION, CHOICE)}, "teacher's action_space"),
        (lambda: {"teacher": DQN(POSITION, TWO), "temperature": 0}, "temperature must be"),
        (lambda: {"teacher": DQN(POSITION, TWO), "teacher_steps": 5}, "offline_steps=0"),
    ],
)
def test_bad_settings_are_named(arguments, message):
    with pytest.raises(SettingError, match=message):
        QDagger(POSITION, TWO, **arguments())


def test_a_student_cannot_standardise_what_its_teacher_sees():
    with pytest.raises(SettingError, match="raw observations"):
        RSNorm(QDagger(POSITION, TWO, teacher=DQN(POSITION, TWO))).learn(batch())
