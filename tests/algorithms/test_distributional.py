"""C51 and Rainbow."""

import math

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

from agilerl.algorithms.c51 import C51
from agilerl.algorithms.core._grouping import form_groups
from agilerl.algorithms.dqn import DQN
from agilerl.algorithms.dqn_rainbow import RainbowDQN
from agilerl.cohort._cohort import Cohort
from agilerl.cohort._noise import noisy_layers
from agilerl.components.replay_buffer import MultiStepReplayBuffer, PrioritizedReplayBuffer
from agilerl.errors import SettingError
from agilerl.modules.layers import NoisyLinear
from agilerl.networks.distributional import RainbowQNetwork
from agilerl.utils.utils import make_vect_envs
from tests.agents import CHOICE, VECTOR, assert_same, dqn_batch, net, snapshot
from tests.envs import Counting, Masked
from tests.subjects import EVERY

BACKENDS = ["fused", "eager", "modules"]
TWO = spaces.Discrete(2, start=2)
# On the atoms [-2, 0, 2]. The online network prefers the first action, and the target the second.
ONLINE = [[1 / 4, 1 / 4, 1 / 2], [3 / 4, 1 / 8, 1 / 8]]
TARGET = [[0.5, 0.25, 0.25], [0.2, 0.3, 0.5]]
# Each of the target's distributions, halved in value.
HALVED = [[0.25, 0.625, 0.125], [0.1, 0.65, 0.25]]


def constant(cls, **settings):
    """An agent whose networks give those distributions for any observation, with no noise."""
    own = {"n_atoms": 3} if cls is C51 else {"num_atoms": 3, "noise_std": 0}
    agent = cls(VECTOR, TWO, v_min=-2, v_max=2, gamma=0.5, **own, **settings)
    for network, probabilities in (agent.actor, ONLINE), (agent.actor_target, TARGET):
        head, logits = network.head_net, torch.tensor(probabilities).log()
        streams = (
            {head: logits} if cls is C51 else {head.value: logits.mean(0), head.advantage: logits}
        )
        for stream, bias in streams.items():
            stream.get_output_dense().weight.data.zero_()
            stream.get_output_dense().bias.data.copy_(bias.flatten())
    return agent


def batch(**fields):
    rows = {"obs": np.zeros((2, 5)), "next_obs": np.zeros((2, 5)), "action": [[2.0], [3.0]]}
    return rows | {"reward": [[0.0], [0.5]], "done": [[0.0], [1.0]]} | fields


def loss_of(action, target):
    return -sum(t * math.log(p) for t, p in zip(target, ONLINE[action], strict=True))


TERMINAL = loss_of(1, [0, 0.75, 0.25])


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("mask", "best"), [(None, 1), ([[1, 0], [0, 0]], 0)])
def test_c51s_target_takes_its_own_best_legal_action(backend, mask, best):
    fields = {} if mask is None else {"next_action_mask": mask}
    loss = constant(C51, backend=backend).learn(batch(**fields))
    assert loss == pytest.approx((loss_of(0, HALVED[best]) + TERMINAL) / 2)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("mask", "best"), [(None, 0), ([[0, 1], [0, 0]], 1)])
def test_rainbows_target_takes_the_online_networks_best_legal_action(backend, mask, best):
    fields = {} if mask is None else {"next_action_mask": mask}
    loss, idxs, priorities = constant(RainbowDQN, backend=backend).learn(batch(**fields))
    assert loss == pytest.approx((loss_of(0, HALVED[best]) + TERMINAL) / 2)
    assert (idxs, priorities) == (None, None)


@pytest.mark.parametrize("combined", [False, True])
@pytest.mark.parametrize("discount", [{}, {"discount": [[0.25], [0.25]]}])
def test_rainbow_weights_each_rows_n_step_loss(combined, discount):
    agent = constant(RainbowDQN, n_step=2, prior_eps=0.5, combined_reward=combined)
    rows = batch(weights=[[1.0], [0.25]], idxs=torch.tensor([[7], [4]]))
    later = batch(reward=[[1.0], [-2.0]], **discount)
    loss, idxs, priorities = agent.learn(rows, later, per=True)
    # The atoms move to 0.5, 1 and 1.5.
    upper = 0.5 * 0.25 + 0.25 * 0.5 + 0.25 * 0.75
    losses = np.array([loss_of(0, [0, 1 - upper, upper]), loss_of(1, [1, 0, 0])])
    losses += [loss_of(0, HALVED[0]), TERMINAL] if combined else 0
    assert loss == pytest.approx((losses[0] + 0.25 * losses[1]) / 2)
    assert priorities == pytest.approx(losses + 0.5)
    assert idxs is rows["idxs"]


@pytest.mark.parametrize("cls", [C51, RainbowDQN])
def test_it_acts_on_the_best_legal_mean(cls):
    agent, obs = constant(cls), np.zeros((2, 5))
    assert agent.get_action(obs).tolist() == [2, 2]
    assert agent.get_action(obs, action_mask=[[0, 1], [1, 1]]).tolist() == [3, 2]


def test_c51_learns_a_distribution_and_not_only_its_mean():
    torch.manual_seed(0)
    agent = C51(VECTOR, TWO, n_atoms=3, v_min=-2, v_max=2, lr=1e-2, net_config=net())
    rows = {key: np.repeat(np.array(value)[1:], 4, 0) for key, value in batch().items()}
    for _ in range(150):
        agent.learn(rows | {"obs": np.ones((4, 5)), "reward": [[-2.0], [2.0], [2.0], [2.0]]})
    learned = agent.actor(np.ones(5), q=False)[0, 1]
    assert learned.tolist() == pytest.approx([0.25, 0, 0.75], abs=0.02)


def test_c51s_adam_eps_follows_its_batch_size():
    assert C51(VECTOR, CHOICE, batch_size=50).optimizer.param_groups[0]["eps"] == 0.01 / 50


@pytest.mark.parametrize("backend", BACKENDS)
def test_rainbow_explores_only_in_training_and_the_noise_leaves_no_trace(backend):
    torch.manual_seed(0)
    agent, obs = RainbowDQN(VECTOR, CHOICE, backend=backend, noise_std=2), VECTOR.sample()
    greedy, before = agent.actor.eval()(obs).argmax().item(), snapshot(agent)
    assert {agent.get_action(obs)[0] for _ in range(40)} == {0, 1, 2}
    assert {agent.get_action(obs, [1, 0, 1])[0] for _ in range(40)} == {0, 2}
    assert {agent.get_action(obs, training=False)[0] for _ in range(10)} == {greedy}
    agent.set_training_mode(False)
    assert {agent.get_action(obs)[0] for _ in range(10)} == {greedy}
    after = snapshot(agent)
    assert_same({name: after[name] for name in before}, before)


@pytest.mark.parametrize("backend", ["fused", "eager"])
def test_under_real_noise_a_member_gets_the_update_of_its_own_modules(backend, monkeypatch):
    torch.manual_seed(0)
    configs = net([20], [24], latent=18), net([8], [9, 12], latent=9, activation="Tanh")
    members = [EVERY["rainbow"].make(net_config=config, adam_eps=1e-5) for config in configs]
    alone = [member.clone() for member in members]
    cohort, rows, drawn = Cohort(members, backend), dqn_batch(members[0], 2, 8), {}

    def layers(agent):
        return noisy_layers(agent.actor) + noisy_layers(agent.actor_target)

    # The same seed gives the same draw, which can be read off the weights while it is in them.
    cohort.use_rows([8, 8])
    torch.manual_seed(1)
    with cohort.noise("actor", "actor_target"), torch.no_grad():
        for member, twin in zip(members, alone, strict=True):
            for noisy, own in zip(layers(member), layers(twin), strict=True):
                for_weight = (noisy.weight_mu - own.weight_mu) / own.weight_sigma
                drawn[own] = for_weight, (noisy.bias_mu - own.bias_mu) / own.bias_sigma
    for for_weight, for_bias in drawn.values():
        inputs = for_bias @ for_weight / for_bias.square().sum()
        torch.testing.assert_close(for_weight, for_bias.outer(inputs), atol=1e-4, rtol=0)
    assert len({for_bias[0].item() for _, for_bias in drawn.values()}) == len(drawn)

    torch.manual_seed(1)
    cohort.call(RainbowDQN._update, rows)
    monkeypatch.setattr(NoisyLinear, "_draw", lambda layer: drawn[layer])
    for m, (member, twin) in enumerate(zip(members, alone, strict=True)):
        own = Cohort([twin], "modules")
        own.use_rows([8])
        own.call(RainbowDQN._update, {key: value[[m]] for key, value in rows.items()})
        assert_same(member, twin, tolerance=1e-3)


@pytest.mark.parametrize("name", ["dqn", "c51", "rainbow", "qdagger"])
def test_a_stacked_population_learns_from_prioritised_n_step_replay(name):
    torch.manual_seed(0)
    env = make_vect_envs(make_env=lambda: Counting(3), num_envs=4, should_async_vector=False)
    subject = EVERY[name]
    pop = subject.population(env, 2, gamma=0.5, lr=1e-2, net_config=net(layer_norm=False))
    for agent in pop:
        agent.tau = 1e-9  # the target stands still, so only whole returns give the right value
    replay = {
        "memory": PrioritizedReplayBuffer(300),
        "n_step_memory": MultiStepReplayBuffer(300, 3, 0.5),
    }
    pop, _ = subject.train(env, pop, max_steps=600, evo_steps=600, per=True, n_step=True, **replay)
    values = [subject.value(agent, np.zeros(1)) for agent in pop]
    assert values == pytest.approx([1 + 0.5 + 0.25] * 2, abs=0.1)


@pytest.mark.parametrize("name", ["c51", "rainbow", "qdagger"])
def test_training_takes_only_legal_actions(name):
    env = make_vect_envs(make_env=Masked, num_envs=4, should_async_vector=False)
    pop, fitnesses = EVERY[name].train(
        env, EVERY[name].population(env, 2), max_steps=1, evo_steps=64
    )
    assert np.isfinite(fitnesses).all()
    assert all(agent.scores for agent in pop)


def test_a_network_of_your_own_explores_by_its_noisy_layers():
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(5, 8), nn.ReLU(), NoisyLinear(8, 2 * 51, 2))
    agent = RainbowDQN(VECTOR, TWO, actor_network=network)
    assert {agent.get_action(np.ones(5))[0] for _ in range(30)} == {2, 3}
    agent.learn(batch())
    assert not torch.equal(noisy_layers(agent.actor)[0].weight_sigma, network[2].weight_sigma)


def test_a_hook_leaves_rainbows_loss_as_it_was():
    agent, calls = constant(RainbowDQN), []
    agent.actor.register_forward_hook(lambda *_: calls.append(1))
    assert agent.learn(batch())[0] == pytest.approx((loss_of(0, HALVED[0]) + TERMINAL) / 2)
    assert len(calls) == 2


def test_noisy_layers_that_nothing_draws_for_run_as_modules():
    (group,) = form_groups([DQN(VECTOR, CHOICE, net_config=net(noisy=True))])
    assert "NoisyLinear" in group.reason


def rainbow_network():
    return RainbowQNetwork(VECTOR, TWO, torch.linspace(0, 10, 51))


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda: C51(VECTOR, VECTOR), "C51 does not support the action space Box"),
        (lambda: C51(VECTOR, TWO, n_atoms=1), "n_atoms must be a whole number of at least 2"),
        (lambda: C51(VECTOR, TWO, v_min=5, v_max=5), "not below v_max"),
        (lambda: C51(VECTOR, TWO, batch_size=0), "batch_size must be"),
        (lambda: C51(VECTOR, TWO, actor_network=nn.Linear(5, 2)).learn(batch()), "need 202"),
        (lambda: C51(VECTOR, TWO, actor_network=rainbow_network()), "Use RainbowDQN"),
        (lambda: DQN(VECTOR, TWO, actor_network=rainbow_network()), "gives distributions"),
        (lambda: RainbowDQN(VECTOR, TWO, actor_network=rainbow_network()), "from 0 to 10, but"),
        (lambda: RainbowDQN(VECTOR, TWO, num_atoms=1), "num_atoms must be"),
        (lambda: RainbowDQN(VECTOR, TWO, net_config={"num_atoms": 5}), "cannot set num_atoms"),
        (lambda: RainbowDQN(VECTOR, TWO).learn(batch(), per=True), "PrioritizedReplayBuffer"),
    ],
)
def test_bad_settings_are_named(act, message):
    with pytest.raises(SettingError, match=message):
        act()
