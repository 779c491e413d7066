"""A user's network, made evolvable: the same outputs, mutations that keep them, and refusals."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn
from torch.nn import functional as F

from agilerl.algorithms import DDPG, DQN, PPO, RainbowDQN
from agilerl.algorithms.core._grouping import form_groups
from agilerl.errors import SettingError
from agilerl.hpo._surgery import change_architecture
from agilerl.wrappers.make_evolvable import MakeEvolvable
from tests.agents import CHOICE, SUBJECTS, VECTOR, assert_same, dqn_batch, snapshot
from tests.algorithms.test_suite import check_invariant
from tests.modules.test_growth import relative_change, worn
from tests.subjects import EVERY

SMALL = {"min_mlp_nodes": 4, "min_channel_size": 2}


class Written(nn.Module):
    """Layers, and a function of them and the inputs."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, *inputs):
        return self.function(*self.layers, *inputs)


def mlp(width=16, activation=nn.ReLU, inputs=5, outputs=3):
    hidden = nn.Linear(inputs, width), activation(), nn.Linear(width, 12), activation()
    return nn.Sequential(*hidden, nn.Linear(12, outputs))


def atari(first, second, dense, last, x):
    x = F.relu(F.max_pool2d(first(x.permute(0, 3, 1, 2) / 255), 2))
    x = F.leaky_relu(second(x), 0.2)
    return last(torch.tanh(dense(x.reshape(x.size(0), -1))))


def critic(convolution, dense, last, image, action):
    return last(dense(torch.cat([action, convolution(image).relu().flatten(1)], 1)).relu())


def both(first, last, obs, action):
    return last(F.silu(first(torch.cat([obs, action], -1))))


NETWORKS = {
    "mlp": (mlp, [(5,)]),
    "norms and dropout": (
        lambda: nn.Sequential(
            *(nn.Linear(5, 16, bias=False), nn.BatchNorm1d(16), nn.PReLU(), nn.Dropout(0.3)),
            *(nn.Linear(16, 12), nn.GELU("tanh"), nn.Linear(12, 3), nn.Softmax(1)),
        ),
        [(5,)],
    ),
    "scaled output": (lambda: Written(lambda net, x: 2 * net(x).tanh(), mlp()), [(5,)]),
    "functions": (
        lambda: Written(
            atari,
            *(nn.Conv2d(3, 4, 3, padding=1), nn.Conv2d(4, 6, (2, 3), stride=2)),
            *(nn.Linear(6 * 3 * 3, 16), nn.Linear(16, 3)),
        ),
        [(12, 14, 3)],
    ),
    "one axis": (
        lambda: nn.Sequential(
            *(nn.Conv1d(2, 4, 3), nn.BatchNorm1d(4), nn.ELU(), nn.AdaptiveAvgPool1d(2)),
            *(nn.Flatten(), nn.Linear(8, 3)),
        ),
        [(2, 12)],
    ),
    "image and action": (
        lambda: Written(critic, nn.Conv2d(3, 4, 3), nn.Linear(4 * 36 + 2, 16), nn.Linear(16, 1)),
        [(3, 8, 8), (2,)],
    ),
    "vector and action": (lambda: Written(both, nn.Linear(7, 16), nn.Linear(16, 1)), [(5,), (2,)]),
}


@pytest.fixture(params=NETWORKS)
def case(request):
    build, shapes = NETWORKS[request.param]
    original, inputs = worn(build()), [torch.randn(16, *shape) for shape in shapes]
    original(*inputs)  # batch norms get statistics
    made = MakeEvolvable(original, *(each[:1] for each in inputs), **SMALL)
    assert (original.training, made.training) == (True, True)
    return original.eval(), made.eval(), inputs


def test_it_gives_the_originals_outputs_before_and_after_growth(case):
    original, made, inputs = case
    expected, size = original(*inputs), 0
    for method in None, *[name for name in made.mutation_methods if name.startswith("add")] * 2:
        if method:
            getattr(made, method)()
        assert size < (size := sum(parameter.numel() for parameter in made.parameters()))
        torch.testing.assert_close(made(*inputs), expected, atol=1e-5, rtol=0)
    assert torch.equal(original(*inputs), expected)


def test_init_dict_rebuilds_it_after_every_mutation(case):
    _, made, inputs = case
    for method in made.train().mutation_methods * 2:
        getattr(made, method)()
    made.change_activation("Tanh")
    assert (made.activation, made.model.training) == ("Tanh", True)
    torch.testing.assert_close(
        MakeEvolvable(**made.init_dict).eval()(*inputs), made.eval()(*inputs)
    )


def test_only_the_mutations_that_apply_are_offered():
    dense = ["add_mlp_layer", "remove_mlp_layer", "add_mlp_node", "remove_mlp_node"]
    assert MakeEvolvable(mlp(), torch.zeros(5)).mutation_methods == dense
    assert MakeEvolvable(nn.Linear(5, 2), np.zeros(5)).mutation_methods == []


def test_growth_under_layer_norm_is_close():
    original = nn.Sequential(nn.Linear(5, 32), nn.LayerNorm(32), nn.ReLU(), nn.Linear(32, 3))
    made, x = MakeEvolvable(original, torch.zeros(1, 5)), torch.randn(256, 5)
    made.add_mlp_node()
    made.add_mlp_layer()
    assert relative_change(made(x), original(x)) < 0.02


def test_removing_a_linear_convolution_with_padding_and_pooling_is_exact():
    original = nn.Sequential(
        *(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Conv2d(4, 5, 3, padding=1), nn.AvgPool2d(2)),
        *(nn.Flatten(), nn.Linear(45, 3)),
    )
    made, x = MakeEvolvable(original, torch.zeros(1, 3, 8, 8)), torch.randn(4, 3, 8, 8)
    made.remove_cnn_layer()
    made.change_cnn_kernel(9, 0)  # does not fit
    assert (made.channel_size, made.kernel_size) == ([4], [(3, 3)])
    torch.testing.assert_close(made(x), original(x))


def test_a_new_start_is_orthogonal_and_small():
    made = MakeEvolvable(mlp(), torch.zeros(5), init_layers=True, output_vanish=True)
    weight = made.get_output_dense().weight
    torch.testing.assert_close(weight @ weight.T, 0.02 * torch.eye(3))


@pytest.mark.parametrize("backend", ["fused", "eager"])
def test_unlike_mlps_stack(backend):
    dqn, kinds = SUBJECTS["dqn"], [(16, nn.ReLU), (9, nn.Tanh), (20, nn.ELU), (16, nn.ReLU)]
    networks = [MakeEvolvable(mlp(*kind), torch.zeros(1, 5)) for kind in kinds]
    members = [dqn.make(net_config=None, actor_network=network) for network in networks]
    change_architecture(members[3], "add_mlp_layer")
    assert len(form_groups([member.clone() for member in members])) == 1
    check_invariant(dqn, members, backend)


def test_an_agent_keeps_its_moments_and_loads(tmp_path):
    dqn, image = SUBJECTS["dqn"], spaces.Box(0, 255, (12, 14, 3), np.uint8)
    network = MakeEvolvable(NETWORKS["functions"][0](), torch.rand(1, 12, 14, 3), **SMALL)
    agent = dqn.practise(DQN(image, CHOICE, actor_network=network))
    before = snapshot(agent)
    change_architecture(agent, "add_cnn_channel", hidden_layer=0)
    after = snapshot(agent)
    for name in (name for name in before if "/" in name):
        assert torch.equal(after[name][tuple(map(slice, before[name].shape))], before[name]), name
    for method in network.mutation_methods:
        change_architecture(agent, method)
        dqn.practise(agent, 1)
    agent.save_checkpoint(tmp_path / "agent")
    assert_same(DQN.load(tmp_path / "agent"), agent)


def test_rainbow_gives_noisy_distributions_that_growth_keeps():
    support, x = torch.linspace(0, 4, 5), torch.randn(6, 5)
    made = MakeEvolvable(mlp(), x[:1], num_atoms=5, support=support, rainbow=True)
    probabilities = made(x, q=False)
    assert (probabilities.shape, made.num_outputs) == ((6, 3, 5), 3)
    made.add_mlp_node()
    made.add_mlp_layer()
    torch.testing.assert_close(made(x), probabilities @ support)
    torch.testing.assert_close(made(x, log=True).exp(), probabilities)
    made.reset_noise()
    assert not torch.allclose(made(x, q=False), probabilities)


@pytest.mark.parametrize("samples", [[(1, 7)], [(1, 5), (1, 2)]])
def test_a_critic_learns_stacked_as_it_does_alone(samples):
    original = mlp(inputs=7, outputs=1) if len(samples) == 1 else NETWORKS["vector and action"][0]()
    network = MakeEvolvable(original, *map(torch.zeros, samples))
    agent = DDPG(VECTOR, spaces.Box(-1, 1, (2,)), critic_network=network, adam_eps=1e-4)
    alone, batch = agent.clone(), {k: v[0] for k, v in dqn_batch(agent, 1, 8).items()}
    alone.backend = "modules"
    for each in agent, alone, agent, alone:
        each.learn(batch, policy_noise=0)
    assert_same(agent, alone, tolerance=1e-3)
    assert (agent._cohort().backend.name == "fused") == (len(samples) == 1)  # SiLU does not stack


def test_rainbow_and_ppo_learn_with_one(tmp_path):
    support, sample = torch.linspace(0, 4, 5), torch.zeros(1, 5)
    noisy = MakeEvolvable(mlp(), sample, num_atoms=5, support=support, rainbow=True)
    rainbow = RainbowDQN(VECTOR, CHOICE, num_atoms=5, v_max=4, actor_network=noisy)
    actor, value = (MakeEvolvable(mlp(outputs=outputs), sample) for outputs in (2, 1))
    ppo = PPO(VECTOR, spaces.Box(-1, 1, (2,)), actor_network=actor, critic_network=value)
    for subject, agent in (EVERY["rainbow"], rainbow), (EVERY["ppo"], ppo):
        assert change_architecture(subject.practise(agent), "add_mlp_layer") == "add_mlp_layer"
        before = agent.actor.get_output_dense().weight.clone()
        subject.practise(agent).save_checkpoint(tmp_path / "agent")
        assert not torch.equal(agent.actor.get_output_dense().weight, before)
        assert_same(subject.cls.load(tmp_path / "agent"), agent)


def linear(*widths):
    return [nn.Linear(5, width) for width in widths or (5,)]


@pytest.mark.parametrize(
    ("network", "message"),
    [
        (Written(lambda a, x: x + a(x), *linear()), "branches"),
        (Written(lambda a, b, x: (a(x), b(x)), *linear(2, 1)), "branches"),
        (Written(lambda a, x: a(a(x).relu()), *linear()), "shared"),
        (Written(lambda a, x: a(x).sin(), *linear()), "calls sin"),
        (Written(lambda a, x: {"q": a(x)}, *linear()), "one tensor"),
        (Written(lambda a, x: a(x).softmax(0), *linear()), "do not give its outputs"),
        (nn.Sequential(*linear(), nn.ReLU(), nn.LayerNorm(5), *linear()), "follows an activation"),
        (nn.Sequential(nn.LayerNorm(5), *linear()), "before its first layer"),
        (nn.GRU(5, 3), "calls gru"),
        (nn.Linear(4, 2), r"fails on a sample of shape \(2, 5\)"),
        ("mlp", "must be a torch module"),
    ],
)
def test_what_it_cannot_represent_is_refused(network, message):
    with pytest.raises(SettingError, match=message):
        MakeEvolvable(network, torch.randn(2, 5))


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"rainbow": True}, "support"), ({"max_mlp_node": 8}, "Did you mean 'max_mlp_nodes'")],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(SettingError, match=message):
        MakeEvolvable(mlp(), torch.zeros(1, 5), **settings)
