import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

from agilerl.algorithms import DQN
from agilerl.errors import SettingError
from agilerl.utils.utils import make_vect_envs
from agilerl.vector._lanes import spaces_of
from tests.agents import CHOICE, SUBJECTS, VECTOR
from tests.envs import Counting


def constant(agent, online, target):
    """Make the two networks give these action values for any observation."""
    for network, values in (agent.actor, online), (agent.actor_target, target):
        network.head_net.get_output_dense().weight.data.zero_()
        network.head_net.get_output_dense().bias.data.copy_(torch.tensor(values))
    return agent


def batch(**fields):
    rows = {"obs": np.zeros((2, 5)), "next_obs": np.zeros((2, 5)), "action": [[2.0], [3.0]]}
    return rows | {"reward": [[1.0], [2.0]], "done": [[0.0], [1.0]]} | fields


@pytest.mark.parametrize("backend", ["fused", "eager", "modules"])
@pytest.mark.parametrize(
    ("double", "fields", "loss"),
    [
        (False, {}, ((7 - (1 + 0.5 * 8)) ** 2 + (1 - 2) ** 2) / 2),
        (True, {}, ((7 - (1 + 0.5 * 2)) ** 2 + (1 - 2) ** 2) / 2),
        (False, {"next_action_mask": [[1, 0, 1], [0, 0, 0]]}, ((7 - (1 + 0.5 * 4)) ** 2 + 1) / 2),
        (False, {"valid": [0, 1]}, 1),
    ],
)
def test_the_loss(backend, double, fields, loss):
    agent = DQN(VECTOR, spaces.Discrete(3, start=2), gamma=0.5, double=double, backend=backend)
    assert constant(agent, [7, 1, 0], [2, 8, 4]).learn(batch(**fields)) == pytest.approx(loss)


def test_a_replaced_criterion_is_used():
    agent = constant(DQN(VECTOR, spaces.Discrete(3, start=2), gamma=0.5), [7, 1, 0], [2, 8, 4])
    agent.criterion = nn.L1Loss()
    assert agent.learn(batch()) == pytest.approx((2 + 1) / 2)


def test_the_target_moves_by_tau():
    agent = constant(DQN(VECTOR, CHOICE, tau=0.1), [7, 7, 7], [2, 2, 2])
    agent.soft_update()
    assert agent.actor_target(VECTOR.sample()).tolist() == [pytest.approx([2.5] * 3)]


@pytest.mark.parametrize("backend", ["fused", "modules"])
def test_the_target_follows_batch_norm(backend):
    cnn = {"channel_size": [4], "kernel_size": [3], "stride_size": [1], "layer_norm": True}
    image = spaces.Box(0, 255, (1, 6, 6), np.uint8)
    agent = DQN(image, CHOICE, net_config={"encoder_config": cnn}, tau=1, backend=backend)
    SUBJECTS["dqn"].practise(agent)
    fast, slow = (network.encoder.model[1] for network in (agent.actor, agent.actor_target))
    assert fast.running_mean.abs().min() > 0
    assert torch.equal(slow.running_mean, fast.running_mean)


def test_exploration_is_uniform_over_legal_actions():
    agent, obs = constant(DQN(VECTOR, CHOICE), [0, 9, 1], [0, 0, 0]), np.zeros((4000, 5))
    shares = np.bincount(agent.get_action(obs, epsilon=0.5, action_mask=[1, 0, 1])) / 4000
    assert shares[1] == 0
    assert shares[0] == pytest.approx(0.25, abs=0.03)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"action_space": VECTOR}, "DQN does not support the action space Box"),
        ({"batch_size": 0}, "batch_size must be a whole number"),
        ({"lr": "1e-3"}, "lr must be a number"),
        ({"target_network_frequency": 0}, "target_network_frequency must be None or"),
        ({"gamma": 1.5}, "gamma must be a number from 0 to 1"),
        ({"double": "no"}, "double must be true or false"),
        ({"net_config": {"latent_din": 8}}, "Did you mean 'latent_dim'"),
        ({"backend": "fusd"}, "Did you mean 'fused'"),
        ({"device": "cuda:99"}, "CUDA devices"),
    ],
)
def test_bad_settings_are_named(arguments, message):
    with pytest.raises(SettingError, match=message):
        DQN(**{"observation_space": VECTOR, "action_space": CHOICE} | arguments)


def biases(network):
    return network.head_net.get_output_dense().bias.tolist()


N_STEP = {"next_obs": np.zeros((2, 5)), "reward": [[3.0], [5.0]], "done": [[0.0], [0.0]]}


@pytest.mark.parametrize("backend", ["fused", "eager", "modules"])
@pytest.mark.parametrize(
    ("fields", "errors"),
    [
        ({}, [7 - (1 + 0.5 * 8), 2 - 1]),
        ({"n_step": N_STEP | {"discount": [[0.125], [0.25]]}}, [7 - (3 + 1), (5 + 2) - 1]),
    ],
)
def test_weights_apply_by_row_and_the_errors_come_back(backend, fields, errors):
    agent = DQN(VECTOR, spaces.Discrete(3, start=2), gamma=0.5, backend=backend)
    constant(agent, [7, 1, 0], [2, 8, 4])
    loss, error = agent._learn(agent._fields(batch(weights=[[1.0], [0.25]], **fields)))
    assert loss.item() == pytest.approx((errors[0] ** 2 + 0.25 * errors[1] ** 2) / 2)
    assert error.flatten().tolist() == pytest.approx(errors)


def test_a_replaced_criterion_refuses_weights():
    agent = DQN(VECTOR, spaces.Discrete(3, start=2))
    agent.criterion = nn.L1Loss()
    with pytest.raises(SettingError, match="importance weights"):
        agent.learn(batch(weights=[[1.0], [0.25]]))


@pytest.mark.parametrize("criterion", [nn.MSELoss(), nn.L1Loss()])
def test_a_periodic_target_is_copied_when_its_steps_have_passed(criterion):
    agent = DQN(
        VECTOR, spaces.Discrete(3, start=2), tau=1, learn_step=4, target_network_frequency=10
    )
    agent.criterion, copied = criterion, []
    for _ in range(6):  # at 4, 8, ... 24 steps
        agent.learn(batch())
        copied.append(biases(agent.actor_target) == biases(agent.actor))
    assert copied == [False, False, True, False, True, False]


def test_each_members_target_keeps_its_own_time_in_the_loop():
    env = make_vect_envs(make_env=Counting, num_envs=4, should_async_vector=False)
    settings = {"batch_size": 4, "learn_step": 2, "tau": 0.1, "lr": 1e-12}
    pop = [
        DQN(*spaces_of(env), target_network_frequency=period, **settings) for period in (1, 16, 999)
    ]
    for agent in pop:
        constant(agent, [1, 1], [0, 0])
    SUBJECTS["dqn"].train(env, pop, max_steps=40, evo_steps=40)
    expected = [1 - 0.9**moves for moves in (40, 2, 0)]
    assert [biases(agent.actor_target)[0] for agent in pop] == pytest.approx(expected, abs=1e-5)


def test_adam_eps_reaches_the_optimizer():
    assert DQN(VECTOR, CHOICE, adam_eps=1e-3).optimizer.param_groups[0]["eps"] == 1e-3
